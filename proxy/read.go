package proxy

import (
	"hash/maphash"
	"slices"

	"stockgate/internal/engine"
	"stockgate/rules"
	"stockgate/rules/rewrite"
)

// attempts bounds how often a read runs while the rows that it returns keep changing.
const attempts = 3

var seed = maphash.MakeSeed()

// reading is one execution of a SELECT of protected values.
type reading struct {
	*statement
	turns *engine.Read
	// restarts is set if the read is the first statement of its transaction, so that a new one can take its place.
	restarts bool
}

// read runs a SELECT of protected values, and remembers what the app sees.
func (st *statement) read() (reply, error) {
	plan, settings := st.plan.Read, &st.backend.Settings
	mayWait := !plan.Impatient && st.txn.MayWrite(settings.ReadOnly) && !st.txn.LockedTables()
	if mayWait && plan.Has(rules.AllRows) && st.txn.HasSnapshot() {
		writes, failed, err := st.mayWrite()
		if err != nil || failed.Err != nil {
			return failed, err
		}
		mayWait = writes
	}
	snapshots := st.txn.Open() && st.txn.Repeatable(settings.Repeatable)
	r := &reading{statement: st, restarts: snapshots && st.txn.Empty() && !plan.OwnLock && !plan.Has(rules.AllRows)}
	r.turns = st.engine.Read(engine.Query{Shape: st.plan.Shape, OwnLock: plan.OwnLock, MayWait: mayWait,
		MayRepeat: plan.Repeatable && (!snapshots || r.restarts)})
	if keys := plan.Groups(st.call); mayWait && keys != nil {
		if _, cause := r.turns.Queue(keys); cause != nil {
			return interrupted(cause)
		}
	}
	var got *capture
	var failed reply
	var err error
	if mayWait && (plan.Has(rules.AllRows) || plan.Has(rules.ScarceRows)) {
		got, failed, err = r.takeTurns()
	} else {
		got, err = r.attempt(rewrite.Form{}, false)
	}
	if err != nil || failed.Err != nil {
		return failed, err
	}
	if got.form.ForUpdate && got.end.Err == nil {
		r.turns.AddedRowLocks()
	}
	if got.end.Err != nil || got.listing {
		r.turns.End(nil)
	} else {
		r.turns.End(got.seen)
	}
	return got.release()
}

// takeTurns runs the read until its result is one that it had its turns for. The rows
// are remembered, so that the next such read can queue first and run once.
func (r *reading) takeTurns() (got *capture, failed reply, err error) {
	plan := r.plan.Read
	rows, pinned := plan.Pinned(r.call)
	if !pinned {
		rows, _ = r.rules.readCache.Get(r.identity())
	}
	for attempt := 1; ; attempt++ {
		again, cause := r.turns.Queue(rows)
		if cause != nil {
			failed, err = interrupted(cause)
			return nil, failed, err
		}
		form, failed, err := r.chooseForm(rows, got)
		if err != nil || failed.Err != nil || got != nil && !again && (!form.ForUpdate || got.form.ForUpdate) {
			return got, failed, err
		}
		if got != nil && r.restarts { // the first run has fixed a snapshot from before the turn
			if _, err := r.control("ROLLBACK AND CHAIN NO RELEASE"); err != nil {
				return nil, reply{}, err
			}
		}
		if got, err = r.attempt(form, plan.Repeatable && attempt < attempts); err != nil || !got.held || got.end.Err != nil {
			return got, reply{}, err
		}
		if !pinned && !slices.EqualFunc(rows, got.seen, func(a, b rules.RowRead) bool { return a.Row == b.Row }) {
			r.rules.readCache.Add(r.identity(), rowsOnly(got.seen))
		}
		rows = got.seen
	}
}

func rowsOnly(reads []rules.RowRead) []rules.RowRead {
	rows := make([]rules.RowRead, len(reads))
	for i, read := range reads {
		rows[i] = rules.RowRead{Rule: read.Rule, Row: read.Row, Total: read.Total}
	}
	return rows
}

// identity is equal for two reads with the same text and values.
func (r *reading) identity() uint64 {
	var h maphash.Hash
	h.SetSeed(seed)
	_, _ = h.WriteString(r.backend.Settings.Schema) // a Hash never fails
	_, _ = h.Write(r.text)
	for _, arg := range r.call.Args {
		maphash.WriteComparable(&h, len(arg.Text))
		_, _ = h.Write(arg.Text)
	}
	return h.Sum64()
}

// attempt runs the read once. If the server rejects what the proxy added, it runs with less.
func (r *reading) attempt(form rewrite.Form, hold bool) (*capture, error) {
	got, err := r.capture(form, hold)
	if err != nil || !got.changed || got.sent || !got.end.Rejected() {
		return got, err
	}
	if !form.ForUpdate {
		got.end, err = r.readBlindly()
		got.held, got.seen = false, nil
		return got, err
	}
	return r.attempt(rewrite.Form{}, false)
}

// readBlindly relays a read whose rows cannot be learned.
func (st *statement) readBlindly() (reply, error) {
	st.ownCursor = false
	end, err := st.forward()
	if err == nil && end.Err == nil {
		st.engine.Doubt(st.plan.Read.Unlearnt())
	}
	return end, err
}
