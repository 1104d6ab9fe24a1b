title: OpenMage 20
prefix: ""
# Magento 2 has only the first two.
tables: [cataloginventory_stock_item, salesrule_coupon, sales_flat_order, sales_flat_quote]
