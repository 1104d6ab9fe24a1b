package e2e

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"stockgate/internal/testbed"
)

const totalRoom = 12

// totalApp checks a total and inserts one more row. Each of its items has totalRoom units, and each sale is a row of moves.
type totalApp struct{ name, rule, delivery, room string }

var totalApps = []totalApp{
	{
		name:     "count",
		rule:     "total: COUNT(*), per: [item], max: '(SELECT s.qty FROM stock s WHERE s.id = moves.item)'",
		delivery: "INSERT INTO stock SELECT item, item, %d FROM items",
		room:     fmt.Sprintf("SELECT %d - COUNT(*) FROM moves WHERE item = ?", totalRoom),
	},
	{
		name:     "ledger",
		rule:     "total: SUM(n), per: [item]",
		delivery: "INSERT INTO moves (item, n) SELECT item, %d FROM items",
		room:     "SELECT SUM(n) FROM moves WHERE item = ?",
	},
}

const totalTake = "INSERT INTO moves (item, n) VALUES (?, -1)"

// open starts the proxies with the app's rule. Config gives their lock store and its timers.
func (app totalApp) open(t *testing.T, setting saleSetting, config testbed.ProxyConfig) *saleShop {
	proxies := setting.proxies
	setting.proxies = 0
	shop := setting.open(t, "", "",
		"CREATE TABLE moves (id INT AUTO_INCREMENT PRIMARY KEY, item INT, n INT, KEY (item))",
		"CREATE TABLE items (item INT PRIMARY KEY)", "INSERT INTO items VALUES (1), (2), (3)",
		fmt.Sprintf(app.delivery, totalRoom))
	config.Database, config.Protect = setting.db, fmt.Sprintf("- {table: %s.moves, %s}", shop.schema, app.rule)
	for range proxies {
		shop.running = append(shop.running, testbed.ProxyFor(t, config))
	}
	return shop
}

func (s *saleShop) taken(item int) float64 {
	return s.number(fmt.Sprintf("SELECT COUNT(*) FROM moves WHERE n < 0 AND item = %d", item))
}

// buy takes a unit of item 1 if it reads that one is left. Between runs after that check.
func (app totalApp) buy(c shopper, inTransaction bool, between func() error) (bought bool, err error) {
	err = transact(c, inTransaction, func() error {
		room, err := c.read(app.room)
		if bought = room > 0; err != nil || !bought {
			return err
		}
		if err := between(); err != nil {
			return err
		}
		_, err = c.run(totalTake, 1)
		return err
	})
	return bought && err == nil, err
}

func transact(c shopper, inTransaction bool, work func() error) error {
	if !inTransaction {
		return work()
	}
	if err := c.say("BEGIN"); err != nil {
		return err
	}
	if err := work(); err != nil {
		return errors.Join(err, c.say("ROLLBACK"))
	}
	return c.say("COMMIT")
}

func TestTotalOversellsDirectly(t *testing.T) {
	const buyers = 2 * totalRoom
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		for _, app := range totalApps {
			shop, allRead := app.open(t, saleSetting{db: db}, testbed.ProxyConfig{}), together(t, buyers)
			shop.rush(buyers, func(i int, c shopper) error {
				_, err := app.buy(c, i%2 == 0, allRead)
				return err
			})
			if taken := shop.taken(1); taken != buyers {
				t.Errorf("%s: %v of %d units were taken, want the race's %d", app.name, taken, totalRoom, buyers)
			}
		}
	})
}

func TestTotalSellsOutWithNoError(t *testing.T) {
	for n, app := range totalApps {
		eachSaleSetting(t, n, app.name, func(t *testing.T, setting saleSetting) {
			shop := app.open(t, setting, testbed.ProxyConfig{Locks: saleHold})
			refusals := shop.rush(3*totalRoom, func(i int, c shopper) error {
				_, err := app.buy(c, i%2 == 0, pause(2*time.Millisecond))
				return err
			})
			if taken := shop.taken(1); taken != totalRoom || len(refusals) > 0 {
				t.Errorf("%v of %d units were taken; refusals: %v", taken, totalRoom, refusals)
			}
		})
	}
}

// The lookers stop the read from queueing, so the check of the insert is all that keeps the bound.
// Each sale has buyers with and without a transaction, under both isolation levels.
func TestTotalKeepsItsBoundAmongLookers(t *testing.T) {
	levels := []string{"READ COMMITTED", "REPEATABLE READ"}
	for i, db := range testbed.Databases(t) {
		for j, app := range totalApps {
			for k, store := range []string{"with the store", "with the store gone"} {
				t.Run(fmt.Sprintf("%s/%s/%s", db.Flavor, app.name, store), func(t *testing.T) {
					t.Parallel()
					config, loseStore := testbed.ProxyConfig{Locks: "lease: 10s"}, func() error { return nil }
					if k == 1 {
						server := testbed.RedisFor(t)
						config.Store, config.RedisURL, loseStore = "redis", server.URL(), server.Crash
					}
					shop := app.open(t, saleSetting{db, (i+j+k)%2 == 1, 3}, config)
					must(t, loseStore())
					stop := shop.browse(lookers{count: 9}, saleApp{read: app.room})
					bought := make([]int, 2*totalRoom)
					shop.rush(len(bought), func(i int, c shopper) error {
						err := c.say("SET SESSION TRANSACTION ISOLATION LEVEL " + levels[i/2%2])
						for more := true; more && err == nil; {
							if more, err = app.buy(c, i%2 == 0, pause(time.Millisecond)); more {
								bought[i]++
							}
						}
						return err
					})
					stop()
					sold := 0
					for _, units := range bought {
						sold += units
					}
					if taken := shop.taken(1); taken != totalRoom || sold != totalRoom {
						t.Errorf("%v of %d units were taken, and the buyers were told of %d", taken, totalRoom, sold)
					}
				})
			}
		}
	}
}

// There is room for every basket, so a deadlock or a lock timeout shows as an error.
func TestTotalBasketsInAnyOrder(t *testing.T) {
	for n, app := range totalApps {
		testbed.Each(t, func(t *testing.T, db *testbed.Database) {
			shop := app.open(t, saleSetting{db, n == 1, 3}, testbed.ProxyConfig{})
			refusals := shop.rush(totalRoom, func(i int, c shopper) error {
				var rows []string
				for _, item := range rand.New(rand.NewPCG(1, uint64(i))).Perm(3) {
					rows = append(rows, fmt.Sprintf("(%d, -1)", item+1))
				}
				if i%2 == 0 {
					rows = []string{strings.Join(rows, ", ")}
				}
				return transact(c, i%4 > 0, func() (err error) {
					for j := 0; j < len(rows) && err == nil; j++ {
						err = c.say("INSERT INTO moves (item, n) VALUES " + rows[j])
					}
					return err
				})
			})
			for item := 1; item <= 3; item++ {
				if taken := shop.taken(item); taken != totalRoom || len(refusals) > 0 {
					t.Errorf("%s: %v of %d units of item %d were taken; refusals: %v", app.name, taken, totalRoom, item, refusals)
				}
			}
		})
	}
}

// Nobody reads first, so all write at once and see each other's rows. The rule has just had plenty
// of room in another group, so its writes have no look before them either.
func TestTotalFillsUpWhenAllWriteAtOnce(t *testing.T) {
	const plenty, warmUps = 1000, 40
	for n, app := range totalApps {
		testbed.Each(t, func(t *testing.T, db *testbed.Database) {
			shop := app.open(t, saleSetting{db, n == 1, 3}, testbed.ProxyConfig{})
			_, err := shop.direct.Exec("INSERT INTO stock (id, qty) VALUES (9, ?)", plenty)
			must(t, err)
			_, err = shop.direct.Exec("INSERT INTO moves (item, n) VALUES (9, ?)", plenty)
			must(t, err)
			shop.rush(len(shop.running), func(_ int, c shopper) (err error) {
				for i := 0; i < warmUps && err == nil; i++ {
					_, err = c.run(totalTake, 9)
				}
				return err
			})
			ready := together(t, 3*totalRoom)
			refusals := shop.rush(3*totalRoom, func(i int, c shopper) error {
				return transact(c, i%2 == 0, func() error {
					if err := ready(); err != nil {
						return err
					}
					_, err := c.run(totalTake, 1)
					return err
				})
			})
			if taken := shop.taken(1); taken != totalRoom || len(refusals) != 2*totalRoom {
				t.Errorf("%s: %v of %d units were taken, and %d buyers refused", app.name, taken, totalRoom, len(refusals))
			}
		})
	}
}
