title: WooCommerce 11
prefix: wp_
tables: [wc_reserved_stock, postmeta, posts, options]
settings:
  - if: SELECT 1 FROM wp_options WHERE option_name = 'woocommerce_hold_stock_minutes' AND option_value + 0 < 1
    say: Turn on "Hold stock" under WooCommerce > Settings > Products > Inventory, such as for 60 minutes. Without it the rules stop nobody.
