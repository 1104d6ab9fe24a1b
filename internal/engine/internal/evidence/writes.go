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
	from, gauge := c.Verdict.Base, lockmgr.Gauge{Life: lifeOf(c.Rule)}
	take := c.Verdict.Delta.Sign() == c.Rule.TakeSign()
	if take && purchase != "" {
		w.account.notePurchase(purchase)
	}
	r, mu := w.lock(c.Target())
	r.changedAt, r.usedBy = time.Now(), w.Conn
	if !take {
		r.refilledAt, r.refilledBy, r.takenFrom, r.told = r.changedAt, w.Conn, Read{}, 0
	}
	if !take || from.IsNull() {
		mu.Unlock()
		return
	}
	if time.Since(r.takenFrom.At) > 2*gauge.Life {
		r.takenFrom = Read{Value: from, At: r.changedAt}
	}
	locks := w.evidence.locks
	wait := c.Rule.TakesTurns() && (purchase == "" || !locks().Alone()) // another proxy may look at once
	tell := c.Rule.TakesTurns() && r.told != gauge.Period() && (wait || len(r.reads) > 0)
	if tell {
		r.told = gauge.Period()
	}
	mu.Unlock()
	if tell {
		locks().Give(from, wait, takenFrom(c.Target()))
	}
}

// Stored is what other proxies, and this one's predecessor, have left in the store about a row.
type Stored struct {
	// Elsewhere is set if the account reads through another proxy too.
	Elsewhere bool
	// TakenFrom is NULL unless the row has lately been taken from. Selling is set if that may be going on through other proxies.
	TakenFrom number.Number
	Selling   bool
}

// Stored asks the store.
func (c *Client) Stored(of rules.RowRead) (stored Stored) {
	if e := c.evidence; of.Rule.TakesTurns() {
		values := e.locks().Gauges(append([]lockmgr.Gauge{takenFrom(of)}, c.account.readers...)...)
		stored.TakenFrom, stored.Selling = values[0], !values[0].IsNull() && !e.locks().Alone()
		stored.Elsewhere = slices.ContainsFunc(values[1:], func(proxy number.Number) bool { return cmp.Or(proxy, e.self) != e.self })
	}
	return stored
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
