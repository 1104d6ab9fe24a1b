title: Magento 2
tables: [inventory_reservation, cataloginventory_stock_item]
settings:
  - say: >-
      stockgate has no rules for Magento 2. It sells through inventory_reservation, so a rule on its stock tables,
      such as those for OpenMage, would miss its checkout and refuse its shipments.
