package engine

import (
	"time"

	"stockgate/rules"
)

// blindTakesToTrust is how many takes in a row must come with no read on their own connection, while
// the account does read the row, before those reads count as page views.
const blindTakesToTrust = 8

// habit is how a client's relative takes of one value come about.
type habit struct {
	readsFirst bool
	blindTakes int
}

// ReliesOnResult is for a relative change whose reply shows the new value, as DECR's does. An app that
// takes without having read can only be checking that reply, and so may cross a bound, and put the unit back.
// It is called before Decide. Alone is false in a pipeline or a transaction, for which drivers keep connections that never read.
func (w *Write) ReliesOnResult(change *rules.Change, alone bool) bool {
	s, rule := w.session, change.Rule
	if rule.RefuseZeroRows || rule.Takes(change.Delta) <= 0 {
		return false
	}
	accountHasRead := s.engine.evidence.HasRead(s.id.Account, change.Row, time.Now())
	s.engine.mu.Lock()
	defer s.engine.unlock()
	h := s.client.habits[change.Row.Counter]
	h.readsFirst, h.blindTakes = h.readsFirst || s.request.visits[rowID{Row: change.Row}] != nil, h.blindTakes+1
	s.client.habits[change.Row.Counter] = h
	return !h.readsFirst && (!accountHasRead || alone && h.blindTakes > blindTakesToTrust)
}
