# For OpenMage 20. Replace shop with your database; docs/shops.md says what to expect.
listen: 127.0.0.1:3307
backend:
  address: 127.0.0.1:3306
  user: ${STOCKGATE_DB_USER}
  password: ${STOCKGATE_DB_PASSWORD}
audit:
  path: audit.jsonl
protect:
  # The shop checks its stock under a lock, so this needs no bound. But after an order that leaves the stock low,
  # and at a cancellation, it saves the row as it had read it. That would undo the sales in between.
  - table: shop.cataloginventory_stock_item
    column: qty
    min: none
    mode: rewrite
  # A coupon's use is counted in the order's transaction. If that is refused, the shop puts the stock back.
  - table: shop.salesrule_coupon
    column: times_used
    step: 1
    min: none
    max: NULLIF(usage_limit, 0)
    in_time: true
    message: This coupon has just been used up.
  - table: shop.salesrule
    column: times_used
    step: 1
    min: none
    mode: rewrite
