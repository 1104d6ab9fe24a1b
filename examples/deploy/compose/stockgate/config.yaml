listen: 0.0.0.0:3307 # reachable only on the Compose network, since the port is not published
accounts: [shop]     # the app's database user
backend:
  address: ${STOCKGATE_DB_ADDRESS}
  password: ${STOCKGATE_DB_PASSWORD}
admin:
  listen: 0.0.0.0:9307
protect:
  - table: shop.stock
    column: qty
    mode: observe
