// Package tickets is a racy app that keeps its count in Redis. Buyers who read
// the same count overwrite each other, so it sells more tickets than it has.
package tickets

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// Key holds the tickets that are left.
const Key = "tickets:concert"

// ErrSoldOut is the app's own answer when it reads that nothing is left.
var ErrSoldOut = errors.New("sold out")

// Buy takes one ticket.
func Buy(ctx context.Context, client redis.Cmdable) error {
	left, err := client.Get(ctx, Key).Int()
	if err != nil {
		return err
	}
	if left < 1 {
		return ErrSoldOut
	}
	return client.Set(ctx, Key, left-1, 0).Err()
}

// Sale is what the buyers were told. Failed counts errors other than refusals, each of which may hide a ticket.
type Sale struct {
	Sold, Refused, Failed int64
	// Failure is the first of those errors.
	Failure error
}

// Sell runs buyers side by side, each with its number, until each is told "sold out" or meets an error that is no refusal.
func Sell(buyers int, buy func(buyer int) error) Sale {
	var sold, refused, failed atomic.Int64
	var failure error
	var running sync.WaitGroup
	for buyer := range buyers {
		running.Go(func() {
			for {
				switch err := buy(buyer); {
				case err == nil:
					sold.Add(1)
				case redis.HasErrorPrefix(err, "STOCKGATE"):
					refused.Add(1)
				case errors.Is(err, ErrSoldOut):
					return
				default:
					if failed.Add(1) == 1 {
						failure = err
					}
					return
				}
			}
		})
	}
	running.Wait()
	return Sale{sold.Load(), refused.Load(), failed.Load(), failure}
}
