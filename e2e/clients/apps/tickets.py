"""Buys tickets from Redis on threads that share a pool, and prints how many it got."""

import sys
from concurrent.futures import ThreadPoolExecutor

import redis

client = redis.Redis(port=int(sys.argv[1]))


def buy(_):
    sold = 0
    while (left := int(client.get("tickets:concert"))) > 0:
        try:
            sold += client.pipeline().set("tickets:concert", left - 1).incr("orders").execute()[0]
        except redis.ResponseError as error:
            if "stockgate:" not in str(error):
                raise
    return sold


with ThreadPoolExecutor(4) as threads:
    print(sum(threads.map(buy, range(4))))
