package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"stockgate/e2e/chaos/books"
	"stockgate/e2e/chaos/sentinel"
	"stockgate/internal/testbed"
	"stockgate/internal/testbed/relay"
)

const (
	proxies = 3
	lease   = 2 * time.Second
)

// stage is a primary, its replica and one lock store, with the proxies and buyers in front of them.
type stage struct {
	setting
	pair   *testbed.Pair
	binary string
	seed   uint64
	keep   string

	// schema is also the name of the account that the buyers, the proxies and the deliveries use.
	schema string
	// toPrimary is the way of the direct connections. It follows a switchover as each node's back does.
	toPrimary *relay.Relay
	direct    *sql.DB
	redis     *testbed.Redis
	sentinel  *sentinel.Group
	config    testbed.ProxyConfig
	nodes     []*node
	// started has every proxy process, the killed ones too.
	started  []*testbed.Proxy
	kills    []books.Kill
	shops    []*shop
	buyers   []*buyer
	cleanups []func() error
}

// node is a proxy between two relays: buyers → front → proxy → back → the primary.
type node struct {
	listen      string
	front, back *relay.Relay
	proxy       *testbed.Proxy
}

func (s *stage) setUp(ctx context.Context) error {
	s.schema = testbed.Name("shop")
	s.shops = newShops(s.schema)
	s.config = testbed.ProxyConfig{Database: s.pair.Primary(), User: s.schema, LockTable: s.schema + ".locks", Locks: "lease: " + lease.String(), Protect: s.rules()}
	if err := s.createSchema(ctx); err != nil {
		return err
	}
	if err := s.createTables(ctx); err != nil {
		return err
	}
	if err := s.startStore(ctx); err != nil {
		return err
	}
	for range proxies {
		if err := s.addNode(ctx); err != nil {
			return err
		}
	}
	return s.addBuyers()
}

func (s *stage) tearDown() (err error) {
	for _, cleanup := range slices.Backward(s.cleanups) {
		err = errors.Join(err, cleanup())
	}
	return err
}

func (s *stage) rules() string {
	var yaml strings.Builder
	for _, shop := range s.shops {
		yaml.WriteString(shop.rules(s.schema))
	}
	return yaml.String()
}

func (s *stage) open(addr, params string) (*sql.DB, error) {
	db, err := sql.Open("mysql", fmt.Sprintf("%[1]s:%[2]s@tcp(%[3]s)/%[1]s?%[4]s", s.schema, s.pair.Primary().Password, addr, params))
	if err == nil {
		s.cleanups = append(s.cleanups, func() error {
			_ = db.Close() // fails if a fault has broken an idle connection
			return nil
		})
	}
	return db, err
}

// createSchema also makes its account, which has no privilege to write to a read-only server.
func (s *stage) createSchema(ctx context.Context) error {
	primary := s.pair.Primary()
	admin, err := sql.Open("mysql", primary.DSN(primary.Addr, "", ""))
	if err != nil {
		return err
	}
	defer admin.Close()
	for _, statement := range []string{
		"CREATE DATABASE " + s.schema,
		fmt.Sprintf("CREATE USER %s IDENTIFIED BY '%s'", s.schema, primary.Password),
		fmt.Sprintf("GRANT ALL ON %[1]s.* TO %[1]s", s.schema),
		"GRANT SELECT, PROCESS ON *.* TO " + s.schema, // to list the locks that are left
	} {
		if _, err := admin.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

func (s *stage) createTables(ctx context.Context) (err error) {
	if s.toPrimary, err = relay.Start(s.pair.Primary().Addr); err != nil {
		return err
	}
	s.cleanups = append(s.cleanups, s.toPrimary.Close)
	if s.direct, err = s.open(s.toPrimary.Addr, "interpolateParams=true"); err != nil {
		return err
	}
	for _, shop := range s.shops {
		for _, statement := range books.Schema(shop.name) {
			if _, err := s.direct.ExecContext(ctx, statement); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *stage) addNode(ctx context.Context) (err error) {
	n := &node{}
	if n.listen, err = testbed.FreeAddr(); err != nil {
		return err
	}
	if n.front, err = relay.Start(n.listen); err != nil {
		return err
	}
	s.cleanups = append(s.cleanups, n.front.Close)
	if n.back, err = relay.Start(s.pair.Primary().Addr); err != nil {
		return err
	}
	s.cleanups, s.nodes = append(s.cleanups, n.back.Close), append(s.nodes, n)
	return s.startProxy(ctx, n)
}

func (s *stage) startProxy(ctx context.Context, n *node) error {
	config := s.config
	config.Listen, config.Backend = n.listen, n.back.Addr
	proxy, err := testbed.StartProxy(ctx, s.binary, config)
	if err == nil {
		n.proxy, s.started, s.cleanups = proxy, append(s.started, proxy), append(s.cleanups, proxy.Remove)
	}
	return err
}

// addBuyers gives each proxy the workers of each shop. A third of each kind,
// on each proxy, use prepared statements. The traps see only the others.
func (s *stage) addBuyers() error {
	for nth, shop := range s.shops {
		for proxy, n := range s.nodes {
			for i, role := range shop.roles() {
				db, err := s.open(n.front.Addr, fmt.Sprintf("interpolateParams=%t", (nth+proxy+i)%3 > 0))
				if err != nil {
					return err
				}
				if role == looker {
					db.SetMaxIdleConns(0)
				}
				random := rand.New(rand.NewPCG(s.seed, uint64(len(s.buyers))))
				s.buyers = append(s.buyers, &buyer{shop: shop, proxy: proxy, db: db, random: random, role: role})
			}
		}
	}
	return nil
}
