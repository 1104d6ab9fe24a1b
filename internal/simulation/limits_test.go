package simulation

import (
	"slices"

	"stockgate/rules"
)

// This file and limits_pool_test.go have every case that the checks let pass or the apps avoid.
// docs/limits.md states them all. In each, the wire shows the same for two apps that mean different things.

// mayWait reports whether a wait is the stated outcome of a limit.
func (w *world) mayWait(st *step) bool {
	return w.followsIdleReader(st) || w.followsUnseenPool(st) || w.followsPoolsView(st) || w.ordersAfterView(st) || w.isTakenForPool(st) || w.savesAfterMove(st) || w.followsUntakenOrder(st)
}

// followsIdleReader: an idle kept connection that has read a scarce row holds the next reader for up to hold.
// It looks like a buyer who is about to write. In lock mode every row counts as scarce.
func (w *world) followsIdleReader(st *step) bool {
	if st.waited > hold+storeTrips || w.mode != rules.Lock && (w.ample || st.row.isSeat) || w.style == keptReset {
		return false
	}
	return w.sent(func(earlier *step) bool {
		isRival := earlier.request != st.request && !earlier.request.hasOwnConn() && (earlier.conn != st.conn || w.style.isPool())
		isNext := st.verb.isRead() && earlier.row == st.row || st.verb == insertOrder && slices.Contains(st.request.rows, earlier.row)
		wasLatelyUsed := func(last *step) bool { return last.conn == earlier.conn && within(hold, last.doneAt, st.sentAt) }
		return earlier.verb.isRead() && earlier.doneAt.Before(st.sentAt) && isRival && isNext && w.sent(wasLatelyUsed)
	})
}

// needsNewConn: a kept connection that sets a value without reading it, after it has read the row in an earlier request,
// looks like a buyer who has paused to pay. So a blind write comes on a new connection.
func (r *request) needsNewConn() bool { return r.job == overwrite }

// blindWriter is the same limit for a pool, all of whose connections count as one. Its blind writes come from an account that never reads.
func (s *scenario) blindWriter(usual account) account {
	if s.style.isPool() {
		return feed
	}
	return usual
}

// mayRefuse reports whether a refusal is the stated outcome of a limit.
func (w *world) mayRefuse(st *step) bool {
	switch {
	case !st.verb.isWrite():
		return w.followsUnseenPool(st) || w.ordersAfterView(st) || w.claimsFresherRow(st) || w.followsUntakenOrder(st)
	case st.verb != set:
		return false
	case w.mayMisjudge(st), w.isTakenForPool(st):
		return true
	case st.reply.err == rules.Conflict:
		return w.looksLikeEarlierTake(st) || w.looksLikeFeed(st)
	case st.reply.err == rules.Ambiguous:
		return w.poolReadsDiffer(st) || w.looksLikeStalePurchase(st) || w.followsUnseenPool(st) || w.looksLikeRivalsTake(st) || w.looksLikeFeed(st)
	}
	return w.looksLikeStep(st)
}

// mayMiscount reports whether a wrong value is the stated outcome of a limit.
func (w *world) mayMiscount(st *step) bool {
	return w.looksLikeStep(st) && st.left == st.met-1 || w.mayMisjudge(st) || st.by >= 0 && w.looksLikeFeed(st) || w.missesReturn(st)
}

// missesReturn: once sales have hidden a return, a recount is checked against it only if the same proxy had seen it when the recount came.
// A pool's recount may pass for that of a later read of the same value.
func (w *world) missesReturn(st *step) bool {
	return st.request.job == recount && st.met <= st.base && w.changedDuring(st.request, func(c change) bool {
		return c.row == st.row && c.left > c.met && (c.conn.proxy != st.conn.proxy || c.doneAt.After(st.sentAt) || w.isPooled(st))
	})
}

// mayMisjudge reports whether a write may be matched with the wrong read, and so be refused or miscounted.
func (w *world) mayMisjudge(st *step) bool {
	return w.isUnseenPool(st) || w.savesAfterMove(st) || w.writesLate(st) || w.stepsFromEarlierRead(st) || w.lostItsRead(st)
}

// looksLikeRivalsTake: on the same connections, a give-back is ambiguous if it is a take from what another has just read. It looks like a hidden pool's.
func (w *world) looksLikeRivalsTake(st *step) bool {
	return w.style == kept && !w.declareDedicated && !w.alone && st.by >= 0 && w.sent(func(other *step) bool {
		return other.conn != st.conn && other.readBefore(st) && other.reply.value > st.value
	})
}

// looksLikeEarlierTake: on a kept connection with no ping, reset, transaction or pause between requests, a give-back that is
// a take from an earlier read is a conflict. It looks like one request that reads twice, and saves the first.
func (w *world) looksLikeEarlierTake(st *step) bool {
	return (w.style == kept || w.style == hiddenPool) && !w.hasStep && st.value >= st.base && w.sent(func(earlier *step) bool {
		return earlier.conn == st.conn && earlier.readBefore(st) && !earlier.inTransaction && earlier.reply.value > st.value
	})
}

func (st *step) readBefore(write *step) bool {
	return st.verb.isRead() && st.row == write.row && st.ranAt.Before(write.doneAt)
}

// looksLikeStalePurchase: a blind write in a purchase's own SQL is ambiguous if it takes from a value that
// was read, and that the row no longer holds. It may be a purchase whose read was on another connection or proxy.
func (w *world) looksLikeStalePurchase(st *step) bool {
	return st.request.job == overwrite && w.sent(func(other *step) bool {
		return other.readBefore(st) && other.reply.value > st.value || other.row == st.row && max(other.met, other.left) > st.value
	})
}

// stepsFromEarlierRead: with step, on a kept connection with nothing between requests, a give-back that is one step from an earlier read counts as that take.
func (w *world) stepsFromEarlierRead(st *step) bool {
	return w.hasStep && st.by >= 0 && (w.style == kept || w.style == hiddenPool) && w.sent(func(earlier *step) bool {
		return earlier.conn == st.conn && earlier.readBefore(st) && earlier.reply.value == st.value+1
	})
}

// ordersAfterView: an order also claims the rows that earlier requests on its kept connection have only shown.
func (w *world) ordersAfterView(st *step) bool {
	return (st.verb == insertOrder || st.verb == commit || st.verb.isRead()) && w.sent(func(order *step) bool {
		return order.verb == insertOrder && !order.sentAt.After(st.sentAt) && w.sent(func(shown *step) bool {
			return shown.verb.isRead() && shown.conn == order.conn && shown.request != order.request && shown.doneAt.Before(order.sentAt) &&
				!slices.Contains(order.request.rows, shown.row) && w.style != fresh
		})
	})
}

// mayLoseClaim: proxies do not see each other's claims, and an order that could be in a cycle waits for the lease only for hold.
// A claim ends after locks.wait. And a pool's order claims nothing if the pool reads several rows, or the read is older than two holds.
func (w *world) mayLoseClaim(order *step) bool {
	return slices.ContainsFunc(w.visits, func(v *visit) bool {
		inFlight := v == order.request || v.overlaps(order.request)
		return inFlight && (w.proxies > 1 && (v.inTransaction || len(v.rows) > 1) || w.takesLate(v) || w.style.isPool() && w.ordersLate(v)) ||
			w.style.isPool() && v.savesRow // which may take again
	}) || w.style.isPool() && (len(w.usedRows()) > 1 || w.proxies > 1)
}

func (w *world) takesLate(v *visit) bool {
	return w.sent(func(order *step) bool {
		return order.request == v && order.verb == insertOrder && order.reply.err == "" && v.ended.Sub(order.sentAt) > lockWait
	})
}

func (w *world) ordersLate(v *visit) bool {
	return w.sent(func(order *step) bool {
		return order.request == v && order.verb == insertOrder && w.sent(func(read *step) bool {
			return read.request == v && read.verb.isRead() && order.sentAt.Sub(read.doneAt) > 2*hold
		})
	})
}

// mayDeadlock: the FOR UPDATE that lock mode adds to a basket's later read takes that row's lock before the earlier row's.
func (w *world) mayDeadlock() bool {
	return w.mode == rules.Lock && slices.ContainsFunc(w.visits, func(v *visit) bool { return v.inTransaction && len(v.rows) > 1 }) &&
		w.sent(func(st *step) bool { return st.verb == lockingRead })
}
