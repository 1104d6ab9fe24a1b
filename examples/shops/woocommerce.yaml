# For WooCommerce 11. Replace shop with your database; docs/shops.md says what to expect.
listen: 127.0.0.1:3307
backend:
  address: 127.0.0.1:3306
  user: ${STOCKGATE_DB_USER}
  password: ${STOCKGATE_DB_PASSWORD}
audit:
  path: audit.jsonl
protect:
  # WooCommerce reserves units before the payment. It stops counting them when the order is paid, but lowers the stock a little later.
  # These rules count them until the reservation is deleted, after that. Products on backorder are never reserved.
  # The stock has no rule, since WordPress would ignore a refusal and hide the oversell.
  # This one is for orders in WooCommerce's own tables (HPOS).
  - table: shop.wp_wc_reserved_stock
    total: SUM(stock_quantity)
    per: [product_id]
    where: >-
      expires > NOW() AND EXISTS (SELECT 1 FROM wp_wc_orders o WHERE o.id = wp_wc_reserved_stock.order_id
      AND o.status IN ('wc-checkout-draft', 'wc-pending', 'wc-on-hold', 'wc-processing', 'wc-completed'))
    max: (SELECT MAX(m.meta_value + 0) FROM wp_postmeta m WHERE m.post_id = wp_wc_reserved_stock.product_id AND m.meta_key = '_stock')
    wait: 5s
    in_time: true
  # This one is for orders that are kept as posts.
  - table: shop.wp_wc_reserved_stock
    total: SUM(stock_quantity)
    per: [product_id]
    where: >-
      expires > NOW() AND EXISTS (SELECT 1 FROM wp_posts o WHERE o.ID = wp_wc_reserved_stock.order_id
      AND o.post_status IN ('wc-checkout-draft', 'wc-pending', 'wc-on-hold', 'wc-processing', 'wc-completed'))
    max: (SELECT MAX(m.meta_value + 0) FROM wp_postmeta m WHERE m.post_id = wp_wc_reserved_stock.product_id AND m.meta_key = '_stock')
    wait: 5s
    in_time: true
