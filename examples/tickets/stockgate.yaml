# For the tickets app, which keeps its count in Redis. No MySQL is needed.
redis:
  listen: 127.0.0.1:6380
  address: 127.0.0.1:6379
protect:
  - key: "tickets:*"
    step: -1
