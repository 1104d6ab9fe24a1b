//go:build shops

// Package shops holds the matrix's sales in unmodified Vendure, directly and through stockgate. `make test-shops` runs it.
package shops

import (
	"flag"
	"os"
	"os/exec"
	"strings"
	"testing"

	"stockgate/internal/testbed"
)

var (
	cases   = flag.String("cases", "at-once|one-each|busy|coupon-5$", "the matrix's -cases")
	repeats = flag.String("repeats", "1", "the matrix's -repeats")
)

func TestMain(m *testing.M) { testbed.Main(m) }

// Both versions take payment for more orders than they have stock. 3.7.3 also loses allocations, since it reads them with no lock.
func TestVendure(t *testing.T) {
	for version, race := range map[string]string{"3.7.3": "WRONG: stock of product", "3.8.2": "WRONG: orders: 20, not 5"} {
		t.Run(version, func(t *testing.T) {
			testbed.Each(t, func(t *testing.T, db *testbed.Database) {
				store := newStore(t, db, version)
				t.Run("direct", func(t *testing.T) {
					if report, _ := store.serve(t, db.Addr).sell(t); !strings.Contains(report, race) {
						t.Errorf("no sale says %q, so there is no race", race)
					}
				})
				t.Run("proxy", func(t *testing.T) { sellThrough(t, store, 1) })
				t.Run("three", func(t *testing.T) { sellThrough(t, store, 3) })
			})
		})
	}
}

func sellThrough(t *testing.T, store *store, proxies int) {
	var addresses, flags []string
	for _, proxy := range store.proxies(t, proxies) {
		addresses, flags = append(addresses, proxy.Addr), append(flags, "-proxy", proxy.AdminAddr, "-feed-dsn", store.db.DSN(proxy.Addr, store.schema, ""))
	}
	shop := store.serve(t, addresses...)
	_, err := shop.sell(t, flags...)
	must(t, err)
	shop.expectIdlePool(t)
}

// sell runs the matrix. The error is set unless every sale was right.
func (s *shop) sell(t *testing.T, flags ...string) (report string, err error) {
	args := []string{"run", "./matrix", "-v", "-shop", "vendure", "-url", s.url, "-dsn", s.db.DSN(s.db.Addr, s.schema, ""),
		"-admin", "superadmin", "-cases", *cases, "-repeats", *repeats}
	cmd := exec.CommandContext(t.Context(), "go", append(args, flags...)...)
	cmd.Env = append(os.Environ(), "SHOP_ADMIN_PASSWORD=superadmin")
	printed, err := cmd.CombinedOutput()
	t.Logf("\n%s", printed)
	return string(printed), err
}
