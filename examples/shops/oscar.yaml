# Do not use these rules: they have not run on Oscar, only on a model of its SQL. See docs/shops.md.
listen: 127.0.0.1:3307
backend:
  address: 127.0.0.1:3306
  user: ${STOCKGATE_DB_USER}
  password: ${STOCKGATE_DB_PASSWORD}
audit:
  path: audit.jsonl
protect:
  # A purchase leaves the stock alone, and raises what is allocated of it.
  - table: shop.partner_stockrecord
    column: num_allocated
    max: num_in_stock
  - table: shop.voucher_voucher
    column: num_orders
    max: IF(`usage` = 'Single use', 1, NULL)
  - table: shop.voucher_voucherapplication
    total: COUNT(*)
    per: [voucher_id, user_id]
    max: (SELECT 1 FROM voucher_voucher v WHERE v.id = voucher_voucherapplication.voucher_id AND v.`usage` = 'Once per customer')
