package redisproxy

import "sync/atomic"

const (
	// blindTakesToTrust is how many takes must come with no read on their own connection, while
	// the account does read the key, before those reads count as page views.
	blindTakesToTrust = 8
	keptHabits        = 50_000
)

type habitKey struct{ account, host, driver, counter string }

// habit is how a client's relative takes under one rule come about.
type habit struct {
	readsFirst atomic.Bool
	takes      atomic.Int64
}

// reliesOnResult is for a relative change whose reply shows the new value, as DECR's does. An app that
// takes without having read can only be checking that reply, and so may cross a bound, and put the unit back.
// Alone is false in a pipeline or a transaction, for which drivers keep connections that never read.
func (c *conn) reliesOnResult(w *writing, target int, alone bool) bool {
	change := &w.targets[target].Change
	if change.Absolute || change.Rule.RefuseZeroRows || change.Rule.Takes(change.Delta) <= 0 {
		return false
	}
	key := habitKey{c.id.Account, c.id.Host, c.id.Driver, change.Row.Counter}
	h, found := c.server.habits.Get(key)
	if !found {
		h = &habit{}
		c.server.habits.Add(key, h)
	}
	connectionHasRead, accountHasRead := w.decisions.HasRead(target)
	if connectionHasRead {
		h.readsFirst.Store(true)
	}
	trusted := h.takes.Add(1) > blindTakesToTrust && alone
	return !h.readsFirst.Load() && (!accountHasRead || trusted)
}
