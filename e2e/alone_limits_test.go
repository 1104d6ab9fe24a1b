package e2e

import (
	"slices"
	"strings"
)

// This file has all that the lone app steers round. Each case is a stated limit, in which the wire
// shows the same for two apps that mean different things. The names are those in internal/simulation.

// aloneHistory is what the app has shown the proxy.
type aloneHistory struct {
	reads []aloneRead
	// shapes has the SQL of writes that came after a read, as a purchase does.
	shapes map[string]bool
	// hasBought is set once one of those has taken stock. Until then any SQL may be a purchase's.
	hasBought bool
	// summed has the connections that have added up the column.
	summed []string
}

type aloneRead struct {
	cell    aloneCell
	value   int
	conn    string
	request int
	// used is set once its request has written another value from it. A value that comes from a table is from no read.
	used bool
}

func (a *aloneApp) hasRead(fits func(aloneRead) bool) bool { return slices.ContainsFunc(a.reads, fits) }

// noteWrite uses up the first read that the request has made of each cell.
func (a *aloneApp) noteWrite(shape string, values []aloneValue) {
	for _, v := range values {
		i := slices.IndexFunc(a.reads, func(r aloneRead) bool { return r.request == a.request && r.cell == v.aloneCell })
		if i >= 0 {
			a.shapes[shape] = true
			a.reads[i].used = a.reads[i].value != v.value && strings.Contains(shape, "$1")
			a.hasBought = a.hasBought || a.reads[i].used && v.table == "stock" && v.value < a.reads[i].value
		}
	}
}

func (a *aloneApp) noteRollback() {
	for i, read := range a.reads {
		a.reads[i].used = read.used && read.request != a.request
	}
}

// poolReadsDiffer: outside a transaction, a pool's write that is no step may come from any read that no write has used up.
// If one of those showed another value, the request takes a transaction.
func (a *aloneApp) poolReadsDiffer(cells ...aloneCell) bool {
	return a.style.pool && slices.ContainsFunc(cells, func(cell aloneCell) bool {
		now := a.peek(cell)
		return a.hasRead(func(r aloneRead) bool { return r.cell == cell && !r.used && r.value != now })
	})
}

// savesAfterMove: a pool's whole-row save after its relative take looks like a purchase from the same read. The save is left out.
func (a *aloneApp) savesAfterMove() bool { return a.style.pool && !a.inTransaction }

// blindConn returns the connection for a write that follows no read. That is the request's own, unless a limit applies.
func (a *aloneApp) blindConn(shape string, values ...aloneValue) string {
	switch {
	case a.style.pool && slices.ContainsFunc(values, a.blindWriter):
		return feedConn
	case (a.shapes[shape] || !a.hasBought) && slices.ContainsFunc(values, a.looksLikeStalePurchase):
		return feedConn
	case slices.ContainsFunc(values, a.needsNewConn):
		return newConn
	}
	return a.conn
}

// needsNewConn: a kept connection that sets a value which it has read or summed in an earlier request looks like a buyer who has paused to pay.
func (a *aloneApp) needsNewConn(v aloneValue) bool {
	return slices.Contains(a.summed, a.conn) || a.hasRead(func(r aloneRead) bool { return r.cell == v.aloneCell && r.conn == a.conn })
}

// blindWriter is the same limit for a pool, all of whose connections count as one.
func (a *aloneApp) blindWriter(v aloneValue) bool {
	return a.hasRead(func(r aloneRead) bool { return r.cell == v.aloneCell })
}

// looksLikeStalePurchase: a blind write in a purchase's own SQL may be a purchase from a read on another
// connection, if it takes from a value that was read and that the row no longer holds.
func (a *aloneApp) looksLikeStalePurchase(v aloneValue) bool {
	now := a.peek(v.aloneCell)
	return a.hasRead(func(r aloneRead) bool { return r.cell == v.aloneCell && r.value != now && r.value > v.value })
}
