//go:build shops

package shops

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"
)

const (
	buyers  = 20
	lookers = 4

	// pagePause is the time between one looker's pages.
	pagePause = 50 * time.Millisecond
	// saleTimeout bounds every request of a sale.
	saleTimeout = time.Minute
)

// sale is what the visitors saw, and what they left in the database.
type sale struct {
	orders      int // paid
	payments    int // in any state
	allocated   int
	errors      map[string]int // how often visitors got each one
	pages       int
	slowestPage time.Duration
}

func (s sale) expectNoErrors(t *testing.T) {
	t.Helper()
	for message, times := range s.errors {
		t.Errorf("%d times: %s", times, message)
	}
}

// sell sets the stock, and has each buyer order one unit while the lookers load the product's page.
// The buyers fill in their orders side by side, wait for each other, and then all pay at once.
func (s *shop) sell(t *testing.T, stock int) sale {
	t.Helper()
	const paidOrders = "SELECT COUNT(*) FROM `order` WHERE state = 'PaymentSettled'"
	const payments = "SELECT COUNT(*) FROM payment"
	earlierOrders, earlierPayments := s.count(t, paidOrders), s.count(t, payments)
	_, err := s.truth.ExecContext(t.Context(), "UPDATE stock_level SET stockOnHand = ?, stockAllocated = 0", stock)
	must(t, err)

	ctx, cancel := context.WithTimeout(t.Context(), saleTimeout)
	defer cancel()
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	newVisitor := func() *visitor { return &visitor{client: client, url: s.url} }
	// The first page fills Vendure's caches, and is not timed.
	must(t, newVisitor().look(ctx))

	result := sale{errors: map[string]int{}}
	var mu sync.Mutex
	note := func(err error) {
		mu.Lock()
		defer mu.Unlock()
		if err != nil {
			result.errors[err.Error()]++
		}
	}

	var looking, ordering, buying sync.WaitGroup
	over := make(chan struct{})
	for range lookers {
		looking.Go(func() {
			for looker := newVisitor(); ; {
				start := time.Now()
				note(looker.look(ctx))
				took := time.Since(start).Round(time.Millisecond)
				mu.Lock()
				result.pages++
				result.slowestPage = max(result.slowestPage, took)
				mu.Unlock()
				select {
				case <-over:
					return
				case <-time.After(pagePause):
				}
			}
		})
	}

	start := time.Now()
	ordering.Add(buyers)
	for i := range buyers {
		buying.Go(func() {
			buyer := newVisitor()
			err := buyer.order(ctx, fmt.Sprintf("buyer%d.%d@example.com", earlierOrders, i))
			ordering.Done()
			if err == nil {
				ordering.Wait()
				err = buyer.pay(ctx)
			}
			note(err)
		})
	}
	buying.Wait()
	close(over)
	looking.Wait()

	result.orders = s.count(t, paidOrders) - earlierOrders
	result.payments = s.count(t, payments) - earlierPayments
	result.allocated = s.count(t, "SELECT SUM(stockAllocated) FROM stock_level")
	expect(t, "units on hand", s.count(t, "SELECT SUM(stockOnHand) FROM stock_level"), stock)
	t.Logf("%d orders and %d of %d units allocated in %v; the slowest of %d pages took %v",
		result.orders, result.allocated, stock, time.Since(start).Round(time.Millisecond), result.pages, result.slowestPage)
	return result
}

// visitor is one session on the shop API.
type visitor struct {
	client *http.Client
	url    string
	token  string
}

// look loads the product's page, which reads the stock.
func (v *visitor) look(ctx context.Context) error {
	got, err := v.ask(ctx, `{ result: product(slug: "tea") { name variants { priceWithTax stockLevel } } }`)
	if err == nil && (len(got.Variants) != 1 || got.Variants[0].StockLevel == "") {
		err = errors.New("it shows no stock level")
	}
	if err != nil {
		return fmt.Errorf("page: %w", err)
	}
	return nil
}

// order takes a guest's order for one unit as far as the payment.
func (v *visitor) order(ctx context.Context, email string) error {
	for _, step := range []struct{ mutation, args string }{
		{"addItemToOrder", `productVariantId: 1, quantity: 1`},
		{"setCustomerForOrder", fmt.Sprintf(`input: {firstName: "A", lastName: "Buyer", emailAddress: %q}`, email)},
		{"setOrderShippingAddress", `input: {streetLine1: "1 Main Street", countryCode: "IE"}`},
		{"setOrderShippingMethod", `shippingMethodId: [1]`},
		{"transitionOrderToState", `state: "ArrangingPayment"`},
	} {
		if err := v.change(ctx, step.mutation, step.args); err != nil {
			return err
		}
	}
	return nil
}

// pay settles the order, which is when Vendure allocates the stock.
func (v *visitor) pay(ctx context.Context) error {
	return v.change(ctx, "addPaymentToOrder", `input: {method: "card", metadata: {}}`)
}

func (v *visitor) change(ctx context.Context, mutation, args string) error {
	got, err := v.ask(ctx, fmt.Sprintf(
		"mutation { result: %s(%s) { __typename ... on ErrorResult { message } } }", mutation, args))
	if err == nil && got.Type != "Order" {
		err = fmt.Errorf("%s: %s", got.Type, got.Message)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", mutation, err)
	}
	return nil
}

// answer has the fields that any of the queries asks for under the alias result.
type answer struct {
	Type     string `json:"__typename"`
	Message  string
	Variants []struct{ StockLevel string }
}

func (v *visitor) ask(ctx context.Context, query string) (answer, error) {
	const tokenHeader = "vendure-auth-token"
	body, err := json.Marshal(map[string]string{"query": query})
	if err != nil {
		return answer{}, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, v.url, bytes.NewReader(body))
	if err != nil {
		return answer{}, err
	}
	request.Header.Set("Content-Type", "application/json")
	if v.token != "" {
		request.Header.Set("Authorization", "Bearer "+v.token)
	}
	response, err := v.client.Do(request)
	if err != nil {
		return answer{}, err
	}
	defer response.Body.Close()
	if token := response.Header.Get(tokenHeader); token != "" {
		v.token = token
	}

	var decoded struct {
		Data   struct{ Result answer }
		Errors []struct{ Message string }
	}
	if err := json.NewDecoder(response.Body).Decode(&decoded); err != nil {
		return answer{}, fmt.Errorf("%s: %w", response.Status, err)
	}
	if len(decoded.Errors) > 0 {
		return answer{}, errors.New(decoded.Errors[0].Message)
	}
	return decoded.Data.Result, nil
}
