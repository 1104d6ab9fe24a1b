# For OpenCart. Replace shop with your database; docs/shops.md says what to expect.
listen: 127.0.0.1:3307
backend:
  address: 127.0.0.1:3306
  user: ${STOCKGATE_DB_USER}
  password: ${STOCKGATE_DB_PASSWORD}
audit:
  path: audit.jsonl
protect:
  # The check and the decrement come in different requests, so a queue would help nobody.
  - table: shop.oc_product
    column: quantity
    where: subtract = 1
    mode: optimistic
