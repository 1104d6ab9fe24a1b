package proxy

import (
	"hash/maphash"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/engine"
	"stockgate/internal/serving/wire"
	"stockgate/rules"
	"stockgate/rules/rewrite"
)

// attempts bounds how often a read runs while the rows that it returns keep changing.
const attempts = 3

var seed = maphash.MakeSeed()

// reading is one execution of a SELECT of protected values.
type reading struct {
	st     *statement
	txn    *transaction
	rules  *ruleSet
	shared *sharedReads
	client *wire.Conn
	turns  *engine.Read
	// restarts is set if the read is the first statement of its transaction, so that a new one can take its place.
	restarts bool
}

// read runs a SELECT of protected values, and remembers what the app sees.
func (c *conn) read(st *statement) (reply, error) {
	mayWait, failed, err := c.rules.scans.mayWait(st)
	if err != nil || failed.Err != nil {
		return failed, err
	}
	plan := st.plan.Read
	snapshots := c.txn.Open() && c.txn.Repeatable(c.backend.Settings.Repeatable)
	restarts := snapshots && c.txn.Empty() && !plan.OwnLock && !plan.Has(rules.AllRows)
	turns := c.engine.Read(engine.Query{Shape: st.plan.Shape, OwnLock: plan.OwnLock, ByKey: plan.ByKey, MayWait: mayWait && c.watcher == nil,
		MayRepeat: plan.Repeatable && (!snapshots || restarts)})
	r := &reading{st: st, txn: &c.txn, rules: c.rules.ruleSet, shared: &c.server.reads, client: c.Client, turns: turns, restarts: restarts}
	return r.run(mayWait)
}

func (r *reading) run(mayWait bool) (reply, error) {
	plan := r.st.plan.Read
	if keys := plan.Groups(r.st.call); mayWait && keys != nil {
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
	return r.release(got)
}

// takeTurns runs the read until its result is one that it had its turns for. The rows
// are remembered, so that the next such read can queue first and run once.
func (r *reading) takeTurns() (got *capture, failed reply, err error) {
	plan := r.st.plan.Read
	rows, pinned := plan.Pinned(r.st.call)
	if !pinned {
		rows, _ = r.rules.readCache.Get(identity(r.st))
	}
	for attempt := 1; ; attempt++ {
		again, cause := r.turns.Queue(rows)
		if cause != nil {
			failed, err = interrupted(cause)
			return nil, failed, err
		}
		form, failed, err := r.chooseForm(rows, got)
		if err != nil || failed.Err != nil {
			return nil, failed, err
		}
		if !again && got.satisfies(form) {
			return got, reply{}, nil
		}
		if err := r.dropSnapshot(got); err != nil {
			return nil, reply{}, err
		}
		got, err = r.attempt(form, plan.Repeatable && attempt < attempts)
		if err != nil || !got.held || got.end.Err != nil {
			return got, reply{}, err
		}
		if !pinned && !slices.EqualFunc(rows, got.seen, sameRow) {
			r.rules.readCache.Add(identity(r.st), rowsOnly(got.seen))
		}
		rows = got.seen
	}
}

// dropSnapshot restarts the transaction, if it can, when an earlier run has fixed a snapshot from before the turn.
func (r *reading) dropSnapshot(earlier *capture) (err error) {
	if earlier != nil && r.restarts {
		_, err = r.txn.control("ROLLBACK AND CHAIN NO RELEASE")
	}
	return err
}

func sameRow(a, b rules.RowRead) bool { return a.Row == b.Row }

func rowsOnly(reads []rules.RowRead) []rules.RowRead {
	rows := make([]rules.RowRead, len(reads))
	for i, read := range reads {
		rows[i] = rules.RowRead{Rule: read.Rule, Row: read.Row, Total: read.Total}
	}
	return rows
}

// identity is equal for two reads with the same text and values.
func identity(st *statement) uint64 {
	var h maphash.Hash
	h.SetSeed(seed)
	_, _ = h.WriteString(st.backend.Settings.Schema) // a Hash never fails
	_, _ = h.Write(st.text)
	for _, arg := range st.call.Args {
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
		got.end, err = readBlindly(r.st, r.txn.engine)
		got.held, got.seen = false, nil
		return got, err
	}
	return r.attempt(rewrite.Form{}, false)
}

// readBlindly relays a read whose rows cannot be learned.
func readBlindly(st *statement, session *engine.Session) (reply, error) {
	st.ownCursor = false
	end, err := st.forward()
	if err == nil && end.Err == nil {
		session.Doubt(st.plan.Read.Unlearnt())
	}
	return end, err
}

// capture runs the read once, in a form. With hold, the client gets none of a small result yet.
func (r *reading) capture(form rewrite.Form, hold bool) (k *capture, err error) {
	st, plan := r.st, r.st.plan.Read
	st.ownCursor = st.prepared != nil && st.execute.Flags&wire.CursorFlag != 0 && !plan.Into
	query, changed := plan.SQL(st.call, form)
	k = &capture{plan: plan, dialect: &st.backend.Settings.Dialect, client: r.client, turns: r.turns, engine: r.txn.engine,
		form: form, changed: changed, forCursor: st.ownCursor, held: hold || st.ownCursor}
	k.rows.Binary = st.prepared != nil
	r.turns.Sending()
	k.end, err = r.shared.fetch(st, r.rules.cfg.Locks.Hold, k.take, func(take taker) (reply, error) {
		command, failed, err := st.start(query, changed)
		if err != nil || failed.Err != nil {
			return failed, err
		}
		st.backend.Ran(st.verb)
		st.txn.NoteRead(form.ForUpdate)
		return st.backend.Consume(command, take)
	})
	if err != nil {
		return nil, err
	}
	if k.held {
		k.end = k.end.Clone() // the proxy may ask the server something before it is released
	}
	if plan.Into && k.end.Err == nil && k.end.Affected > 0 {
		err = k.takeVariables(st.backend)
	}
	k.held = k.held && hold && !k.listing && !k.overflow
	return k, err
}

// release gives the client whatever it has not had, but for the final packet.
func (r *reading) release(k *capture) (reply, error) {
	if k.overflow {
		return readBlindly(r.st, k.engine)
	}
	if k.decoder != nil {
		k.engine.Doubt(k.decoder.Unlearnt)
	}
	switch {
	case !r.st.ownCursor:
		k.flush()
	case k.end.Err == nil:
		r.st.prepared.cursor, k.body = &cursor{rows: k.body}, nil
		k.flush()
		k.end.SetStatus(k.end.Packet, k.end.Status|mysql.SERVER_STATUS_CURSOR_EXISTS)
	}
	return k.end, nil
}
