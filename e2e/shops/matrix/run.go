package main

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

const (
	saleTimeout = 5 * time.Minute
	lookers     = 2
	// pagePause is the time between one looker's pages, and paymentPause a buyer's at the payment provider.
	pagePause    = 400 * time.Millisecond
	paymentPause = 2 * time.Second
	// In a busy sale, the first cancellations buyers are cancelled, and the last of them brings the restock.
	cancellations = 5
	restocked     = 100
)

// outcome is what happened in one run of a sale.
type outcome struct {
	sale
	books
	customers []*buyer
	// told has what each buyer saw in place of their thanks, or nil.
	told []error
	// faults has the errors of pages, restocks and cancellations.
	faults    []error
	pages     int
	mailed    map[string]bool
	late      int
	took      time.Duration
	faultLock sync.Mutex
}

func (o *outcome) fault(what string, err error) {
	o.faultLock.Lock()
	defer o.faultLock.Unlock()
	if err != nil {
		o.faults = append(o.faults, fmt.Errorf("%s: %w", what, err))
	}
}

// run stages a sale, has all its buyers fill their carts, and lets them go. The error is for a sale that could not be held.
func run(ctx context.Context, store shop, watch witnesses, s sale) (*outcome, error) {
	ctx, cancel := context.WithTimeout(ctx, saleTimeout)
	defer cancel()
	if err := store.stage(ctx, s); err != nil {
		return nil, err
	}
	o := &outcome{sale: s, told: make([]error, s.buyers)}
	if err := o.fillCarts(ctx, store); err != nil {
		return nil, err
	}
	before, err := watch.mark(ctx)
	if err != nil {
		return nil, err
	}

	began := time.Now()
	stopLooking := o.look(ctx, store)
	o.buy(ctx, store)
	o.took = time.Since(began)
	stopLooking()

	if o.books, err = store.books(ctx); err != nil {
		return nil, err
	}
	if o.mailed, o.late, err = watch.since(ctx, before); err != nil {
		return nil, err
	}
	for _, address := range o.queuedMail {
		o.mailed[address] = true
	}
	return o, nil
}

func (o *outcome) fillCarts(ctx context.Context, store shop) error {
	pause := func() {}
	if o.paysLater {
		pause = func() { time.Sleep(paymentPause) }
	}
	failures := make([]error, o.buyers)
	var filling sync.WaitGroup
	for i := range failures {
		email := fmt.Sprintf("buyer%d.%d@example.com", i, time.Now().UnixMilli())
		b := &buyer{browser: newBrowser(), email: email, lines: o.baskets[i%len(o.baskets)], pause: pause}
		o.customers = append(o.customers, b)
		filling.Go(func() { failures[i] = store.fill(ctx, b) })
	}
	filling.Wait()
	if err := cmp.Or(failures...); err != nil {
		return fmt.Errorf("filling a cart: %w", err)
	}
	return nil
}

// look has visitors load the product's page until they are stopped.
func (o *outcome) look(ctx context.Context, store shop) (stop func()) {
	var looking sync.WaitGroup
	var pages atomic.Int64
	over := make(chan struct{})
	for range lookers {
		looking.Go(func() {
			for visitor := newBrowser(); ; {
				o.fault("page", store.look(ctx, visitor))
				pages.Add(1)
				select {
				case <-over:
					return
				case <-time.After(pagePause):
				}
			}
		})
	}
	return func() {
		close(over)
		looking.Wait()
		o.pages = int(pages.Load())
	}
}

func (o *outcome) buy(ctx context.Context, store shop) {
	var buying sync.WaitGroup
	var placed atomic.Int64
	for i, b := range o.customers {
		buying.Go(func() {
			time.Sleep(time.Duration(i) * o.gap)
			if o.reconsiders {
				if o.told[i] = store.reconsider(ctx, b); o.told[i] != nil {
					return
				}
			}
			if o.told[i] = store.order(ctx, b); o.told[i] != nil || !o.busy {
				return
			}
			place := placed.Add(1)
			if place == cancellations {
				o.fault("restock", store.restock(ctx, restocked))
			}
			if place <= cancellations {
				o.fault("cancellation", store.cancel(ctx, b))
			}
		})
	}
	buying.Wait()
}
