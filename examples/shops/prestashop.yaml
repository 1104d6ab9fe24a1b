# For PrestaShop 8. Replace shop with your database; docs/shops.md says what to expect.
listen: 127.0.0.1:3307
backend:
  address: 127.0.0.1:3306
  user: ${STOCKGATE_DB_USER}
  password: ${STOCKGATE_DB_PASSWORD}
audit:
  path: audit.jsonl
protect:
  # A new order has state 0 until its stock is taken. Until then it reserves its cart, so a late buyer's order is never saved.
  # A cart with two carriers becomes two orders, and the second must not count it again.
  # The shop writes times by its own clock, so the newest cart tells the time.
  - table: shop.ps_cart_product
    total: SUM(quantity)
    per: [id_product, id_product_attribute, id_shop]
    join: ps_orders o ON o.id_cart = ps_cart_product.id_cart
    where: &unfinished >-
      o.current_state = 0 AND NOT EXISTS (SELECT 1 FROM ps_orders f WHERE f.id_cart = o.id_cart AND f.id_carrier <> o.id_carrier)
      AND o.date_add > (SELECT n.date_upd FROM ps_cart n ORDER BY n.id_cart DESC LIMIT 1) - INTERVAL 1 MINUTE
    max: >-
      (SELECT MAX(s.quantity) FROM ps_stock_available s
      WHERE s.id_product = ps_cart_product.id_product AND s.id_product_attribute = ps_cart_product.id_product_attribute
      AND s.id_shop IN (0, ps_cart_product.id_shop) AND s.out_of_stock <> 1
      AND NOT EXISTS (SELECT 1 FROM ps_pack k WHERE k.id_product_pack = s.id_product)
      AND NOT EXISTS (SELECT 1 FROM ps_configuration c WHERE c.name = 'PS_STOCK_MANAGEMENT' AND COALESCE(c.value, '') <> '1'
      OR c.name = 'PS_ORDER_OUT_OF_STOCK' AND c.value = '1' AND s.out_of_stock = 2))
    mode: rewrite
    wait: 20s
    in_time: true
    message: This item has just sold out.
  # It reserves a use of its vouchers too.
  - table: shop.ps_cart_cart_rule
    total: COUNT(*)
    per: [id_cart_rule]
    join: ps_orders o ON o.id_cart = ps_cart_cart_rule.id_cart
    where: *unfinished
    max: (SELECT v.quantity FROM ps_cart_rule v WHERE v.id_cart_rule = ps_cart_cart_rule.id_cart_rule)
    mode: rewrite
    wait: 20s
    in_time: true
    message: This voucher has just been used up.

  # The takes come after the order is saved, so these only keep one from undoing another, and record an oversell.
  # The stock of a product with combinations is the sum of theirs, which the shop works out anew after each sale.
  - table: shop.ps_stock_available
    column: quantity
    where: id_product_attribute > 0 OR NOT EXISTS (SELECT 1 FROM ps_product_attribute a WHERE a.id_product = ps_stock_available.id_product)
    min: >-
      IF(out_of_stock = 1 OR EXISTS (SELECT 1 FROM ps_configuration c WHERE c.name = 'PS_STOCK_MANAGEMENT' AND COALESCE(c.value, '') <> '1'
      OR c.name = 'PS_ORDER_OUT_OF_STOCK' AND c.value = '1' AND ps_stock_available.out_of_stock = 2), NULL, 0)
    base: latest
    mode: rewrite
    on_oversell: allow
  # The shop counts down from the request's first read of the voucher, which may be seconds old.
  - table: shop.ps_cart_rule
    column: quantity
    step: -1
    mode: rewrite
    on_oversell: allow
    hold: 1m
