# Run with: stockgate serve --config config.yaml
# Only protect is required. The other keys are shown with their defaults, or
# commented out where they have none. docs/configuration.md describes them all.

listen: 127.0.0.1:3307              # the app's DSN points here; a path is a Unix socket
# accounts: [shop]                  # who may log in; required to listen off loopback
# allow: [10.0.0.0/8]               # networks that may connect
# tls:                              # offered to clients; turns on TLS to the backend too
#   cert: /etc/stockgate/proxy.crt
#   key: /etc/stockgate/proxy.key
#   require: true

backend:
  address: 127.0.0.1:3306
  user: stockgate                   # the proxy's own account; apps keep theirs
  password: ${STOCKGATE_DB_PASSWORD}  # from the environment; empty if left out
  # tls:
  #   mode: verify                  # verify, unverified or off
  #   ca: /etc/stockgate/ca.crt

# redis:                            # for rules on Redis keys
#   listen: 127.0.0.1:6380          # the app's Redis address points here
#   address: 127.0.0.1:6379
#   user: stockgate                 # the proxy's own account
#   password: ${STOCKGATE_REDIS_PASSWORD}
#   accounts: [default]             # who may log in; required to listen off loopback
#   tls: verify                     # to the server; takes the keys of backend.tls

locks:
  store: mysql                      # mysql, redis, zookeeper, or local for a single proxy
  table: stockgate.locks            # the mysql store creates it
  url: redis://127.0.0.1:6379/0     # the redis store connects here
  hold: 1s                          # a longer pause ends a turn, and a request
  wait: 10s                         # a queued read goes on unlocked after this
  lease: 800ms                      # a dead proxy's locks expire after this

limits:
  connections: 4000
  own_connections: 8                # to the database, as backend.user
  handshake: 10s
  statement_size: 64MiB             # of a statement that must be parsed
  nesting: 1000
  drain: 30s                        # open transactions get this long after SIGTERM

audit:
  path: audit.jsonl
  max_size: 256MiB                  # rotate at this size
  keep: all                         # or a count of rotated files

# admin:
#   listen: 127.0.0.1:9307          # health, metrics and the live page

protect:
  # Stock never goes below 0, and no purchase overwrites another.
  - table: shop.stock
    column: qty
    mode: auto                      # auto, lock, optimistic, rewrite or observe; roll out with observe
    min: 0                          # a number, an SQL expression of the row, or none
    max: none
    # where: backorders = 0         # cover only these rows
    # step: -1                      # set it if every purchase takes exactly one unit
    # version: version              # the app's own version column
    connections: auto               # auto goes by the driver; dedicated or pooled settles it
    # orders: shop.orders           # set it if the app commits its order there before it takes the stock
    remember: 1m                    # how long a read outside a transaction can be a write's base
    lock_reads: auto                # auto lets browsing through; always does not
    zero_rows: pass                 # refuse makes a guarded take that matches no row an error
    write_at: once                  # commit holds a write to an ample row until the next statement
    # exempt: [backoffice]          # accounts whose writes are audited and not checked

  # A counter that rises to a limit in its own row, where 0 means unlimited.
  # One that rises with no max needs step or mode: rewrite.
  # - table: shop.coupons
  #   column: used
  #   max: NULLIF(usage_limit, 0)

  # A status, an owner or a serial number: of two writes from the same read, the second is refused.
  # - table: shop.orders
  #   state: status

  # One order for each customer and voucher.
  # - table: shop.orders
  #   once_per: [user_id, voucher_id]
  #   message: You have used this voucher already.

  # No two bookings of a room overlap.
  # - table: shop.bookings
  #   once_per: [room_id]
  #   during: [starts_at, ends_at]
  #   check_at: statement           # commit lets a transaction insert the new booking before it deletes the old

  # Orders that await payment add up to no more than the stock.
  # - table: shop.order_lines
  #   total: SUM(qty)
  #   per: [item_id]
  #   join: shop.orders o ON o.id = order_lines.order_id
  #   where: o.paid = 0 AND o.updated_at > (SELECT MAX(updated_at) FROM shop.orders) - INTERVAL 15 MINUTE
  #   max: (SELECT s.qty FROM shop.stock s WHERE s.id = order_lines.item_id)

  # Stock in Redis hashes. Leave out field for plain keys.
  # - key: "stock:*"
  #   field: qty
  #   step: -1
