"""Sends writes that the proxy refuses, and prints what came of each."""

import sys

import redis

client = redis.Redis(port=int(sys.argv[1]), socket_timeout=10, decode_responses=True)


def order(transaction):
    transaction.multi()
    transaction.incr("orders").set("stock", -1)


writes = {
    "set": lambda: client.set("stock", -1),
    "multi": lambda: client.transaction(order),
    "watch": lambda: client.transaction(order, "stock"),
}
for name, write in writes.items():
    try:
        outcome = write()
    except redis.ResponseError as error:
        outcome = "refused" if "STOCKGATE" in str(error) else error
    print(f"{name}: {outcome}, {client.exists('orders')} orders, {client.echo('in step')}")
