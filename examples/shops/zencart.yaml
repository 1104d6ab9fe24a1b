# For Zen Cart 2. Replace shop with your database; docs/shops.md says what to expect.
listen: 127.0.0.1:3307
backend:
  address: 127.0.0.1:3306
  user: ${STOCKGATE_DB_USER}
  password: ${STOCKGATE_DB_PASSWORD}
audit:
  path: audit.jsonl
protect:
  # The request that saves an order checks neither the stock nor the coupon. It takes both, and then empties the basket.
  # Until then the order reserves its customer's basket, so a late buyer's order is never saved.
  - table: shop.customers_basket
    total: SUM(customers_basket_quantity)
    per: [products_id]
    join: orders o ON o.customers_id = customers_basket.customers_id
    where: o.date_purchased > NOW() - INTERVAL 10 SECOND
    max: >-
      (SELECT p.products_quantity FROM products p WHERE p.products_id = SUBSTRING_INDEX(customers_basket.products_id, ':', 1)
      AND NOT EXISTS (SELECT 1 FROM configuration c
      WHERE c.configuration_key = 'STOCK_ALLOW_CHECKOUT' AND c.configuration_value = 'true'
      OR c.configuration_key IN ('STOCK_CHECK', 'STOCK_LIMITED') AND c.configuration_value = 'false'))
    mode: rewrite
    wait: 10s
    in_time: true
    message: This item has just sold out.
  # It reserves a use of its coupon too, until the shop has counted that.
  - table: shop.orders
    total: COUNT(*)
    per: [coupon_code]
    where: >-
      coupon_code <> '' AND date_purchased > NOW() - INTERVAL 10 SECOND
      AND NOT EXISTS (SELECT 1 FROM coupon_redeem_track t WHERE t.order_id = orders.orders_id)
    max: >-
      (SELECT MAX(c.uses_per_coupon - (SELECT COUNT(*) FROM coupon_redeem_track t WHERE t.coupon_id = c.coupon_id))
      FROM coupons c WHERE c.coupon_code = orders.coupon_code AND c.coupon_active = 'Y' AND c.uses_per_coupon > 0)
    mode: rewrite
    wait: 10s
    in_time: true
    message: This coupon has just been used up.

  # The take comes after the order is saved, so this only keeps one from undoing another, and records an oversell.
  - table: shop.products
    column: products_quantity
    min: >-
      IF(EXISTS (SELECT 1 FROM configuration c WHERE c.configuration_key = 'STOCK_ALLOW_CHECKOUT' AND c.configuration_value = 'true'
      OR c.configuration_key = 'STOCK_CHECK' AND c.configuration_value = 'false'), NULL, 0)
    base: latest
    mode: rewrite
    on_oversell: allow
