listen: 127.0.0.1:3307
backend:
  address: 127.0.0.1:3306
  user: ${STOCKGATE_DB_USER}
  password: ${STOCKGATE_DB_PASSWORD}
audit:
  path: audit.jsonl
protect:
  - table: stockgate_example.db_stock
    column: count
    # The app has a pool and no transaction, so a write may come on another
    # connection than its read. The step tells a purchase from a restock.
    step: -1
