// Command sell restocks the tickets app and sells out, directly or through stockgate.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"time"

	"github.com/redis/go-redis/v9"

	"stockgate/examples/tickets"
)

func main() {
	address := flag.String("redis", "127.0.0.1:6379", "the Redis server, where "+tickets.Key+" is overwritten")
	via := flag.String("via", "", "where the buyers connect; by default the server")
	stock := flag.Int("stock", 200, "tickets on sale")
	buyers := flag.Int("buyers", 50, "buyers at the same time")
	if flag.Parse(); *via == "" {
		via = address
	}
	if err := sell(*address, *via, *stock, *buyers); err != nil {
		log.Fatal(err)
	}
}

func sell(address, via string, stock, buyers int) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	server, app := redis.NewClient(&redis.Options{Addr: address}), redis.NewClient(&redis.Options{Addr: via, PoolSize: buyers})
	defer server.Close()
	defer app.Close()
	if err := server.Set(ctx, tickets.Key, stock, 0).Err(); err != nil {
		return err
	}
	sale := tickets.Sell(buyers, func(int) error { return tickets.Buy(ctx, app) })
	left, err := server.Get(ctx, tickets.Key).Int()
	fmt.Printf("%d tickets: %d sold, %d left, %d refusals, %d errors\n", stock, sale.Sold, left, sale.Refused, sale.Failed)
	return errors.Join(sale.Failure, err)
}
