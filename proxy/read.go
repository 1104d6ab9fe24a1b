package proxy

import (
	"hash/maphash"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/common/collect"
	"stockgate/internal/engine"
	"stockgate/internal/serving/wire"
	"stockgate/proxy/internal/backend"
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
func (c *conn) read(st *statement) error {
	mayWait, err := c.rules.scans.mayWait(st)
	if err != nil {
		return err
	}
	plan := st.plan.Read
	snapshots := c.txn.Open() && c.txn.Repeatable(c.backend.Repeatable)
	restarts := snapshots && c.txn.Empty() && !plan.OwnLock && !plan.Has(rules.AllRows)
	turns := c.engine.Read(engine.Query{Shape: st.plan.Shape, OwnLock: plan.OwnLock, ByKey: plan.ByKey, MayWait: mayWait && c.watcher == nil,
		MayRepeat: plan.Repeatable && (!snapshots || restarts)})
	r := &reading{st: st, txn: &c.txn, rules: c.rules.ruleSet, shared: &c.server.reads, client: c.Client, turns: turns, restarts: restarts}
	return r.run(mayWait)
}

func (r *reading) run(mayWait bool) error {
	plan := r.st.plan.Read
	if keys := plan.Groups(r.st.call); mayWait && keys != nil {
		if _, cause := r.turns.Queue(keys); cause != nil {
			return cause
		}
	}
	if !mayWait || !plan.Has(rules.AllRows) && !plan.Has(rules.ScarceRows) {
		return r.release(r.attempt(rewrite.Form{}, false))
	}
	return r.takeTurns()
}

// takeTurns runs the read until its result is one that it had its turns for. The rows
// are remembered, so that the next such read can queue first and run once.
func (r *reading) takeTurns() error {
	plan := r.st.plan.Read
	rows, pinned := plan.Pinned(r.st.call)
	if !pinned {
		rows, _ = r.rules.readCache.Get(identity(r.st))
	}
	var got *capture
	for attempt := 1; ; attempt++ {
		again, cause := r.turns.Queue(rows)
		if cause != nil {
			return cause
		}
		form, err := r.chooseForm(rows, got)
		if err != nil {
			return err
		}
		if !again && got.satisfies(form) {
			return r.release(got)
		}
		if err := r.dropSnapshot(got); err != nil {
			return err
		}
		got = r.attempt(form, plan.Repeatable && attempt < attempts)
		if got.err != nil || !got.held {
			return r.release(got)
		}
		if !pinned && !slices.EqualFunc(rows, got.seen, sameRow) {
			r.rules.readCache.Put(identity(r.st), collect.Map(got.seen, rowOnly))
		}
		rows = got.seen
	}
}

// dropSnapshot restarts the transaction, if it can, when an earlier run has fixed a snapshot from before the turn.
func (r *reading) dropSnapshot(earlier *capture) error {
	if earlier == nil || !r.restarts {
		return nil
	}
	return backend.Fatal(r.txn.control("ROLLBACK AND CHAIN NO RELEASE"))
}

func sameRow(a, b rules.RowRead) bool { return a.Row == b.Row }

func rowOnly(read rules.RowRead) rules.RowRead {
	return rules.RowRead{Rule: read.Rule, Row: read.Row, Total: read.Total}
}

// identity is equal for two reads with the same text and values.
func identity(st *statement) uint64 {
	var h maphash.Hash
	h.SetSeed(seed)
	_, _ = h.WriteString(st.backend.Schema) // a Hash never fails
	_, _ = h.Write(st.Text)
	for _, arg := range st.call.Args {
		maphash.WriteComparable(&h, len(arg.Text))
		_, _ = h.Write(arg.Text)
	}
	return h.Sum64()
}

// attempt runs the read once. If the server rejects what the proxy added, it runs with less.
func (r *reading) attempt(form rewrite.Form, hold bool) *capture {
	got := r.capture(form, hold)
	switch {
	case !got.changed || got.sent || !backend.Rejected(got.err):
	case form.ForUpdate:
		return r.attempt(rewrite.Form{}, false)
	default:
		got.err, got.held, got.seen = readBlindly(r.st, r.txn.engine), false, nil
	}
	return got
}

// readBlindly relays a read whose rows cannot be learned.
func readBlindly(st *statement, session *engine.Session) error {
	st.ownCursor = false
	err := st.forward()
	if err == nil {
		session.Doubt(st.plan.Read.Unlearnt())
	}
	return err
}

// capture runs the read once, in a form. With hold, the client gets none of a small result yet.
func (r *reading) capture(form rewrite.Form, hold bool) *capture {
	st, plan := r.st, r.st.plan.Read.For(r.st.call)
	st.ownCursor = st.prepared != nil && st.execute.Flags&wire.CursorFlag != 0 && !plan.Into
	query := plan.SQL(st.call, form)
	k := &capture{plan: plan, dialect: &st.backend.Dialect, client: r.client, turns: r.turns, engine: r.txn.engine,
		form: form, changed: query.Text != nil, forCursor: st.ownCursor, held: hold || st.ownCursor}
	k.rows.Binary = st.prepared != nil
	r.turns.Sending()
	k.err = r.shared.fetch(st, r.rules.cfg.Locks.Hold, k.take, func(take taker) (err error) {
		if !st.backend.SettingsKnown {
			st.backend.ConfirmSettingsAhead(st.txn.Status)
		}
		if err = st.start(query); err == nil {
			st.backend.Ran(st.Verb)
			st.txn.NoteRead(form.ForUpdate)
			st.end, err = st.backend.Consume(func(part wire.Part, packet []byte) error {
				err := take(part, packet)
				if part == wire.PartRow && k.isRelay() {
					st.backend.RelayRows()
				}
				return err
			})
		}
		return err
	})
	if k.held {
		st.end = st.end.Clone() // the proxy may ask the server something before it is released
	}
	if plan.Into && k.err == nil && st.end.Affected > 0 {
		k.err = k.takeVariables(st)
	}
	k.held = k.held && hold && !k.listing && !k.overflow
	return k
}

// release settles the read's turns, and gives the client whatever it has not had, but for the final packet.
func (r *reading) release(k *capture) error {
	if backend.Fatal(k.err) != nil {
		return k.err
	}
	if k.form.ForUpdate && k.err == nil {
		r.turns.AddedRowLocks()
	}
	if k.err != nil || k.listing {
		r.turns.End(nil)
	} else {
		r.turns.End(k.seen)
	}
	if k.overflow {
		return readBlindly(r.st, k.engine)
	}
	if k.decoder != nil {
		k.engine.Doubt(k.decoder.Unlearnt)
	}
	switch st := r.st; {
	case !st.ownCursor:
		k.flush()
	case k.err == nil:
		st.prepared.cursor, k.body = &cursor{rows: k.body}, nil
		k.flush()
		st.end.SetStatus(st.end.Packet, st.end.Status|mysql.SERVER_STATUS_CURSOR_EXISTS)
	}
	return k.err
}
