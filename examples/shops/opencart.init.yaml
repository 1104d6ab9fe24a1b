title: OpenCart 4.1
prefix: oc_
tables: [order, order_product, order_option, order_total, product, product_option_value, product_code, coupon, coupon_history, setting]
settings:
  - if: SELECT 1 FROM oc_setting WHERE NOT EXISTS (SELECT 1 FROM oc_setting s WHERE s.key = 'total_total_status' AND s.value = '1')
    say: Turn on "Total" under Extensions > Order Totals. Without it the rules stop nobody.
  - if: SELECT 1 FROM oc_setting s WHERE s.key = 'config_error_display' AND s.value = '1'
    say: Turn off "Display Errors" under System > Settings > Server, or a late buyer is shown SQL.
