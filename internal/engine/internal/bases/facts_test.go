package bases_test

import (
	"testing"
	"testing/synctest"
	"time"

	"stockgate/internal/common/number"
	"stockgate/internal/engine/internal/bases"
	"stockgate/internal/engine/internal/evidence"
	"stockgate/internal/engine/internal/request"
	"stockgate/rules"
)

const (
	hold, remember = time.Second, time.Minute
	// A pool's read is fresh for 2 × hold.
	fresh, old, forgotten = 2 * hold, 2*hold + 1, remember + 1
)

// fact is one thing that is known of a write. With none, it comes on a dedicated connection that has read nothing, in auto mode.
type fact func(*bases.Write)

type facts []fact

// given runs check on a write of a value, on a clock that stands still.
func given(t *testing.T, name string, value int64, facts facts, check func(*testing.T, *bases.Write)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			rule := &rules.Rule{Column: "qty", Mode: rules.Auto, Hold: hold, Remember: remember}
			client := evidence.New(nil).Client("app", "qty", true)
			w := &bases.Write{
				Change: &rules.Change{Rule: rule, Row: rules.Row{Counter: "qty", Key: rules.NewKey("7")}, Absolute: true, Bare: true, Value: number.Int(value)},
				View:   &evidence.View{Witness: evidence.Witness{Client: client, Conn: &evidence.Conn{}}},
			}
			for _, fact := range facts {
				fact(w)
			}
			check(t, w)
		})
	})
}

func ago(age time.Duration) time.Time { return time.Now().Add(-age) }

// read is the connection's own latest read. Any before it were in the same request.
func read(value int64, age time.Duration) fact {
	return func(w *bases.Write) {
		if w.Own.Unused() {
			w.Own.Earlier = append(w.Own.Earlier, w.Own.Value)
		}
		w.Own.Last, w.Own.Value, w.Own.At, w.Own.ReadAt, w.Own.InRequest = request.PlainRead, number.Int(value), ago(age), ago(age), true
	}
}

// otherRead is an unused read on another open connection of the client.
func otherRead(value int64, age time.Duration) fact {
	return func(w *bases.Write) {
		w.Reads = append(w.Reads, evidence.Read{Client: w.Client, Conn: &evidence.Conn{}, Value: number.Int(value), Count: 1, At: ago(age)})
		w.ReadAt = ago(age)
	}
}

func hiddenRead(age time.Duration) fact {
	return func(w *bases.Write) { w.Own.HiddenAt, w.Own.SummedAt, w.HiddenAt = ago(age), ago(age), ago(age) }
}

// holds is what a probe finds in the row.
func holds(value int64) fact {
	return func(w *bases.Write) { w.Current, w.Probed = number.Int(value), true }
}

func step(w *bases.Write)          { w.Rule.Step = number.Int(-1) }
func observed(w *bases.Write)      { w.Rule.Mode = rules.Observe }
func pool(w *bases.Write)          { w.Style = evidence.Pooled }
func plainDriver(w *bases.Write)   { w.Style = evidence.Trusted }
func bulk(w *bases.Write)          { w.Bulk = true }
func unknownRows(w *bases.Write)   { w.Row.Key = "" }
func unfamiliar(w *bases.Write)    { w.Unfamiliar = true }
func justMoved(w *bases.Write)     { w.ChangedAt = time.Now() }
func forUpdate(w *bases.Write)     { w.Own.Last = request.LockingRead }
func inTransaction(w *bases.Write) { w.Own.InTransaction = true }
func sinceClosed(w *bases.Write)   { w.Reads[len(w.Reads)-1].Conn.Closed.Store(true) }

// base is the part of a rules.Base that every case has.
type base struct {
	certainty rules.Certainty
	value     number.Number
}

var restock, ambiguous, conflict = base{}, base{certainty: rules.InDoubt}, base{certainty: rules.Disagreeing}

func known(value int64) base   { return base{rules.Known, number.Int(value)} }
func assumed(value int64) base { return base{rules.Assumed, number.Int(value)} }

type baseCases map[string]struct {
	facts  facts
	writes int64
	want   base
}

// run finds each base as a session does, with nothing in the lock store.
func (cases baseCases) run(t *testing.T) {
	for name, test := range cases {
		given(t, name, test.writes, test.facts, func(t *testing.T, w *bases.Write) {
			answer := bases.Find(w)
			if u := answer.Unmatched; u != nil && u.With(evidence.Stored{}) != nil {
				answer.Base = u.Judge(w.Change)
			}
			if got := (base{answer.Certainty, answer.Value}); got != test.want {
				t.Errorf("got certainty %d of %v, want %d of %v", got.certainty, got.value, test.want.certainty, test.want.value)
			}
		})
	}
}
