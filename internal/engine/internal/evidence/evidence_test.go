package evidence_test

import (
	"context"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"stockgate/internal/common/number"
	"stockgate/internal/engine/internal/evidence"
	"stockgate/lockmgr"
	"stockgate/rules"
)

const counter, purchase = "shop.stock.qty", "UPDATE stock SET qty = ? WHERE id = ?"

// rule takes no turns, so it needs no lock store.
var rule = &rules.Rule{Mode: rules.Rewrite, Remember: 10 * time.Second}

func stock(id int, value int64) rules.RowRead {
	return rules.RowRead{Rule: rule, Row: rules.Row{Counter: counter, Key: rules.NewKey(strconv.Itoa(id))}, Value: number.Int(value)}
}

func proxyOn(t *testing.T, store lockmgr.Store) *evidence.Evidence {
	locks := lockmgr.New(store, lockmgr.Options{Lease: time.Minute})
	t.Cleanup(func() { locks.Close(context.Background()) })
	return evidence.New(func() *lockmgr.Manager { return locks })
}

func connect(c *evidence.Client) evidence.Witness {
	return evidence.Witness{Client: c, Conn: &evidence.Conn{}}
}

func pooled() evidence.Witness { return connect(evidence.New(nil).Client("app", counter, false)) }

func TestStyle(t *testing.T) {
	for name, test := range map[string]struct {
		connections  rules.Connections
		plain, signs bool
		want         evidence.Style
	}{
		"a plain driver passes for dedicated":  {rules.ByDriver, true, false, evidence.Trusted},
		"signs make a plain driver suspect":    {rules.ByDriver, true, true, evidence.Suspected},
		"another driver passes for pooled":     {rules.ByDriver, false, false, evidence.Pooled},
		"pooled outweighs the driver":          {rules.Pooled, true, false, evidence.Pooled},
		"dedicated outweighs driver and signs": {rules.Dedicated, false, true, evidence.Dedicated},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client := evidence.New(nil).Client("app", counter, test.plain)
				if test.signs {
					connect(client).Sign()
					connect(client).Sign()
				}
				if got := client.Style(&rules.Rule{Connections: test.connections}); got != test.want {
					t.Errorf("got style %d, want %d", got, test.want)
				}
			})
		})
	}
}

func TestSignsOfAPool(t *testing.T) {
	const almost = 5*time.Second - 1
	type sign struct {
		conn      int
		thenPause time.Duration
	}
	for name, test := range map[string]struct {
		signs     []sign
		starts    int
		suspected bool
	}{
		"one connection's signs are not enough":     {[]sign{{0, 0}, {0, 0}}, 0, false},
		"two connections within 5 s are":            {[]sign{{0, almost}, {1, almost}}, 1, true},
		"two connections 5 s apart are not":         {[]sign{{0, almost + 1}, {1, 0}}, 0, false},
		"the suspicion lapses after 5 s":            {[]sign{{0, 0}, {1, almost + 1}}, 1, false},
		"any further sign renews it":                {[]sign{{0, 0}, {1, almost}, {1, almost}}, 1, true},
		"one sign does not bring a lapsed one back": {[]sign{{0, 0}, {1, almost + 1}, {0, 0}}, 1, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client, starts := evidence.New(nil).Client("app", counter, true), 0
				conns := []evidence.Witness{connect(client), connect(client)}
				for _, sign := range test.signs {
					if conns[sign.conn].Sign() {
						starts++
					}
					time.Sleep(sign.thenPause)
				}
				if suspected := client.Style(rule).IsPool(); suspected != test.suspected || starts != test.starts {
					t.Errorf("suspected: %v, after %d starts; want %v, after %d", suspected, starts, test.suspected, test.starts)
				}
			})
		})
	}
}
