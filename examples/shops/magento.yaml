# Do not use these rules: they have not run on Magento, only on a model of its SQL. See docs/shops.md.
listen: 127.0.0.1:3307
backend:
  address: 127.0.0.1:3306
  user: ${STOCKGATE_DB_USER}
  password: ${STOCKGATE_DB_PASSWORD}
audit:
  path: audit.jsonl
protect:
  - table: shop.cataloginventory_stock_item
    column: qty
    where: backorders = 0
  # A limit of 0 or NULL is no limit.
  - table: shop.salesrule_coupon
    column: times_used
    max: NULLIF(usage_limit, 0)
  - table: shop.salesrule_coupon_usage
    column: times_used
    max: (SELECT NULLIF(c.usage_per_customer, 0) FROM salesrule_coupon c WHERE c.coupon_id = salesrule_coupon_usage.coupon_id)
