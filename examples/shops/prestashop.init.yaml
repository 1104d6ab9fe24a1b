title: PrestaShop 8
prefix: ps_
tables: [stock_available, cart, cart_product, cart_cart_rule, cart_rule, orders, product_attribute, pack, configuration]
settings:
  - if: >-
      SELECT 1 FROM ps_module m WHERE m.active AND m.id_module IN (SELECT id_module FROM ps_module_currency)
      AND m.name NOT IN ('ps_checkpayment', 'ps_wirepayment', 'ps_cashondelivery')
    say: A payment module may charge a buyer before the shop saves the order. If the order is then refused, you must refund them.
  - if: SELECT 1 FROM ps_shop_group WHERE share_stock
    say: Shops that share their stock are each held to all of it, so together they can still oversell.
