package simulation

import (
	"fmt"
	"slices"
	"time"

	"stockgate/internal/common/audit"
	"stockgate/lockmgr"
	"stockgate/rules"
)

// fault is a promise that a run has broken.
type fault struct {
	check, text string
	// step is the one that is wrong, if one is.
	step *step
}

func faultAt(st *step, why string) *fault {
	return &fault{text: fmt.Sprintf("%s %d sends %s, and gets %s; %s", st.request.job, st.request.number, st.sql(), st.result(), why), step: st}
}

var checks = []struct {
	name string
	run  func(*world) *fault
}{
	{"nothing hangs", (*world).checkProgress},
	{"bounds hold", (*world).checkBounds},
	{"alone, nothing changes", (*world).checkAlone},
	{"alone, nobody waits", (*world).checkNoWait},
	{"the books balance", (*world).checkBooks},
	{"no invented value", (*world).checkValues},
	{"only facts refuse", (*world).checkRefusals},
	{"ample stock refuses nobody", (*world).checkAmple},
	{"a saved order gets its stock", (*world).checkOrders},
	{"the audit log adds up", (*world).checkAudit},
}

// check returns the first fault of a run, or nil.
func (w *world) check() *fault {
	for _, c := range checks {
		if found := c.run(w); found != nil {
			found.check = c.name
			return found
		}
	}
	return nil
}

// checkProgress allows no deadlock but the stated one, since the apps lock their rows in the order of the keys.
func (w *world) checkProgress() *fault {
	longest := lockWait + storeTrips
	if w.outage.failure == hangs {
		longest += lockmgr.StoreTimeout
	}
	for _, st := range w.steps {
		switch {
		case st.reply.err == deadlock && !w.mayDeadlock():
			return faultAt(st, "the apps alone cannot deadlock")
		case st.waited > longest:
			return faultAt(st, fmt.Sprint("it waited for ", st.waited))
		}
	}
	switch {
	case w.hung:
		return &fault{text: fmt.Sprint("requests were still running after ", hangsAfter)}
	case len(w.leftTurns) > 0:
		return &fault{text: fmt.Sprintf("turns are left with no connection open: %+v", w.leftTurns)}
	}
	return nil
}

func (w *world) checkBounds() *fault {
	for _, c := range w.server.history {
		if c.left < 0 {
			return faultAt(c.step, fmt.Sprint("it leaves ", c.left))
		}
	}
	return nil
}

func (w *world) checkNoWait() *fault {
	for _, st := range w.steps {
		if waited := st.waited + st.lockWait; w.alone && waited > storeTrips && !w.mayWait(st) {
			return faultAt(st, fmt.Sprint("it waited for ", waited))
		}
	}
	return nil
}

// checkAlone sends the same statements straight to a second server.
func (w *world) checkAlone() *fault {
	if !w.alone {
		return nil
	}
	direct, transactions := newServer(w.values), map[*conn]*transaction{}
	for _, st := range w.steps {
		if transactions[st.conn] == nil {
			transactions[st.conn] = &transaction{}
		}
		if st.reply.err != "" && w.mayRefuse(st) {
			if st.verb == commit { // the two servers differ from here on
				return nil
			}
			continue
		}
		want := *st
		want.reply = direct.run(transactions[st.conn], &want, st.verb, nil)
		switch {
		case want.left != st.left && w.mayMiscount(st): // the two servers differ from here on
			return nil
		case want.left != st.left:
			return faultAt(st, fmt.Sprintf("it leaves %d, and directly %d", st.left, want.left))
		case want.reply != st.reply:
			return faultAt(st, "directly it gets "+want.result())
		}
	}
	return nil
}

// moves reports whether the app means a write as a difference, whatever its SQL.
func (st *step) moves() bool {
	return !slices.Contains([]job{recount, overwrite, book}, st.request.job)
}

// checkBooks holds each write to the difference that the app meant, so the sum is the start, plus restocks and returns, less takes.
func (w *world) checkBooks() *fault {
	for _, c := range w.server.history {
		if c.moves() && c.left != c.met+c.by && !w.mayMiscount(c.step) {
			return faultAt(c.step, fmt.Sprintf("it means %+d, and moves the row from %d to %d", c.by, c.met, c.left))
		}
	}
	return nil
}

func (w *world) checkValues() *fault {
	for i, c := range w.server.history {
		if !c.moves() && !w.isExplained(c, w.server.history[:i]) && !w.mayMiscount(c.step) {
			return faultAt(c.step, fmt.Sprintf("after a read of %d it moves the row from %d to %d", c.base, c.met, c.left))
		}
	}
	return nil
}

// isExplained reports whether some order of the accepted requests gives the value that a write has left.
func (w *world) isExplained(c change, earlier []change) bool {
	switch c.request.job {
	case book:
		return c.met == c.base && c.left == c.value
	case recount:
		asDifference := c.left == c.met+c.value-c.base
		return asDifference && (c.met == c.base || c.left <= c.met+c.by || w.appliesEveryReturn(c.step))
	}
	// A blind write may count as having come before some of the others.
	return c.left == c.value || slices.ContainsFunc(earlier, func(e change) bool {
		return e.row == c.row && c.left == c.value+c.met-e.met
	})
}

// appliesEveryReturn reports whether the rule asks for a write to be applied as a difference, even if it is a recount.
func (w *world) appliesEveryReturn(st *step) bool {
	return w.mode == rules.Rewrite || w.hasStep && st.value == st.base+1
}

func (w *world) checkRefusals() *fault {
	for _, st := range w.steps {
		if st.reply.err != "" && st.reply.err != deadlock && !w.hasCause(st) && !w.mayRefuse(st) {
			return faultAt(st, "nothing that others did explains that")
		}
	}
	return nil
}

func (w *world) hasCause(st *step) bool {
	switch {
	case !st.verb.isWrite():
		return w.isContested(st.request)
	case st.reply.err == rules.Bounds:
		return st.met+st.by < 0
	case st.reply.err == rules.Conflict:
		return w.changedDuring(st.request, func(c change) bool { return c.row == st.row })
	}
	return false
}

// changedDuring reports whether another request has committed a fitting change while this one ran.
func (w *world) changedDuring(v *visit, fits func(change) bool) bool {
	return slices.ContainsFunc(w.server.history, func(c change) bool {
		return c.request != v && c.left != c.met && c.committedAt.After(v.began) && c.committedAt.Before(v.ended) && fits(c)
	})
}

func (v *visit) overlaps(other *visit) bool {
	return other != v && other.began.Before(v.ended) && v.began.Before(other.ended)
}

// isContested reports whether the requests in flight beside a buyer could use up one of its rows.
func (w *world) isContested(v *visit) bool {
	return slices.ContainsFunc(v.rows, func(row rowID) bool {
		rivals := 0
		for _, other := range w.visits {
			if v.overlaps(other) && other.job == buy && slices.Contains(other.rows, row) {
				rivals++
			}
		}
		return v.seen[row] <= rivals || w.changedDuring(v, func(c change) bool { return c.row == row && c.left <= rivals })
	})
}

// checkAmple holds auto to its purpose: with plenty in stock, buyers need not know of each other, nor a clerk of them.
func (w *world) checkAmple() *fault {
	if !w.ample || w.mode != rules.Auto || w.style.isPool() {
		return nil
	}
	for _, st := range w.steps {
		job := st.request.job
		isLoneClerk := (job == cancel || job == restock) && w.isOnlyClerk(st.request)
		if st.reply.err != "" && (job == buy || isLoneClerk) && !w.mayRefuse(st) {
			return faultAt(st, "the stock is ample")
		}
	}
	return nil
}

func (w *world) isOnlyClerk(v *visit) bool {
	return !slices.ContainsFunc(w.visits, func(other *visit) bool {
		return v.overlaps(other) && other.job.givesBack() && other.rows[0] == v.rows[0]
	})
}

func (w *world) checkOrders() *fault {
	if w.proxies > 1 && (w.outage != outage{} || w.turns != byEngine) { // only the lease keeps the proxies' orders apart
		return nil
	}
	for _, order := range w.server.orders {
		for _, st := range w.steps {
			if st.request == order.request && w.isDenied(st) && st.doneAt.Sub(order.sentAt) < lockWait && !w.mayRefuse(st) && !w.isUnseenPool(order) && !w.mayLoseClaim(order) {
				return faultAt(st, "its order is saved")
			}
		}
	}
	return nil
}

// isDenied reports whether a take was refused, or found nothing left that a blind write had not removed.
func (w *world) isDenied(st *step) bool {
	denied := st.by < 0 && (st.reply.err != "" || st.verb == guardedMove && st.reply.value == 0)
	return denied && !w.changedDuring(st.request, func(c change) bool { return c.request.job == overwrite && c.row == st.row })
}

// checkAudit compares each connection's records with what the server did for it.
func (w *world) checkAudit() *fault {
	type ledger struct {
		connection uint32
		row        rowID
	}
	unrecorded, unsized, refusals := map[ledger]int{}, map[ledger]bool{}, 0
	for _, r := range w.records {
		if r.Kind == audit.Refusal {
			refusals++
		} else if r.Outcome == audit.Committed {
			a := ledger{r.Connection, w.rowOf(rules.Row{Counter: r.Rule, Key: rules.NewKey(r.Key...)})}
			unrecorded[a] -= toInt(r.Change)
			unsized[a] = unsized[a] || r.Change.IsNull() && (a.row.isSeat || r.Reason == string(rules.Blind))
		}
	}
	for _, c := range w.server.history {
		unrecorded[ledger{c.conn.identity.Connection, c.row}] += c.left - c.met
	}
	for _, st := range w.steps {
		if a := (ledger{st.conn.identity.Connection, st.row}); unrecorded[a] != 0 && !unsized[a] {
			return &fault{text: fmt.Sprintf("the records of %s lack %+d of %v", st.conn.name(), unrecorded[a], st.row)}
		}
		if st.reply.err != "" && st.reply.err != deadlock {
			refusals--
		}
	}
	if refusals != 0 {
		return &fault{text: fmt.Sprintf("the log has %+d refusals more than the apps got", refusals)}
	}
	return nil
}

func within(d time.Duration, earlier, later time.Time) bool {
	return earlier.Before(later) && later.Sub(earlier) <= d
}
