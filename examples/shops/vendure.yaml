# For Vendure 3. Replace shop with your database; docs/shops.md says what to expect.
listen: 127.0.0.1:3307
backend:
  address: 127.0.0.1:3306
  user: ${STOCKGATE_DB_USER}
  password: ${STOCKGATE_DB_PASSWORD}
audit:
  path: audit.jsonl
protect:
  # An order that awaits payment reserves its units for 15 minutes, so a late buyer is stopped before paying.
  # A variant whose stock is not tracked has no limit.
  - table: shop.order_line
    total: SUM(quantity)
    per: [productVariantId]
    join: "`order` o ON o.id = order_line.orderId"
    where: o.state = 'ArrangingPayment' AND o.updatedAt > NOW() - INTERVAL 15 MINUTE
    max: >-
      (SELECT SUM(s.stockOnHand - s.stockAllocated) - MAX(IF(v.useGlobalOutOfStockThreshold, g.outOfStockThreshold, v.outOfStockThreshold))
      FROM stock_level s JOIN product_variant v ON v.id = s.productVariantId
      JOIN global_settings g ON v.trackInventory = 'TRUE' OR v.trackInventory = 'INHERIT' AND g.trackInventory = 1
      WHERE s.productVariantId = order_line.productVariantId)
    message: This item has just sold out.
  # The buyer has paid when the units are allocated, so this only keeps one allocation from undoing another, and records an oversell.
  - table: shop.stock_level
    column: stockAllocated
    max: >-
      stockOnHand - (SELECT IF(v.useGlobalOutOfStockThreshold, g.outOfStockThreshold, v.outOfStockThreshold)
      FROM product_variant v JOIN global_settings g WHERE v.id = stock_level.productVariantId LIMIT 1)
    mode: rewrite
    on_oversell: allow
  # An order uses its promotions from the time that it awaits payment.
  - table: shop.order_promotions_promotion
    total: COUNT(*)
    per: [promotionId]
    join: "`order` o ON o.id = order_promotions_promotion.orderId"
    where: o.state NOT IN ('Created', 'Draft', 'AddingItems', 'Cancelled') AND o.type <> 'Seller'
    max: (SELECT p.usageLimit FROM promotion p WHERE p.id = order_promotions_promotion.promotionId)
    message: This promotion has just been used up.
