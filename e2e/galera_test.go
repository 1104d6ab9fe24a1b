//go:build galera

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"stockgate/internal/commands/check"
	"stockgate/internal/testbed"
)

const (
	galeraRoom   = 5
	galeraBuyers = 12
	galeraTotal  = "total: COUNT(*), per: [item], max: 5"
)

// galeraShop is one schema on both nodes of a cluster.
type galeraShop struct {
	t     *testing.T
	nodes [2]*testbed.Database
	sale  *saleShop
}

func openGaleraShop(t *testing.T, nodes [2]*testbed.Database) galeraShop {
	sale := saleSetting{db: nodes[0]}.open(t, "", "",
		"CREATE TABLE moves (id INT AUTO_INCREMENT PRIMARY KEY, item INT, n INT, KEY (item))", "INSERT INTO stock VALUES (1, 'tea', 5)")
	sale.direct = testbed.Open(t, nodes[0].DSN(nodes[0].Addr, sale.schema, "wsrep_sync_wait=1"))
	second := testbed.Open(t, nodes[1].DSN(nodes[1].Addr, "", "wsrep_sync_wait=1"))
	_, err := second.Exec("SELECT 1 FROM " + sale.schema + ".stock")
	must(t, err)
	return galeraShop{t, nodes, sale}
}

// proxy starts one before a node. All the shop's proxies share a lock table on the cluster.
func (s galeraShop) proxy(node int, table, keys string) *testbed.Proxy {
	return testbed.ProxyFor(s.t, testbed.ProxyConfig{
		Database: s.nodes[node], LockTable: s.sale.schema + ".locks", Locks: saleHold,
		Protect: fmt.Sprintf("- {table: %s.%s, %s}", s.sale.schema, table, keys),
	})
}

// race has every buyer take one unit of an item, with no look at what is left. It returns the refusals.
func (s galeraShop) race(item int, through ...*testbed.Proxy) []error {
	s.sale.running = through
	return s.sale.rush(galeraBuyers, func(i int, c shopper) error {
		return transact(c, i/2%2 == 0, func() error {
			_, err := c.run(totalTake, float64(item))
			return err
		})
	})
}

// wantSoldOut allows only the refusals of those who came too late.
func (s galeraShop) wantSoldOut(item int, refusals []error) {
	s.t.Helper()
	if taken := s.sale.taken(item); taken != galeraRoom || len(refusals) != galeraBuyers-galeraRoom {
		s.t.Errorf("%v of %d units were taken; refusals: %v", taken, galeraRoom, refusals)
	}
	for _, refusal := range refusals {
		if !strings.Contains(refusal.Error(), "1644") {
			s.t.Errorf("a needless error: %v", refusal)
		}
	}
}

func TestGalera(t *testing.T) {
	nodes := testbed.GaleraFor(t)
	for name, test := range map[string]func(galeraShop){
		"a total oversells directly":   galeraOversellsDirectly,
		"two nodes keep a total":       galeraTwoNodesKeepATotal,
		"one node, and then the other": galeraOneNodeThenTheOther,
		"a column in rewrite mode":     func(s galeraShop) { galeraTwoNodesKeepAColumn(s, "rewrite", together(s.t, galeraBuyers)) },
		"a column in auto mode":        func(s galeraShop) { galeraTwoNodesKeepAColumn(s, "auto", pause(2*time.Millisecond)) },
		"check warns":                  galeraCheckWarns,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(openGaleraShop(t, nodes))
		})
	}
}

// Each node has room for its five buyers, even counting their uncommitted rows.
func galeraOversellsDirectly(s galeraShop) {
	s.sale.running = []*testbed.Proxy{{Addr: s.nodes[0].Addr}, {Addr: s.nodes[1].Addr}}
	allLooked := together(s.t, 2*galeraRoom)
	s.sale.rush(2*galeraRoom, func(_ int, c shopper) error {
		if err := c.say("SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED"); err != nil {
			return err
		}
		return transact(c, true, func() error {
			if _, err := c.run(totalTake, 1); err != nil {
				return err
			}
			count, err := c.read("SELECT COUNT(*) FROM moves WHERE item = ?")
			if err != nil || count > galeraRoom {
				s.t.Errorf("a buyer counted %v rows; error %v", count, err)
			}
			return allLooked()
		})
	})
	if taken := s.sale.taken(1); taken != 2*galeraRoom {
		s.t.Errorf("%v units were taken, want the race's %d", taken, 2*galeraRoom)
	}
}

func galeraTwoNodesKeepATotal(s galeraShop) {
	first, second := s.proxy(0, "moves", galeraTotal), s.proxy(1, "moves", galeraTotal)
	refusals := s.race(1, first, second)
	if taken := s.sale.taken(1); taken != galeraRoom {
		s.t.Errorf("%v of %d units were taken; refusals: %v", taken, galeraRoom, refusals)
	}

	// Both nodes go on selling, far from any bound, until one is refused.
	refused, deadline := make(chan struct{}, 2), time.Now().Add(patience)
	refusals = s.sale.rush(2, func(i int, c shopper) (err error) {
		for item := 100 + i; err == nil && len(refused) == 0 && time.Now().Before(deadline); item += 2 {
			_, err = c.run(totalTake, float64(item))
		}
		refused <- struct{}{}
		return err
	})
	if len(refusals) != 1 || !strings.Contains(refusals[0].Error(), "another node of the Galera cluster") {
		s.t.Errorf("want one refusal that names the cause, got %v", refusals)
	}
}

func galeraOneNodeThenTheOther(s galeraShop) {
	var proxies [2][]*testbed.Proxy
	for node := range proxies {
		proxies[node] = []*testbed.Proxy{s.proxy(node, "moves", galeraTotal), s.proxy(node, "moves", galeraTotal)}
	}
	s.wantSoldOut(1, s.race(1, proxies[0]...))
	s.wantSoldOut(2, s.race(2, proxies[1]...))
	if refusals := s.race(1, proxies[1]...); len(refusals) != galeraBuyers {
		s.t.Errorf("the new node sold %d more of what the old one had sold out", galeraBuyers-len(refusals))
	}
}

// The cluster itself fails one of two writes to a row, with error 1213.
func galeraTwoNodesKeepAColumn(s galeraShop, mode string, between func() error) {
	rule := "column: qty, mode: " + mode
	s.sale.running = []*testbed.Proxy{s.proxy(0, "stock", rule), s.proxy(1, "stock", rule)}
	s.sale.rush(galeraBuyers, func(i int, c shopper) error {
		_, err := saleApp{inTransaction: i/2%2 == 0, between: between}.buy(c, 1)
		if err != nil && strings.Contains(err.Error(), "1213") {
			return nil
		}
		return err
	})
	if left, ordered := s.sale.left(), s.sale.ordered(); left < 0 || ordered == 0 || left+ordered != galeraRoom {
		s.t.Errorf("of %d units, %v were ordered and %v are left", galeraRoom, ordered, left)
	}
}

func galeraCheckWarns(s galeraShop) {
	report := check.Run(s.t.Context(), s.proxy(0, "moves", galeraTotal).ConfigPath, check.Options{Timeout: patience, NoScan: true})
	if !slices.ContainsFunc(report.Findings, func(f check.Finding) bool { return f.Code == "galera" }) {
		s.t.Errorf("no warning of Galera in %+v", report.Findings)
	}
}
