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
    base: latest
    mode: rewrite
  # An order is saved before its payment is taken. If it is refused, the shop puts the stock back.
  - table: shop.sales_flat_order
    total: COUNT(*)
    per: [coupon_code]
    where: >-
      discount_amount <> 0 AND NOT state <=> 'canceled' AND EXISTS (SELECT 1 FROM salesrule_coupon c
      WHERE c.code = sales_flat_order.coupon_code AND FIND_IN_SET(c.rule_id, sales_flat_order.applied_rule_ids))
    max: (SELECT NULLIF(c.usage_limit, 0) FROM salesrule_coupon c WHERE c.code = sales_flat_order.coupon_code)
    mode: rewrite
    in_time: true
    message: This coupon has just been used up.
  # The shop counts the use after the payment, so this only keeps one count from undoing another.
  - table: shop.salesrule_coupon
    column: times_used
    max: NULLIF(usage_limit, 0)
    base: latest
    mode: rewrite
    on_oversell: allow
