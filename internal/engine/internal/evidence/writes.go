package evidence

import (
	"cmp"
	"slices"
	"time"

	"stockgate/internal/common/number"
	"stockgate/lockmgr"
	"stockgate/rules"
)

// takenFrom is the value that purchases through any proxy have lately moved a row furthest from.
func takenFrom(of rules.RowRead) lockmgr.Gauge {
	return lockmgr.Gauge{Subject: "row\x00" + of.Row.String(), Least: of.Rule.TakeSign() > 0, Life: lifeOf(of.Rule)}
}

// Moved is called with a change that moves its row, before that is sent and again once it has committed.
// Purchase is its shape, if a read of the app's has led to it.
func (w Witness) Moved(c *rules.Change, purchase string) {
	e, from := w.evidence, c.Verdict.Base
	take := c.Verdict.Delta.Sign() == c.Rule.TakeSign()
	if take && purchase != "" {
		w.account.notePurchase(purchase)
	}
	tell := take && !from.IsNull() && c.Rule.TakesTurns()
	wait := tell && (purchase == "" || !e.locks().Alone()) // another proxy may look at once
	period := lockmgr.Gauge{Life: lifeOf(c.Rule)}.Period()
	w.edit(c.Target(), func(r *row) {
		r.changedAt, r.usedBy = time.Now(), w.Conn
		if !take {
			r.refilledAt, r.refilledBy, r.told = r.changedAt, w.Conn, 0
		}
		if tell = tell && r.told != period && (wait || len(r.reads) > 0); tell {
			r.told = period
		}
	})
	if tell {
		e.locks().Give(from, wait, takenFrom(c.Target()))
	}
}

// Clues is what an account may have read of a row, and not used up.
type Clues struct {
	// Reads is in order of age, and has no Client.
	Reads []Read
	// ChangedAt is when the row last changed, as far as is known.
	ChangedAt time.Time
}

// Clues returns what this proxy has seen. Deleting is set if the row is about to be deleted, perhaps to be inserted again.
func (c *Client) Clues(of rules.RowRead, deleting bool) (clues Clues) {
	c.edit(of, func(r *row) {
		clues.ChangedAt = r.changedAt
		clues.Reads = slices.DeleteFunc(slices.Clone(r.reads), func(read Read) bool {
			return read.Client.account != c.account || read.Count == 0 || time.Since(read.At) > Horizon
		})
		if deleting {
			r.changedAt = time.Now()
		}
	})
	return clues
}

// AllClues adds what other proxies, and this one's predecessor, have left in the store.
func (c *Client) AllClues(of rules.RowRead) Clues {
	e, clues := c.evidence, c.Clues(of, false)
	if !of.Rule.TakesTurns() {
		return clues
	}
	stored := e.locks().Gauges(append([]lockmgr.Gauge{takenFrom(of)}, c.account.readers...)...)
	if stored[0].IsNull() {
		return clues
	}
	if slices.ContainsFunc(stored[1:], func(proxy number.Number) bool { return cmp.Or(proxy, e.self) != e.self }) {
		clues.Reads = append(clues.Reads, Read{Value: stored[0], At: time.Now()})
	}
	if !e.locks().Alone() {
		clues.ChangedAt = time.Now()
	}
	return clues
}

// Leave puts the latest unused reads into the store, for the proxy that takes this one's place.
func (e *Evidence) Leave() {
	e.rows.Each(func(r *row) {
		for _, read := range r.reads {
			if read.Count > 0 && time.Since(read.At) < lifeOf(r.Rule) && r.Rule.TakesTurns() {
				e.locks().Give(read.Value, false, takenFrom(r.RowRead))
			}
		}
	})
}
