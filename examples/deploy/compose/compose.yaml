# stockgate between a shop's container and a database that exists already. docs/operations.md has the steps.
services:
  shop:
    image: ${SHOP_IMAGE:?name the image of the app}
    environment: # or however the app is told where its database is
      DB_HOST: stockgate
      DB_PORT: "3307"
    depends_on: [stockgate] # so the app also stops first

  stockgate:
    build:
      context: ../../.. # a clone, or an unpacked Linux archive
      args:
        VERSION: ${STOCKGATE_VERSION:-} # what a build from a clone reports
    # Docker takes a reload by kill -s HUP for a stop by hand, after which unless-stopped would not restart it.
    restart: always
    stop_signal: SIGTERM
    stop_grace_period: 40s # longer than limits.drain
    read_only: true
    cap_drop: [ALL]
    environment:
      STOCKGATE_DB_ADDRESS: ${STOCKGATE_DB_ADDRESS:?give the host:port of the database}
      STOCKGATE_DB_PASSWORD: ${STOCKGATE_DB_PASSWORD:?give the password of the account stockgate}
    ports:
      - 127.0.0.1:9307:9307 # the admin listener has no login
    volumes:
      # The folder, since a mounted file goes stale when an editor replaces it.
      - ./stockgate:/etc/stockgate:ro
      - audit:/var/lib/stockgate

volumes:
  audit:
