title: Vendure 3
tables: [stock_level, order_line, product_variant, global_settings]
