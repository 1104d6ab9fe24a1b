package redisproxy_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"

	"stockgate/examples/tickets"
	"stockgate/internal/common/audit"
	"stockgate/internal/testbed"
)

const (
	byStep  = "- {key: 'tickets:*', step: -1}"
	byValue = "- {key: 'tickets:*'}"
)

// shop is a Redis with tickets on sale, and a pool for each of its proxies.
type shop struct {
	direct  *redis.Client
	proxies []*testbed.Proxy
	pools   []*redis.Client
}

func newShop(t *testing.T, protect string, proxies, stock int) shop {
	server := testbed.RedisFor(t)
	s := shop{direct: pool(t, server.Addr, 100), proxies: testbed.ProxiesFor(t, testbed.ProxyConfig{Redis: server.Addr, Protect: protect}, proxies)}
	for _, proxy := range s.proxies {
		s.pools = append(s.pools, pool(t, proxy.RedisAddr, 100))
	}
	if err := s.direct.Set(t.Context(), tickets.Key, stock, 0).Err(); err != nil {
		t.Fatal(err)
	}
	return s
}

func (s shop) left(t *testing.T) int64 {
	left, err := s.direct.Get(t.Context(), tickets.Key).Int64()
	if err != nil {
		t.Fatal(err)
	}
	return left
}

func (s shop) audited(t *testing.T) (taken int64) {
	records, err := testbed.FinalAudit(s.proxies...)
	if err != nil {
		t.Fatal(err)
	}
	for _, r := range records {
		if r.Outcome == audit.Committed {
			taken -= int64(r.Change.Float())
		}
	}
	return taken
}

func TestTicketsAreOversoldDirectly(t *testing.T) {
	t.Parallel()
	s := newShop(t, byStep, 0, 100)
	if sale := tickets.Sell(100, func(int) error { return tickets.Buy(t.Context(), s.direct) }); sale.Sold <= 100 {
		t.Errorf("%+v", sale)
	}
}

func TestThreeProxiesSellOutExactly(t *testing.T) {
	const stock = 10_000
	s := newShop(t, byStep, 3, stock)
	sale := tickets.Sell(100, func(buyer int) error { return tickets.Buy(t.Context(), s.pools[buyer%3]) })
	if left, audited := s.left(t), s.audited(t); sale.Sold != stock || sale.Failed != 0 || left != 0 || audited != stock {
		t.Errorf("%+v, %d left, %d in the audit logs", sale, left, audited)
	}
	t.Logf("%+v", sale)
}

func afterRead(take func(context.Context, *redis.Client) error) func(context.Context, *redis.Client) error {
	return func(ctx context.Context, client *redis.Client) error {
		left, err := client.Get(ctx, tickets.Key).Int()
		if err == nil && left < 1 {
			return tickets.ErrSoldOut
		}
		return errors.Join(err, take(ctx, client))
	}
}

func TestEachKindOfAppSellsOutAmongPageViews(t *testing.T) {
	const stock = 300
	racy := func(ctx context.Context, client *redis.Client) error { return tickets.Buy(ctx, client) }
	for name, app := range map[string]struct {
		protect string
		lookers int
		correct bool
		buy     func(context.Context, *redis.Client) error
	}{
		"SET":              {protect: byStep, lookers: 5, buy: racy},
		"SET with no step": {protect: byValue, buy: racy},
		"SET in mode lock": {protect: "- {key: 'tickets:*', step: -1, mode: lock}", buy: racy},
		"DECR": {protect: byValue, lookers: 5, buy: afterRead(func(ctx context.Context, client *redis.Client) error {
			return client.Decr(ctx, tickets.Key).Err()
		})},
		"MULTI": {protect: byValue, lookers: 5, buy: afterRead(func(ctx context.Context, client *redis.Client) error {
			_, err := client.TxPipelined(ctx, func(tx redis.Pipeliner) error { tx.Incr(ctx, "orders"); return tx.Decr(ctx, tickets.Key).Err() })
			return err
		})},
		"WATCH": {protect: byValue, lookers: 5, correct: true, buy: func(ctx context.Context, client *redis.Client) (err error) {
			for err = redis.TxFailedErr; errors.Is(err, redis.TxFailedErr); {
				err = client.Watch(ctx, func(tx *redis.Tx) error {
					left, err := tx.Get(ctx, tickets.Key).Int()
					if err == nil && left < 1 {
						return tickets.ErrSoldOut
					}
					_, failed := tx.TxPipelined(ctx, func(tx redis.Pipeliner) error { return tx.Set(ctx, tickets.Key, left-1, 0).Err() })
					return errors.Join(err, failed)
				}, tickets.Key)
			}
			return err
		}},
		"DECR and put back": {protect: byValue, lookers: 5, correct: true, buy: func(ctx context.Context, client *redis.Client) error {
			left, err := client.Decr(ctx, tickets.Key).Result()
			if err == nil && left < 0 {
				return errors.Join(client.Incr(ctx, tickets.Key).Err(), tickets.ErrSoldOut)
			}
			return err
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t, app.protect, 2, stock)
			ctx, stop := context.WithCancel(t.Context())
			var lookers sync.WaitGroup
			for i := range app.lookers {
				pages := pool(t, s.proxies[i%2].RedisAddr, 1)
				lookers.Go(func() {
					for ctx.Err() == nil {
						pages.Get(ctx, tickets.Key)
					}
				})
			}
			sale := tickets.Sell(10, func(buyer int) error { return app.buy(t.Context(), s.pools[buyer%2]) })
			stop()
			lookers.Wait()
			orders, _ := s.direct.Get(t.Context(), "orders").Int64()
			if sale.Sold != stock || sale.Failed != 0 || app.correct && sale.Refused != 0 || s.left(t) != 0 || s.audited(t) != stock || orders%stock != 0 {
				t.Errorf("%+v, %d left, %d orders, %d in the audit logs", sale, s.left(t), orders, s.audited(t))
			}
			t.Logf("%+v", sale)
		})
	}
}

func TestThreadsThatShareOneConnection(t *testing.T) {
	t.Parallel()
	const stock = 1000
	s := newShop(t, byStep, 1, stock)
	shared, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{s.proxies[0].RedisAddr}, ForceSingleClient: true, PipelineMultiplex: -1, AlwaysPipelining: true})
	if err != nil {
		t.Fatal(err)
	}
	defer shared.Close()
	sale := tickets.Sell(30, func(int) error {
		for {
			left, err := shared.Do(t.Context(), shared.B().Get().Key(tickets.Key).Build()).AsInt64()
			if err != nil || left < 1 {
				return errors.Join(err, tickets.ErrSoldOut)
			}
			err = shared.Do(t.Context(), shared.B().Set().Key(tickets.Key).Value(strconv.FormatInt(left-1, 10)).Build()).Error()
			if err == nil || !strings.Contains(err.Error(), "stockgate:") {
				return err
			}
		}
	})
	if sale != (tickets.Sale{Sold: stock}) || s.left(t) != 0 {
		t.Errorf("%+v, %d left", sale, s.left(t))
	}
}

// A buyer whose proxy dies cannot know whether its write ran. Each writes its order with its take, so the books can.
func TestAProxyIsKilledInMidSale(t *testing.T) {
	const stock = 1500
	s := newShop(t, byStep, 3, stock)
	var attempts atomic.Int64
	sale := tickets.Sell(30, func(buyer int) error {
		n := attempts.Add(1)
		if n == stock/2 {
			s.proxies[0].Kill()
		}
		client := s.pools[buyer%3]
		left, err := client.Get(t.Context(), tickets.Key).Int()
		if err != nil {
			return err
		} else if left < 1 {
			return tickets.ErrSoldOut
		}
		return client.MSet(t.Context(), tickets.Key, left-1, "order:"+strconv.FormatInt(n, 10), buyer).Err()
	})
	orders := int64(len(s.direct.Keys(t.Context(), "order:*").Val()))
	if orders != stock || s.left(t) != 0 || sale.Failed != 10 || sale.Sold > stock || sale.Sold < stock-sale.Failed {
		t.Errorf("%+v, %d orders, %d left", sale, orders, s.left(t))
	}
}

func TestTheOperatorSeesKeys(t *testing.T) {
	t.Parallel()
	s := newSite(t, "- {key: 's:*', mode: observe}\n- {key: 'h:*', field: qty}\n- {key: 'typo:*'}")
	s.play(t, `
		db: MSET s:1 1 s:2 -3 s:3 i:5
		db: HSET h:1 qty 0
		a: GET s:1
		b: GET s:1
		a: SET s:1 0
		b: SET s:1 0
		a: HSET h:1 qty -1 -> -STOCKGATE stockgate...`)
	get := func(path string) string {
		response, err := http.Get("http://" + s.proxy.AdminAddr + path)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return response.Status + string(body)
	}
	run := func(args ...string) string {
		output, _ := exec.Command(testbed.ProxyBinary(t), append(args, "--config", s.proxy.ConfigPath)...).CombinedOutput()
		return string(output)
	}
	has := func(text string, parts ...string) {
		t.Helper()
		for _, part := range parts {
			if !strings.Contains(text, part) {
				t.Errorf("no %q in:\n%.3000s", part, text)
			}
		}
	}
	has(get("/readyz"), "200")
	has(get("/metrics"), `stockgate_refusals_total{reason="bounds",rule="redis.h:*.qty"} 1`, `lost_updates_total{rule="redis.s:*.value"} 1`)
	has(get("/"), "redis.s:*.value", "redis.h:*.qty")
	has(run("check"), `1 key out of bounds already, such as "s:2"`, `"s:3"; text and serialized values are not protected [not_a_number]`,
		"redis.typo:*.value: no key", "3 rules checked, 0 errors, 3 warnings")
	if err := s.proxy.Stop(); err != nil {
		t.Fatal(err)
	}
	has(run("audit", "observed"), "redis.s:*.value")
	has(run("audit", "--json"), `"key":["h:1"]`, `"lost_update":true`)
}

func TestGoRedisGetsARefusedTransactionAsAnError(t *testing.T) {
	t.Parallel()
	s := newSite(t, "- key: stock")
	for _, unnamed := range []bool{false, true} {
		client := redis.NewClient(&redis.Options{Addr: s.proxy.RedisAddr, PoolSize: 1, DisableIdentity: unnamed})
		defer client.Close()
		tx := client.TxPipeline()
		order, take := tx.Incr(t.Context(), "orders"), tx.Set(t.Context(), "stock", -1, 0)
		_, failure := tx.Exec(t.Context())
		for _, err := range []error{failure, order.Err(), take.Err()} {
			if !redis.HasErrorPrefix(err, "STOCKGATE") {
				t.Errorf("unnamed %t: got %v, want a refusal", unnamed, err)
			}
		}
		if orders, err := client.Exists(t.Context(), "orders").Result(); orders != 0 || err != nil {
			t.Errorf("unnamed %t: %d orders, %v", unnamed, orders, err)
		}
	}
}
