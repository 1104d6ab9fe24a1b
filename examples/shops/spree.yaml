# Do not use these rules: they have not run on Spree, only on a model of its SQL. See docs/shops.md.
listen: 127.0.0.1:3307
backend:
  address: 127.0.0.1:3306
  user: ${STOCKGATE_DB_USER}
  password: ${STOCKGATE_DB_PASSWORD}
audit:
  path: audit.jsonl
protect:
  - table: shop.spree_stock_items
    column: count_on_hand
    where: backorderable = 0
    orders: shop.spree_orders
  # Each use of a promotion on a whole order is an eligible adjustment.
  - table: shop.spree_adjustments
    total: COUNT(*)
    per: [source_id]
    where: source_type = 'Spree::PromotionAction' AND adjustable_type = 'Spree::Order' AND eligible = 1
    max: >-
      (SELECT NULLIF(p.usage_limit, 0) FROM spree_promotion_actions a JOIN spree_promotions p ON p.id = a.promotion_id
      WHERE a.id = spree_adjustments.source_id)
