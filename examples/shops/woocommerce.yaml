# For WooCommerce. Replace shop with your database; docs/shops.md says what to expect.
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
  # A coupon's limit is in another row, so it cannot be a bound. Buyers take turns instead,
  # which needs lock mode: auto cannot tell that a count with no bound is near its limit.
  - table: shop.wp_postmeta
    column: meta_value
    where: meta_key = 'usage_count'
    mode: lock
