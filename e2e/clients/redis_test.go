//go:build clients

package clients

import (
	"net"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"stockgate/examples/tickets"
	"stockgate/internal/testbed"
)

func TestRedisClientsSellOutExactly(t *testing.T) {
	for name, app := range map[string]struct {
		command []string
		stock   int64
		rule    string
	}{
		"phpredis":  {[]string{"php", "apps/tickets.php"}, 2000, ""},
		"redis-py":  {[]string{"/usr/bin/python3", "-B", "apps/tickets.py"}, 500, "step: -1"},
		"redis-cli": {[]string{"bash", "apps/tickets.sh"}, 40, "step: -1"},
	} {
		t.Run(name, func(t *testing.T) {
			server := testbed.RedisFor(t)
			direct := redis.NewClient(&redis.Options{Addr: server.Addr})
			defer direct.Close()
			sell := func(addr string) int64 {
				if err := direct.Set(t.Context(), tickets.Key, app.stock, 0).Err(); err != nil {
					t.Fatal(err)
				}
				_, port, _ := net.SplitHostPort(addr)
				var sold atomic.Int64
				var buyers sync.WaitGroup
				for range 4 {
					buyers.Go(func() {
						output, err := exec.CommandContext(t.Context(), app.command[0], append(app.command[1:], port)...).CombinedOutput()
						n, notNumber := strconv.ParseInt(strings.TrimSpace(string(output)), 10, 64)
						if sold.Add(n); err != nil || notNumber != nil {
							t.Errorf("%v: %s", err, output)
						}
					})
				}
				buyers.Wait()
				return sold.Load()
			}
			if sold := sell(server.Addr); sold <= app.stock {
				t.Errorf("directly it sold %d of %d, so there was no race", sold, app.stock)
			}
			proxy := testbed.ProxyFor(t, testbed.ProxyConfig{Redis: server.Addr, Protect: "- {key: 'tickets:*', " + app.rule + "}"})
			if sold, left := sell(proxy.RedisAddr), direct.Get(t.Context(), tickets.Key).Val(); sold != app.stock || left != "0" {
				t.Errorf("it sold %d of %d, and %s are left", sold, app.stock, left)
			}
		})
	}
}

// Each app tries the writes that it names, and after each shows that its connection is still in step.
func TestRedisClientsRaiseARefusal(t *testing.T) {
	for name, app := range map[string]struct {
		command []string
		writes  []string
	}{
		"phpredis": {[]string{"php", "apps/refused.php"}, []string{"set", "pipeline", "multi", "watch", "multi in a pipeline", "select"}},
		"redis-py": {[]string{"/usr/bin/python3", "-B", "apps/refused.py"}, []string{"set", "multi", "watch"}},
	} {
		t.Run(name, func(t *testing.T) {
			proxy := testbed.ProxyFor(t, testbed.ProxyConfig{Redis: testbed.RedisFor(t).Addr, Protect: "- key: stock"})
			_, port, _ := net.SplitHostPort(proxy.RedisAddr)
			output, err := exec.CommandContext(t.Context(), app.command[0], append(app.command[1:], port)...).CombinedOutput()
			var want strings.Builder
			for _, write := range app.writes {
				want.WriteString(write + ": refused, 0 orders, in step\n")
			}
			if err != nil || string(output) != want.String() {
				t.Errorf("%v:\n%s", err, output)
			}
		})
	}
}
