package e2e

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"stockgate/rules"
)

// These connections last for one request. The first is on the app's account, and the second on one that never reads.
const newConn, feedConn = "new", "feed"

var keptConns = []string{"alice", "bob", "carol"}

// aloneApp sends each statement to twin shops, and fails the test if their replies differ.
type aloneApp struct {
	t               *testing.T
	random          *rand.Rand
	direct, proxied *generatedCase

	style              aloneStyle
	mode               rules.Mode
	hasStep, hasOrders bool

	// conn serves the request that is under way.
	conn          string
	request       int
	inTransaction bool

	aloneHistory
}

// aloneCell is a protected value: an item's qty, or an order's status.
type aloneCell struct {
	table, column string
	id            int
}

func qtyOf(id int) aloneCell    { return aloneCell{"stock", "qty", id} }
func statusOf(id int) aloneCell { return aloneCell{"orders", "status", id} }

func everyQty() (cells []aloneCell) {
	for id := range aloneItems {
		cells = append(cells, qtyOf(id+1))
	}
	return cells
}

func (a *aloneApp) rules() string {
	both := "mode: " + string(a.mode)
	if a.style.declared {
		both += ", connections: pooled"
	}
	stock := both
	if a.hasStep {
		stock += ", step: -1"
	}
	if a.hasOrders {
		stock += ", orders: shop.orders"
	}
	return fmt.Sprintf("  - {table: shop.stock, column: qty, %s}\n  - {table: shop.orders, state: status, %s}\n", stock, both)
}

func (a *aloneApp) oneIn(n int) bool { return a.random.IntN(n) == 0 }

// serve runs one request, from taking a connection to giving it back.
func (a *aloneApp) serve(job func(*aloneApp)) {
	a.request++
	a.conn = newConn
	if a.style.kept {
		a.conn = pickOne(a.random, keptConns...)
	}
	for _, action := range a.style.between {
		a.compare(a.direct.command(a.conn, action), a.proxied.command(a.conn, action))
	}
	job(a)
	a.end("COMMIT")
	for _, name := range []string{newConn, feedConn} {
		a.direct.quit(name)
		a.proxied.quit(name)
	}
}

// begin starts a transaction if the request needs one, or the app always has one, and now and then otherwise.
func (a *aloneApp) begin(needed bool) {
	if needed || a.style.transactions || a.oneIn(4) {
		a.send(pickOne(a.random, "BEGIN", "START TRANSACTION"))
		a.inTransaction = true
	}
}

func (a *aloneApp) end(how string) {
	if a.inTransaction {
		a.send(how)
		a.inTransaction = false
	}
}

// send is for a statement that must succeed.
func (a *aloneApp) send(sql string) {
	if reply := a.try(sql); scriptFailure.MatchString(reply) {
		a.t.Fatalf("the app fails directly:\n%s", &a.direct.transcript)
	}
}

func (a *aloneApp) try(sql string) string {
	lent := a.style.pool && !a.inTransaction && a.conn != newConn && a.conn != feedConn
	if lent {
		a.conn = pickOne(a.random, keptConns...)
	}
	return a.sendOn(a.conn, sql)
}

func (a *aloneApp) sendOn(conn, sql string) string {
	want := a.direct.send(conn, sql)
	a.compare(want, a.proxied.send(conn, sql))
	return want
}

func (a *aloneApp) compare(want, got string) {
	if got != want {
		a.t.Fatalf("directly, the last reply is %q:\nrules:\n%ssteps:\n%s", want, a.rules(), &a.proxied.transcript)
	}
}

// peek returns what a cell holds, unseen by the proxy and outside the request's transaction.
func (a *aloneApp) peek(cell aloneCell) int {
	value, err := strconv.Atoi(a.direct.send("truth", fmt.Sprintf("SELECT %s FROM %s WHERE id = %d", cell.column, cell.table, cell.id)))
	must(a.t, err)
	return value
}

// read sends a SELECT that shows some cells.
func (a *aloneApp) read(sql string, cells ...aloneCell) {
	a.send(forItem(sql, cells[0].id))
	for _, cell := range cells {
		a.reads = append(a.reads, aloneRead{cell: cell, value: a.peek(cell), conn: a.conn, request: a.request})
	}
}

// aloneValue is a value that the app writes to a cell.
type aloneValue struct {
	aloneCell
	value int
}

// write sends a statement that sets some cells. It has $1, $2 and so on for their values.
func (a *aloneApp) write(shape string, values ...aloneValue) {
	a.noteWrite(shape, values)
	a.send(fillValues(shape, values))
}

func fillValues(shape string, values []aloneValue) string {
	for i, v := range values {
		shape = strings.ReplaceAll(shape, fmt.Sprint("$", i+1), fmt.Sprintf("{%d}", v.value))
	}
	return forItem(shape, values[0].id)
}
