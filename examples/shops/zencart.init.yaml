title: Zen Cart 2
prefix: ""
tables: [customers_basket, coupon_redeem_track, coupons, orders, products, configuration, product_type_layout]
settings:
  - if: >-
      SELECT 1 FROM configuration WHERE configuration_key = 'STOCK_ALLOW_CHECKOUT' AND configuration_value = 'true'
    say: The shop takes backorders, so no buyer will be refused. To sell only what is in stock, set Configuration > Stock > Allow Checkout to false.
  - if: >-
      SELECT 1 FROM configuration WHERE configuration_key = 'MODULE_PAYMENT_INSTALLED'
      AND configuration_value NOT REGEXP '^((freecharger|moneyorder|cod)[.]php;?)*$'
    say: A payment module may charge a buyer before the shop saves the order. If the order is then refused, you must refund them.
