# Do not use these rules: they have not run on PrestaShop, only on a model of its SQL. See docs/shops.md.
listen: 127.0.0.1:3307
backend:
  address: 127.0.0.1:3306
  user: ${STOCKGATE_DB_USER}
  password: ${STOCKGATE_DB_PASSWORD}
audit:
  path: audit.jsonl
protect:
  # 1 allows orders with no stock. If the shop's default allows them too, use out_of_stock = 0.
  - table: shop.ps_stock_available
    column: quantity
    where: out_of_stock <> 1
    orders: shop.ps_orders
  - table: shop.ps_cart_rule
    column: quantity
