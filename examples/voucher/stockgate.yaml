listen: 127.0.0.1:3307
backend:
  address: 127.0.0.1:3306
  user: ${STOCKGATE_DB_USER}
  password: ${STOCKGATE_DB_PASSWORD}
audit:
  path: audit.jsonl
protect:
  - table: stockgate_example.vouchers
    column: stock
  # One order for each customer and voucher, although no unique index says so.
  - table: stockgate_example.voucher_orders
    once_per: [user_id, voucher_id]
