package proxy

import (
	"hash/maphash"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/habits"
	"stockgate/rules"
)

// attempts bounds how often a read runs while the rows that it returns keep changing.
const attempts = 3

var seed = maphash.MakeSeed()

func shapeOf(st *statement) habits.Shape { return habits.Shape(maphash.String(seed, st.plan.Shape)) }

// identity is equal for two reads with the same text and values.
func (c *conn) identity(st *statement) uint64 {
	var h maphash.Hash
	h.SetSeed(seed)
	_, _ = h.WriteString(c.settings.schema) // a Hash never fails
	_, _ = h.Write(st.text)
	for _, arg := range st.call.Args {
		maphash.WriteComparable(&h, len(arg.Text))
		_, _ = h.Write(arg.Text)
	}
	return h.Sum64()
}

// read runs a SELECT of protected values, and remembers what the app sees.
//
// In lock mode it must hold a row's lock before it reads the row, and often
// only the result says which row that is. Then the result is held back, the
// locks are taken, and the statement runs again. The rows are remembered, so
// that the next such read queues first and runs once.
func (c *conn) read(st *statement) (ending, error) {
	r := st.plan.Read
	var e entry
	queues := c.mayQueue(r)
	if queues && r.Locks() && c.txn.snapshot {
		writes, failed, err := c.mayWrite(st)
		if err != nil || failed.err != nil {
			return failed, err
		}
		queues = writes
	}
	if queues {
		keys := r.OnceKeys(st.call)
		if cause := c.enter(st, &e, keys); cause != nil {
			return c.abandon(&e, cause)
		}
		for _, key := range keys {
			c.visit(key, shapeOf(st))
		}
		e = entry{}
	}
	if !queues || !r.Locks() {
		got, err := c.attempt(st, rules.Form{}, false)
		if err != nil {
			return ending{}, err
		}
		return c.conclude(st, got, &e)
	}
	rows, pinned := r.Pinned(st.call)
	if !pinned {
		rows, _ = c.book.rowsOf.Get(c.identity(st))
	}
	var got *capture
	for attempt := 1; ; attempt++ {
		opened, gaveWay := len(e.opened), e.gaveWay
		if cause := c.enter(st, &e, rows); cause != nil {
			return c.abandon(&e, cause)
		}
		form, scoutFirst, failed, err := c.chooseForm(st, rows, &e, got)
		if err != nil || failed.err != nil {
			return failed, err
		}
		if got != nil && len(e.opened) == opened && e.gaveWay == gaveWay && (!form.ForUpdate || got.form.ForUpdate) {
			break
		}
		if got, err = c.attempt(st, form, r.Repeatable && attempt < attempts); err != nil {
			return ending{}, err
		}
		if !got.held || got.end.err != nil {
			break
		}
		known := !slices.ContainsFunc(got.seen, func(seen rules.Sighting) bool { return !slices.Contains(e.tried, seen.Row) })
		if !pinned && (!known || len(got.seen) != len(rows)) {
			c.book.rowsOf.Add(c.identity(st), got.seen)
		}
		if rows = got.seen; known && !scoutFirst {
			break
		}
		c.dropUnseen(&e, rows)
	}
	return c.conclude(st, got, &e)
}

func (c *conn) mayQueue(r *rules.Read) bool {
	readOnly := c.status&mysql.SERVER_STATUS_IN_TRANS_READONLY != 0 || c.settings.readOnly && c.status&mysql.SERVER_STATUS_IN_TRANS == 0
	return !r.Impatient && !readOnly && !c.txn.frozen && !c.txn.aborted && !c.lockedTables
}

// abandon ends a read whose wait was cut short.
func (c *conn) abandon(e *entry, cause error) (ending, error) {
	c.dropUnseen(e, nil)
	return interrupted(cause)
}

// dropUnseen ends the sections that a read opened for rows that it turned out not to return.
func (c *conn) dropUnseen(e *entry, seen []rules.Sighting) {
	why := endedByMoving
	if len(seen) == 0 {
		why = endedSoldOut
	}
	for _, s := range e.opened {
		if !slices.ContainsFunc(seen, func(seen rules.Sighting) bool { return seen.Row == s.row }) {
			s.with(c, func() { s.endUnlessPinned(why) })
		}
	}
}

func (s *section) endUnlessPinned(why endReason) {
	if s.excuse = why; !s.pinned {
		s.end(why)
	}
}

// attempt runs the read once. If the server rejects what the proxy added, it runs with less.
func (c *conn) attempt(st *statement, form rules.Form, hold bool) (*capture, error) {
	got, err := c.capture(st, form, hold)
	if err != nil || !got.changed || got.sent || !got.end.rejected() {
		return got, err
	}
	if !form.ForUpdate {
		got.end, err = c.readBlindly(st)
		got.held, got.seen = false, nil
		return got, err
	}
	return c.attempt(st, rules.Form{}, false)
}

// rejected reports whether the server refused a statement before it ran.
func (e ending) rejected() bool {
	return e.failedWith(mysql.ER_PARSE_ERROR, mysql.ER_BAD_FIELD_ERROR, mysql.ER_WRONG_FIELD_WITH_GROUP, mysql.ER_MIX_OF_GROUP_FUNC_AND_FIELDS,
		mysql.ER_TABLEACCESS_DENIED_ERROR, mysql.ER_COLUMNACCESS_DENIED_ERROR, mysql.ER_CANT_EXECUTE_IN_READ_ONLY_TRANSACTION,
		mysql.ER_OPTION_PREVENTS_STATEMENT, mysql.ER_NOT_SUPPORTED_YET, mysql.ER_WRONG_USAGE, mysql.ER_TOO_MANY_FIELDS,
		mysql.ER_WRONG_NUMBER_OF_COLUMNS_IN_SELECT, mysql.ER_CANT_AGGREGATE_2COLLATIONS, mysql.ER_MAX_PREPARED_STMT_COUNT_REACHED)
}

// readBlindly relays a read whose rows cannot be learned.
func (c *conn) readBlindly(st *statement) (ending, error) {
	st.ownCursor = false
	end, err := c.forward(st)
	if err == nil && end.err == nil {
		c.doubt(st.plan.Read.Counters())
	}
	return end, err
}

func (c *conn) doubt(counters []string) {
	for _, counter := range counters {
		c.bases.Doubt(counter, c.inTransaction())
	}
}

// conclude gives the app the result, and settles the sections that the read opened.
func (c *conn) conclude(st *statement, got *capture, e *entry) (ending, error) {
	if got.form.ForUpdate && got.end.err == nil {
		c.pinRowLocks(e)
	}
	if c.txn.locks = c.txn.locks || got.form.ForUpdate; got.end.err != nil || got.listing {
		c.dropUnseen(e, nil)
	} else {
		c.dropUnseen(e, got.seen)
		c.noteSeen(st, got.seen)
	}
	return got.release()
}

func (c *conn) noteSeen(st *statement, rows []rules.Sighting) {
	c.pruneSections()
	for _, seen := range rows {
		if s := c.sectionOn(seen.Row); s != nil {
			s.with(c, func() {
				if s.record.Read = seen.Value; seen.Spent {
					s.endUnlessPinned(endedSoldOut)
				}
			})
		}
		c.visit(seen, shapeOf(st))
	}
}
