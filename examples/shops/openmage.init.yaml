title: OpenMage 20
prefix: ""
# Magento 2 has the first three too, but no sales_flat_quote.
tables: [cataloginventory_stock_item, salesrule, salesrule_coupon, sales_flat_quote]
