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
  # It counts once its grand total is saved, so a basket is reserved whole or not at all. A buyer's next order ends it.
  - table: shop.oc_order_product
    total: SUM(quantity)
    per: [product_id]
    join: oc_order_total t ON t.order_id = oc_order_product.order_id
    where: &reserved >-
      t.code = 'total' AND t.order_id IN (SELECT o.order_id FROM oc_order o
      WHERE o.order_status_id = 0 AND o.subscription_id = 0 AND o.date_modified > NOW() - INTERVAL 15 MINUTE
      AND NOT EXISTS (SELECT 1 FROM oc_order n WHERE n.email = o.email AND n.order_id > o.order_id))
    max: >-
      (SELECT p.quantity FROM oc_product p WHERE p.product_id = oc_order_product.product_id AND p.subtract = 1
      AND NOT EXISTS (SELECT 1 FROM oc_setting s WHERE s.key = 'config_stock_checkout' AND s.value = '1'))
    wait: 5s
    in_time: true
    message: This item has just sold out.
  # It reserves its options too. Their quantity is in the order's line.
  - table: shop.oc_order_option
    total: SUM((SELECT l.quantity FROM oc_order_product l WHERE l.order_product_id = oc_order_option.order_product_id))
    per: [product_option_value_id]
    join: oc_order_total t ON t.order_id = oc_order_option.order_id
    where: *reserved
    max: >-
      (SELECT v.quantity FROM oc_product_option_value v WHERE v.product_option_value_id = oc_order_option.product_option_value_id AND v.subtract = 1
      AND NOT EXISTS (SELECT 1 FROM oc_setting s WHERE s.key = 'config_stock_checkout' AND s.value = '1'))
    wait: 5s
    in_time: true
    message: This option has just sold out.
  # And it reserves a use of its coupon, which it names only in a title such as "Coupon (TEA)".
  # That comes before the grand total, so an order that is then refused keeps the use for 30 seconds.
  - table: shop.oc_order_total
    total: COUNT(*)
    per: [title]
    where: >-
      code = 'coupon' AND order_id IN (SELECT o.order_id FROM oc_order o
      WHERE o.order_status_id = 0 AND o.date_modified > NOW() - INTERVAL 15 MINUTE
      AND NOT EXISTS (SELECT 1 FROM oc_order n WHERE n.email = o.email AND n.order_id > o.order_id)
      AND (o.date_modified > NOW() - INTERVAL 30 SECOND OR EXISTS (SELECT 1 FROM oc_order_total t WHERE t.order_id = o.order_id AND t.code = 'total')))
    max: >-
      (SELECT MAX(c.uses_total) - COUNT(h.coupon_id) FROM oc_coupon c LEFT JOIN oc_coupon_history h ON h.coupon_id = c.coupon_id
      WHERE c.code = SUBSTRING_INDEX(SUBSTRING_INDEX(oc_order_total.title, '(', -1), ')', 1) AND c.uses_total > 0)
    wait: 5s
    in_time: true
    message: This coupon has just been used up.

  # A buyer may pay after the reservation has ended. It is too late to refuse then, so these only record the oversell.
  - table: shop.oc_product
    column: quantity
    where: &limited subtract = 1 AND NOT EXISTS (SELECT 1 FROM oc_setting s WHERE s.key = 'config_stock_checkout' AND s.value = '1')
    mode: rewrite
    on_oversell: allow
  - table: shop.oc_product_option_value
    column: quantity
    where: *limited
    mode: rewrite
    on_oversell: allow
  - table: shop.oc_coupon_history
    total: COUNT(*)
    per: [coupon_id]
    max: (SELECT NULLIF(c.uses_total, 0) FROM oc_coupon c WHERE c.coupon_id = oc_coupon_history.coupon_id)
    mode: rewrite
    on_oversell: allow
