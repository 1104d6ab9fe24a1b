package simulation

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"stockgate/internal/common/audit"
	"stockgate/internal/engine"
	"stockgate/lockmgr"
	"stockgate/lockmgr/local"
	"stockgate/rules"
)

const (
	// storeTrips is the most that one statement's calls to a working store take. Any longer pause is a wait.
	storeTrips = 5 * time.Millisecond
	// hangsAfter is far longer than all the requests of a schedule take in a row.
	hangsAfter = 5 * time.Minute
	// firstOwnConn keeps the ids of new connections apart from those of kept ones.
	firstOwnConn = 100
)

// step is one command, and what became of it.
type step struct {
	statement
	// by is how far the app means to move the row, which the wire does not show. For a recount it is the units found beyond the books.
	by      int
	request *visit
	conn    *conn
	clock   *clock
	// inTransaction is set if it was sent in one.
	inTransaction bool

	reply reply
	// met is the value that a write found in its row, and left the one that it left there.
	met, left int
	// ranAt is when the server last ran it, or else doneAt. BlockedAt and freedAt enclose its waits, if it had any.
	sentAt, blockedAt, freedAt, ranAt, doneAt time.Time
	// waited is its time in the proxy, and lockWait its time behind row locks.
	waited, lockWait time.Duration
}

// record is an audit record with the proxy that made it.
type record struct {
	audit.Record
	proxy int
}

// world is one run of a scenario.
type world struct {
	scenario
	// ctx ends if the schedule hangs.
	ctx          context.Context
	began        time.Time
	stock, seats *rules.Rule
	server       *server
	engines      []*engine.Engine
	locks        []*lockmgr.Manager
	// idle has each instance's free connections.
	idle   []chan *conn
	visits []*visit

	mu sync.Mutex
	// steps is in the order of the replies.
	steps   []*step
	records []record

	hung      bool
	leftTurns []rules.Row
}

// play runs a scenario in a bubble of virtual time.
func play(t *testing.T, s scenario) (w *world) {
	synctest.Test(t, func(t *testing.T) {
		clock := newClock(s.seed, operator)
		clock.sleep(upTo(clock.random, time.Minute)) // the store's marks belong to whole minutes
		ctx, cancel := context.WithTimeout(t.Context(), hangsAfter)
		defer cancel()
		w = &world{scenario: s, ctx: ctx, server: newServer(s.values), began: time.Now().Add(startUp(s.proxies))}
		w.stock, w.seats = s.rules()
		w.startProxies(clock)
		w.runRequests()
		w.hung = ctx.Err() != nil
		w.stop(clock)
	})
	return w
}

// startUp is the time that proxies get to find each other.
func startUp(proxies int) time.Duration {
	return time.Duration(proxies-1)*400*time.Millisecond + 10*time.Millisecond
}

func (s *scenario) rules() (stock, seats *rules.Rule) {
	shared := rules.Rule{Mode: s.mode, Connections: rules.ByDriver, Remember: time.Minute, Hold: hold}
	if s.style == declaredPool {
		shared.Connections = rules.Pooled
	} else if s.declareDedicated {
		shared.Connections = rules.Dedicated
	}
	stock, seats = new(shared), new(shared)
	seats.Table, seats.Column, seats.State = rules.TableName{Schema: "shop", Name: "seats"}, "holder", true
	stock.Table, stock.Column, stock.Min = rules.TableName{Schema: "shop", Name: "stock"}, "qty", rules.Bound{SQL: "0", Implied: true}
	if s.hasStep {
		stock.Step = toNumber(-1)
	}
	if s.orders {
		stock.Orders = rules.TableName{Schema: "shop", Name: "orders"}
	}
	return stock, seats
}

func (w *world) ruleOf(row rowID) *rules.Rule {
	if row.isSeat {
		return w.seats
	}
	return w.stock
}

func (w *world) keyOf(row rowID) rules.Row {
	return rules.Row{Counter: w.ruleOf(row).Name(), Key: rules.NewKey(strconv.Itoa(row.id))}
}

func (w *world) rowOf(key rules.Row) rowID {
	id, _ := strconv.Atoi(key.Key.Values()[0]) // keyOf has made it
	return rowID{isSeat: key.Counter == w.seats.Name(), id: id}
}

func (w *world) startProxies(clock *clock) {
	shared := local.New()
	for proxy := range w.proxies {
		locks := lockmgr.New(&remoteStore{Store: shared, proxy: proxy, outage: w.outage, began: w.began}, lockmgr.Options{Lease: lease})
		e := engine.New(engine.Options{
			Locks: func() *lockmgr.Manager { return locks },
			Store: "local",
			Emit: func(r *audit.Record) {
				r.Time = time.Now()
				w.audit(record{*r, proxy})
			},
			Unlocked: func(_, _ string) {},
			Override: w.override(),
		})
		if w.stock.ByRoom() {
			locks.Join()
		}
		w.locks = append(w.locks, locks)
		idle := make(chan *conn, w.connections)
		for i := range w.connections {
			idle <- w.newConn(proxy, 1+proxy*w.connections+i, app)
		}
		w.engines, w.idle = append(w.engines, e), append(w.idle, idle)
		clock.hop()
	}
	clock.sleep(max(time.Until(w.began), 0))
}

func (w *world) override() func(bool) bool {
	switch w.turns {
	case atOnce:
		return func(bool) bool { return true }
	case atRandom: // by the time, since any goroutine may ask
		return func(bool) bool { return rand.NewPCG(w.seed, uint64(time.Now().UnixNano())).Uint64()%2 == 0 }
	}
	return nil
}

const plainDriver = "mysqlnd"

func (w *world) newConn(proxy, id int, as account) *conn {
	identity := engine.Identity{Account: string(as), Driver: plainDriver, Host: "127.0.0.1", Address: fmt.Sprint("127.0.0.1:", id), Connection: uint32(id)}
	if as == app && w.style == driverPool {
		identity.Driver = "Go-MySQL-Driver"
	}
	return &conn{world: w, proxy: proxy, identity: identity}
}

func (w *world) runRequests() {
	var running sync.WaitGroup
	for _, r := range w.requests {
		v := &visit{request: &r, world: w, clock: newClock(w.seed, firstRequest+r.number), seen: map[rowID]int{}}
		w.visits = append(w.visits, v)
		run := func() {
			v.clock.sleep(v.start)
			v.run()
		}
		if w.alone {
			run()
		} else {
			running.Go(run)
		}
	}
	running.Wait()
}

// stop closes the kept connections, and then the proxies.
func (w *world) stop(clock *clock) {
	for _, idle := range w.idle {
		for range w.connections {
			if c := <-idle; c.session != nil {
				c.serve(&step{statement: statement{verb: disconnect}, clock: clock})
			}
		}
	}
	for i, e := range w.engines {
		e.Turns(func(t *engine.Turn, _ bool) { w.leftTurns = append(w.leftTurns, t.Row) })
		e.Leave()
		w.locks[i].Close(context.Background())
	}
}

func (w *world) send(st *step) reply {
	st.sentAt, st.inTransaction = time.Now(), st.conn.txn.Open
	slept := st.clock.slept
	st.reply = st.conn.serve(st)
	if st.doneAt = time.Now(); st.ranAt.IsZero() {
		st.ranAt = st.doneAt
	}
	st.waited = st.doneAt.Sub(st.sentAt) - (st.clock.slept - slept) - st.lockWait
	w.mu.Lock()
	defer w.mu.Unlock()
	w.steps = append(w.steps, st)
	return st.reply
}

func (w *world) audit(r record) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.records = append(w.records, r)
}

// sent reports whether any step fits.
func (w *world) sent(fits func(*step) bool) bool { return slices.ContainsFunc(w.steps, fits) }
