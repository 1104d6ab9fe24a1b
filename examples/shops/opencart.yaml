# For OpenCart 4.1. Replace shop with your database; docs/shops.md says what to expect.
listen: 127.0.0.1:3307
backend:
  address: 127.0.0.1:3306
  user: ${STOCKGATE_DB_USER}
  password: ${STOCKGATE_DB_PASSWORD}
audit:
  path: audit.jsonl
protect:
  # An unpaid order reserves its units for 15 minutes, so a late buyer is stopped before the payment and the e-mail.
  - table: shop.oc_order_product
    total: SUM(quantity)
    per: [product_id]
    join: oc_order o ON o.order_id = oc_order_product.order_id
    where: o.order_status_id = 0 AND o.date_modified > NOW() - INTERVAL 15 MINUTE
    max: (SELECT p.quantity FROM oc_product p WHERE p.product_id = oc_order_product.product_id AND p.subtract = 1)
    message: This item has just sold out.
  # It reserves its options too. An option's row has no quantity, so each row counts as one unit.
  # Max takes off the further units of the reserved lines, and of the largest line whose option is about to be saved.
  - table: shop.oc_order_option
    total: COUNT(*)
    per: [product_option_value_id]
    join: oc_order o ON o.order_id = oc_order_option.order_id
    where: product_option_value_id > 0 AND o.order_status_id = 0 AND o.date_modified > NOW() - INTERVAL 15 MINUTE
    max: >-
      (SELECT v.quantity FROM oc_product_option_value v
      WHERE v.product_option_value_id = oc_order_option.product_option_value_id AND v.subtract = 1)
      - (SELECT COALESCE(SUM(l.quantity - 1), 0) FROM oc_order_option x
      JOIN oc_order_product l ON l.order_product_id = x.order_product_id JOIN oc_order u ON u.order_id = x.order_id
      WHERE x.product_option_value_id = oc_order_option.product_option_value_id
      AND u.order_status_id = 0 AND u.date_modified > NOW() - INTERVAL 15 MINUTE)
      - (SELECT COALESCE(MAX(l.quantity - 1), 0) FROM oc_product_option_value v
      JOIN oc_order_product l ON l.product_id = v.product_id JOIN oc_order u ON u.order_id = l.order_id
      LEFT JOIN oc_order_option x ON x.order_product_id = l.order_product_id AND x.product_option_id = v.product_option_id
      WHERE v.product_option_value_id = oc_order_option.product_option_value_id
      AND x.order_id IS NULL AND u.order_status_id = 0 AND u.date_modified > NOW() - INTERVAL 10 SECOND)
    message: This option has just sold out.
  # And it reserves a use of its coupon, which it names only in a title such as "Coupon (TEA)".
  - table: shop.oc_order_total
    total: COUNT(*)
    per: [title]
    join: oc_order o ON o.order_id = oc_order_total.order_id
    where: code = 'coupon' AND o.order_status_id = 0 AND o.date_modified > NOW() - INTERVAL 15 MINUTE
    max: >-
      (SELECT MAX(c.uses_total) - COUNT(h.coupon_id) FROM oc_coupon c LEFT JOIN oc_coupon_history h ON h.coupon_id = c.coupon_id
      WHERE c.code = SUBSTRING_INDEX(SUBSTRING_INDEX(oc_order_total.title, '(', -1), ')', 1) AND c.uses_total > 0)
    message: This coupon has just been used up.

  # These stop a payment whose reservation has expired. The check and the decrement
  # come in different requests, so a queue would help nobody.
  - table: shop.oc_product
    column: quantity
    where: subtract = 1
    mode: optimistic
  - table: shop.oc_product_option_value
    column: quantity
    where: subtract = 1
    mode: optimistic
  - table: shop.oc_coupon_history
    total: COUNT(*)
    per: [coupon_id]
    max: (SELECT NULLIF(c.uses_total, 0) FROM oc_coupon c WHERE c.coupon_id = oc_coupon_history.coupon_id)
    mode: optimistic
