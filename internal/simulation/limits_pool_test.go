package simulation

import (
	"slices"
	"time"

	"stockgate/internal/common/audit"
	"stockgate/rules"
)

// These are the limits that concern pools.

// isPooled reports whether a statement comes from a pool, outside a transaction.
func (w *world) isPooled(st *step) bool {
	return !st.inTransaction && (w.style == declaredPool || w.style.isPool() && st.request.account == app)
}

// hasUnusedRead reports whether a pool's write may come from a fitting read, for all that the wire shows.
// A read is used up once its request has committed a value from it, if the proxy could match the two.
func (w *world) hasUnusedRead(st *step, fits func(*step) bool) bool {
	return w.isPooled(st) && w.sent(func(other *step) bool {
		samePool := other.conn.proxy == st.conn.proxy && other.request.account == st.request.account
		used := func(c change) bool {
			return c.request == other.request && c.row == st.row && c.verb == set && c.by != 0 && c.doneAt.Before(st.sentAt) &&
				!w.writesLate(c.step) && !w.isUnseenPool(c.step) && !w.looksLikeStep(c.step)
		}
		isEarlier := func(later *step) bool {
			return later.request == other.request && other.readBefore(later) && later.verb.isRead() && later != other
		}
		parted := (other.request.pings || other.request.think > hold) && w.sent(isEarlier)
		return samePool && other.readBefore(st) && fits(other) && (parted || !slices.ContainsFunc(w.server.history, used))
	})
}

// poolReadsDiffer: outside transactions, a pool's write is ambiguous if its reads differ within two holds. It may come from either.
// An older read gives way only to a fresh one from which the write is a take. With step, a purchase names its read.
func (w *world) poolReadsDiffer(st *step) bool {
	isFresh := func(r *step) bool { return st.sentAt.Sub(r.doneAt) <= 2*hold }
	isTake := st.by < 0 || st.row.isSeat
	if isTake && w.hasStep && !st.row.isSeat {
		return false
	}
	supersedes := isTake && w.sent(func(own *step) bool { return own.request == st.request && own.readBefore(st) && isFresh(own) })
	return w.hasUnusedRead(st, func(other *step) bool {
		// Of two reads of one value, either may be the one that is left.
		twin := func(r *step) bool { return r.readBefore(st) && r.reply.value == other.reply.value && isFresh(r) }
		return other.reply.value != st.base && (!supersedes || w.sent(twin))
	})
}

// looksLikeStep: with step, a pool's edit that is one step from an unused read counts as a purchase from that read.
func (w *world) looksLikeStep(st *step) bool {
	return w.hasStep && st.verb == set && st.by >= 0 && !st.row.isSeat && w.hasUnusedRead(st, func(other *step) bool { return other.reply.value == st.value+1 })
}

// suspicion is how long a hidden pool surely counts as one, once it has shown itself.
const suspicion = 5 * time.Second

// isUnseenPool: until it has given signs on two connections, a pool on a plain driver looks like dedicated connections.
func (w *world) isUnseenPool(st *step) bool {
	return w.style == hiddenPool && st.request.account == app && !st.inTransaction && !slices.ContainsFunc(w.records, func(r record) bool {
		covers := r.Time.Before(st.request.began) && within(suspicion, r.Time, st.request.ended)
		return covers && r.Kind == audit.Learnt && r.proxy == st.conn.proxy && r.Rule == w.ruleOf(st.row).Name()
	})
}

// followsUnseenPool is the same limit for those who come next. Such a pool's reads, turns and claims outlast its writes, which come on other connections.
func (w *world) followsUnseenPool(st *step) bool {
	return w.sent(func(earlier *step) bool {
		return !earlier.verb.isWrite() && earlier.row.id != 0 && w.isUnseenPool(earlier) && within(lockWait, earlier.doneAt, st.sentAt)
	})
}

// savesAfterMove: a pool's whole-row save after its relative take looks like a purchase from the same read.
func (w *world) savesAfterMove(st *step) bool {
	return (w.style.isPool() || w.isTakenForPool(st)) && st.verb == set && w.sent(func(save *step) bool {
		return save.request.savesRow && save.verb == set && save.row == st.row && !save.sentAt.After(st.doneAt)
	})
}

// writesLate: a pool's read that is older than two holds gives way to a fresh one, even if the write comes from it.
// A hidden pool's does not count for longer than the suspicion.
func (w *world) writesLate(st *step) bool {
	longest := 2 * hold
	if w.style == hiddenPool {
		longest = min(longest, suspicion)
	}
	return st.verb == set && w.isPooled(st) && w.sent(func(own *step) bool {
		return own.request == st.request && own.readBefore(st) && st.doneAt.Sub(own.ranAt) > longest
	})
}

// claimsFresherRow: a pool's order that comes over two holds after its read claims the row of a fresher one.
func (w *world) claimsFresherRow(st *step) bool {
	return st.verb == insertOrder && w.isPooled(st) && w.ordersLate(st.request) && w.sent(func(read *step) bool {
		return read.verb.isRead() && read.conn.proxy == st.conn.proxy && within(2*hold, read.doneAt, st.sentAt)
	})
}

// isTakenForPool: blind writes on two connections of the app's account make dedicated connections count as a pool.
func (w *world) isTakenForPool(st *step) bool {
	return !w.style.isPool() && slices.ContainsFunc(w.records, func(r record) bool { return r.Kind == audit.Learnt && r.Time.Before(st.doneAt) })
}

// followsPoolsView: without step, a pool's page view holds the next reader of an ample row too, once the value has changed.
func (w *world) followsPoolsView(st *step) bool {
	return w.mode == rules.Auto && st.verb.isRead() && (!w.hasStep || st.row.isSeat) && st.waited <= hold && w.hasUnusedRead(st, func(other *step) bool {
		// Of two reads of one value, either may be the one that is left.
		twin := func(r *step) bool {
			return r.verb.isRead() && r.reply.value == other.reply.value && within(hold, r.doneAt, st.sentAt)
		}
		return other.reply.value != st.reply.value && w.sent(twin)
	})
}

// looksLikeFeed: a pool's write in SQL that none of its purchases has had yet, on a connection that has not read the row, may be a feed's.
// If the row has moved, a take is ambiguous, and a write that is no take is matched with the latest read.
func (w *world) looksLikeFeed(st *step) bool {
	bought := func(other *step) bool {
		return other.by < 0 && other.conn.proxy == st.conn.proxy && other.request.account == st.request.account && other.sentAt.Before(st.doneAt) && other != st
	}
	alike := func(other *step) bool {
		return bought(other) && other.reply.err == "" && other.doneAt.Before(st.sentAt) && other.shape() == st.shape() && !w.isUnseenPool(other) && !w.savesAfterMove(other)
	}
	return st.verb == set && w.isPooled(st) && w.sent(bought) && !w.sent(alike)
}

// lostItsRead is what follows from those limits: a pool's write that is matched with the wrong read uses up another request's.
func (w *world) lostItsRead(st *step) bool {
	return w.isPooled(st) && w.sent(func(other *step) bool {
		overtook := other != st && other.verb == set && other.row == st.row && other.sentAt.After(st.request.began) && other.sentAt.Before(st.doneAt)
		return overtook && other.by >= 0 && (w.looksLikeStep(other) || w.writesLate(other) || w.looksLikeFeed(other))
	})
}

// followsUntakenOrder: a pool's order that is given up keeps its unit for locks.wait, since its take may come on any connection.
func (w *world) followsUntakenOrder(st *step) bool {
	// Each later take ends the oldest claim, so the one that is left may be the latest order's.
	isRecent := func(order *step) bool { return within(lockWait, order.sentAt, st.sentAt) }
	return slices.ContainsFunc(w.server.orders, isRecent) && slices.ContainsFunc(w.server.orders, func(order *step) bool {
		took := func(c change) bool { return c.request == order.request && c.left < c.met }
		return w.isPooled(order) && order.sentAt.Before(st.sentAt) && (w.isUnseenPool(order) || !slices.ContainsFunc(w.server.history, took))
	})
}
