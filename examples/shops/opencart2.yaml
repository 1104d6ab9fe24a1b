# Do not use these rules: they have not run on OpenCart 2, only on a model of its SQL. See docs/shops.md.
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
  - table: shop.oc_product_option_value
    column: quantity
    where: subtract = 1
    mode: optimistic
  # Each use of a gift voucher is a negative row. Together they may not spend more than its amount.
  - table: shop.oc_voucher_history
    total: SUM(amount)
    per: [voucher_id]
    min: (SELECT -v.amount FROM oc_voucher v WHERE v.voucher_id = oc_voucher_history.voucher_id)
  # A limit of 0 is no limit.
  - table: shop.oc_coupon_history
    total: COUNT(*)
    per: [coupon_id]
    max: (SELECT NULLIF(c.uses_total, 0) FROM oc_coupon c WHERE c.coupon_id = oc_coupon_history.coupon_id)
