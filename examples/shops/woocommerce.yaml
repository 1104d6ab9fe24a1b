# Do not use these rules: they have not run on WooCommerce, only on a model of its SQL. See docs/shops.md.
listen: 127.0.0.1:3307
backend:
  address: 127.0.0.1:3306
  user: ${STOCKGATE_DB_USER}
  password: ${STOCKGATE_DB_PASSWORD}
audit:
  path: audit.jsonl
protect:
  - table: shop.wp_postmeta
    column: meta_value
    where: meta_key = '_stock'
    orders: shop.wp_wc_orders
  # A coupon's limit is in another row. An empty one, or 0, is no limit.
  # The count is written after the order, so lock mode makes the late buyer wait and read it first.
  - table: shop.wp_postmeta
    column: meta_value
    where: meta_key = 'usage_count'
    max: >-
      (SELECT MAX(m.meta_value) FROM wp_postmeta m
      WHERE m.post_id = wp_postmeta.post_id AND m.meta_key = 'usage_limit' AND m.meta_value NOT IN ('', '0'))
    mode: lock
  # A coupon's first use inserts the count, and two first uses must not insert one each.
  - table: shop.wp_postmeta
    once_per: [post_id]
    where: meta_key = 'usage_count'
