# For Spree. Replace shop with your database; docs/shops.md says what to expect.
listen: 127.0.0.1:3307
backend:
  address: 127.0.0.1:3306
  user: ${STOCKGATE_DB_USER}
  password: ${STOCKGATE_DB_PASSWORD}
audit:
  path: audit.jsonl
protect:
  - table: shop.spree_stock_items
    column: count_on_hand
    where: backorderable = 0
