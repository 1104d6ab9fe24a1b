package e2e

import (
	"cmp"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/testbed"
)

// propertyBeat is how long a statement has to itself. If it is blocked, the others go on.
const propertyBeat = 3 * time.Millisecond

// propertyShop is the model app, with the books that it keeps of what it was told.
type propertyShop struct {
	t             *testing.T
	direct        *sql.DB
	proxies       []*testbed.Proxy
	actors, crowd []*propertyActor
	feed          *propertyActor

	mu                 sync.Mutex
	changed, restocked map[int]int // by row
	restocks           int
}

func openPropertyShop(t *testing.T, db *testbed.Database, mode string) *propertyShop {
	// A write that crossed a bound, however briefly, would fail the CHECK with an error that the app does not expect.
	columns := fmt.Sprintf("(id INT PRIMARY KEY, qty INT NOT NULL CHECK (qty BETWEEN 0 AND %d), note INT NOT NULL DEFAULT 0)", propertyMax)
	schema, direct := db.Schema(t, "CREATE TABLE stock "+columns, "CREATE TABLE tickets "+columns)
	s := &propertyShop{t: t, direct: direct, changed: map[int]int{}, restocked: map[int]int{}}
	for range 2 {
		s.proxies = append(s.proxies, testbed.ProxyFor(t, testbed.ProxyConfig{
			Database: db, Protect: propertyRules(schema, mode), Locks: "hold: 20ms\nwait: 1s",
		}))
	}
	// The feed's SQL is the same as a purchase's, so it needs an account of its own.
	accounts := map[string]string{"feed": testbed.Name("feed")}
	faultExec(t, direct, "CREATE USER "+accounts["feed"]+" IDENTIFIED BY '"+db.Password+"'")
	t.Cleanup(func() { faultExec(t, direct, "DROP USER "+accounts["feed"]) })
	faultExec(t, direct, "GRANT SELECT, UPDATE ON "+schema+".* TO "+accounts["feed"])
	actor := func(proxy int, driver string, conns int) *propertyActor {
		a := &propertyActor{shop: s}
		for range conns {
			conn, err := client.Connect(s.proxies[proxy].Addr, cmp.Or(accounts[driver], db.User), db.Password, schema, func(c *client.Conn) error {
				c.SetAttributes(map[string]string{"_client_name": driver})
				c.ReadTimeout = *scriptPatience
				return nil
			})
			must(t, err)
			t.Cleanup(func() { _ = conn.Close() })
			a.conns = append(a.conns, conn)
		}
		return a
	}
	s.actors = []*propertyActor{
		actor(0, "mysqlnd", 1), actor(0, "pool", 2), actor(0, "pool", 2),
		actor(0, "mysqlnd", 1), actor(1, "mysqlnd", 1), actor(1, "pool", 2),
	}
	s.feed = actor(0, "feed", 1)
	for range propertyCrowd {
		s.crowd = append(s.crowd, actor(0, "pymysql", 1))
	}
	return s
}

func propertyTable(id int) string {
	if id%propertyRows == propertyTicket {
		return "tickets"
	}
	return "stock"
}

// play runs a case on the rows from first on, and checks them.
func (s *propertyShop) play(first int, c propertyCase) {
	for row, qty := range c.Start {
		if _, err := s.direct.Exec("INSERT INTO "+propertyTable(row)+" (id, qty) VALUES (?, ?)", first+row, qty); err != nil {
			s.t.Fatal(err)
		}
		s.changed[first+row] = 0
	}
	var running sync.WaitGroup
	var paces []*propertyPace
	start := func(a *propertyActor, work func() error) {
		a.pace = &propertyPace{turns: make(chan struct{}, len(c.Turns)), done: make(chan struct{}, 1)}
		paces = append(paces, a.pace)
		running.Go(func() {
			defer close(a.pace.done)
			if err := work(); err != nil {
				s.t.Error(err)
				a.disconnect() // frees whoever it blocks
			}
		})
	}
	for i, a := range s.actors {
		start(a, func() error { return a.serve(first, c.Requests[i]) })
	}
	start(s.feed, func() error { return s.feed.restock(first, c.Restocks) })
	caller := &propertyActor{shop: s}
	start(caller, func() error { return caller.bursts(first, c.Bursts) })
	for _, turn := range c.Turns {
		paces[turn].give()
	}
	for _, pace := range paces {
		close(pace.turns)
	}
	running.Wait()
	for row, qty := range c.Start {
		id := first + row
		if got, err := s.truth(id); err != nil || got != qty+s.changed[id]+s.restocked[id] {
			s.t.Errorf("row %d holds %d (%v), want %d at the start %+d by the app %+d by the feed", row, got, err, qty, s.changed[id], s.restocked[id])
		}
	}
}

func (s *propertyShop) truth(id int) (qty int, err error) {
	err = s.direct.QueryRow(fmt.Sprintf("SELECT qty FROM %s WHERE id = %d", propertyTable(id), id)).Scan(&qty)
	return qty, err
}

// propertyPace lets an actor send one statement for each turn, and the rest once the turns have run out.
type propertyPace struct{ turns, done chan struct{} }

func (p *propertyPace) give() {
	select {
	case <-p.done: // of a statement that outlasted its beat
	default:
	}
	p.turns <- struct{}{}
	select {
	case <-p.done:
	case <-time.After(propertyBeat):
	}
}

func (p *propertyPace) take() (done func()) {
	if p == nil {
		return func() {}
	}
	<-p.turns
	return func() {
		select {
		case p.done <- struct{}{}:
		default:
		}
	}
}

// propertyActor serves one request at a time. With two connections it is a pool,
// and outside a transaction writes on another connection than it reads on.
type propertyActor struct {
	shop  *propertyShop
	conns []*client.Conn
	pace  *propertyPace
}

// propertyChange is a write that the app was told had run.
type propertyChange struct{ id, by int }

func (a *propertyActor) disconnect() {
	for _, conn := range a.conns {
		_ = conn.Close()
	}
}

func (a *propertyActor) send(conn int, prepared bool, query string, values ...int) (result *mysql.Result, err error) {
	defer a.pace.take()()
	var args []any
	for _, value := range values {
		if prepared {
			args = append(args, value)
		} else {
			query = strings.Replace(query, "?", fmt.Sprint(value), 1)
		}
	}
	if result, err = a.conns[conn].Execute(query, args...); err != nil {
		return nil, fmt.Errorf("%s %v: %w", query, args, err)
	}
	return result, nil
}

func (a *propertyActor) say(query string) error {
	_, err := a.send(0, false, query)
	return err
}

func propertyFailedWith(err error, code uint16) bool {
	failure, ok := errors.AsType[*mysql.MyError](err)
	return ok && failure.Code == code
}

func propertyDooms(err error) bool {
	return propertyFailedWith(err, mysql.ER_SIGNAL_EXCEPTION) && !strings.Contains(err.Error(), "unsupported")
}

// propertyUnexpected returns err unless it is one that the app may meet.
func propertyUnexpected(err error) error {
	if propertyDooms(err) || propertyFailedWith(err, mysql.ER_LOCK_DEADLOCK) {
		return nil
	}
	return err
}

func (a *propertyActor) book(changes []propertyChange) {
	a.shop.mu.Lock()
	defer a.shop.mu.Unlock()
	for _, change := range changes {
		a.shop.changed[change.id] += change.by
	}
}

func (a *propertyActor) serve(first int, requests []propertyRequest) error {
	for _, request := range requests {
		serve := a.transaction
		if request.Begin == "" {
			serve = a.autocommit
		}
		if err := serve(first, request); err != nil {
			return err
		}
	}
	return nil
}

func (a *propertyActor) autocommit(first int, request propertyRequest) error {
	for _, op := range request.Ops {
		changes, err := a.do(first+op.Row, op, len(a.conns)-1)
		if a.book(changes); propertyUnexpected(err) != nil {
			return err
		}
	}
	return nil
}

func (a *propertyActor) transaction(first int, request propertyRequest) error {
	if err := a.say(request.Begin); err != nil {
		return err
	}
	var pending []propertyChange
	var failure error
	for _, op := range request.Ops {
		var changes []propertyChange
		changes, failure = a.doInTransaction(first+op.Row, op)
		if pending = append(pending, changes...); failure != nil {
			break
		}
	}
	if propertyUnexpected(failure) != nil {
		return failure
	}
	// The app swallows a refusal that leaves its transaction open, and tries to commit.
	if !request.Rollback && (failure == nil || propertyDooms(failure)) {
		switch err := a.say("COMMIT"); {
		case err == nil && failure != nil:
			return fmt.Errorf("committed after %w", failure)
		case err == nil:
			a.book(pending)
		case propertyUnexpected(err) != nil:
			return err
		}
	}
	return errors.Join(a.say("ROLLBACK"), a.say("SET autocommit = 1"))
}

func (a *propertyActor) doInTransaction(id int, op propertyOp) ([]propertyChange, error) {
	if !op.Savepoint {
		return a.do(id, op, 0)
	}
	if err := a.say("SAVEPOINT step"); err != nil {
		return nil, err
	}
	changes, err := a.do(id, op, 0)
	if propertyDooms(err) || err == nil && op.Undo {
		return nil, a.say("ROLLBACK TO SAVEPOINT step")
	}
	return changes, err
}

// do reads on the first connection and writes on the given one.
func (a *propertyActor) do(id int, op propertyOp, writer int) ([]propertyChange, error) {
	sign, amount := "+", op.Change
	if amount < 0 {
		sign, amount = "-", -amount
	}
	relative := "UPDATE " + propertyTable(id) + " SET qty = qty " + sign + " ? WHERE id = ?"
	switch op.Kind {
	case propertyRelative:
		return a.write(writer, id, op, relative, amount, id)
	case propertyGuarded:
		return a.write(writer, id, op, relative+" AND qty >= ?", amount, id, amount)
	}
	result, err := a.send(0, op.Prepared, "SELECT qty FROM "+propertyTable(id)+" WHERE id = ?", id)
	if err != nil || op.Kind == propertyLook {
		return nil, err
	}
	qty, err := result.GetInt(0, 0)
	writes := 1
	if op.Kind == propertyTwice && writer == 0 { // a pool's read is used up by one write
		writes = 2
	}
	var all []propertyChange
	for value := int(qty) + op.Change; err == nil && value >= 0 && writes > 0; value, writes = value+op.Change, writes-1 {
		var changes []propertyChange
		changes, err = a.write(writer, id, op, "UPDATE "+propertyTable(id)+" SET qty = ? WHERE id = ?", value, id)
		all = append(all, changes...)
	}
	return all, err
}

func (a *propertyActor) write(conn, id int, op propertyOp, query string, values ...int) ([]propertyChange, error) {
	result, err := a.send(conn, op.Prepared, query, values...)
	if err != nil || op.Kind == propertyGuarded && result.AffectedRows == 0 {
		return nil, err
	}
	return []propertyChange{{id, op.Change}}, nil
}

// restock locks the row by another column, to learn directly what its blind write replaces.
func (a *propertyActor) restock(first int, restocks []propertyRestock) error {
	for _, restock := range restocks {
		id := first + restock.Row
		update := fmt.Sprintf("UPDATE %s SET %%s WHERE id = %d", propertyTable(id), id)
		if err := errors.Join(a.say("BEGIN"), a.say(fmt.Sprintf(update, "note = note + 1"))); err != nil {
			return err
		}
		before, err := a.shop.truth(id)
		if err := errors.Join(err, a.say(fmt.Sprintf(update, fmt.Sprint("qty = ", restock.Value))), a.say("COMMIT")); err != nil {
			return err
		}
		a.shop.restocked[id] += restock.Value - before
		a.shop.restocks++
	}
	return nil
}

func (a *propertyActor) bursts(first int, bursts [][]propertyOp) error {
	for _, burst := range bursts {
		done := a.pace.take()
		err := a.shop.burst(first, burst)
		if done(); err != nil {
			return err
		}
	}
	return nil
}

// burst holds the row for a moment, so that the crowd's writes pile up behind the first.
func (s *propertyShop) burst(first int, ops []propertyOp) error {
	gate, err := s.direct.Begin()
	if err != nil {
		return err
	}
	errs := make([]error, len(ops)+2)
	id := first + ops[0].Row
	_, errs[len(ops)] = gate.Exec(fmt.Sprintf("UPDATE %s SET note = note + 1 WHERE id = %d", propertyTable(id), id))
	var crowd sync.WaitGroup
	for i, op := range ops {
		crowd.Go(func() { errs[i] = s.crowd[i].autocommit(first, propertyRequest{Ops: []propertyOp{op}}) })
	}
	time.Sleep(4 * propertyBeat)
	errs[len(ops)+1] = gate.Commit()
	crowd.Wait()
	return errors.Join(errs...)
}
