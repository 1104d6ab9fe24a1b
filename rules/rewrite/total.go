package rewrite

import (
	"fmt"
	"slices"

	"stockgate/rules"
	"stockgate/rules/plan"
	"stockgate/rules/schema"
)

// TotalCheck finds out how a statement moves the groups of one total.
//
// The caller runs its Probes and then its Holds on the app's connection, which gives the images of the rows that
// the statement writes. Moves then works out the groups.
type TotalCheck struct {
	*plan.TotalTarget
	Probes []Probe
	// Locks is set if the Probes take row locks which must last until the write.
	Locks bool
	// Refusal is set if the groups cannot be known.
	Refusal *rules.Refusal
	// Repeats is set if one new row will meet another. The statement then passes its guards only after a look PastSnapshot.
	Repeats bool

	*Write
	s   *Execution
	how Probing
	// decided has the assignments under the verdicts on protected columns, which may change what is written.
	decided []assignment
	// call renders the probes.
	call    *Call
	outward []*schema.Column
	// at is the rule at the time that its clocks show. It is nil until that is known.
	at *schema.Rule
	// written has the rows that change.
	written []images
	// met has the new rows that collide with an existing one, as far as a plain read can tell.
	met []offer
	// probed has the signatures of the existing rows that were seen, by their IDs. rows counts those and the new ones.
	probed map[string]string
	rows   int
	// newKeys has the digests of the new rows' unique keys.
	newKeys map[string]bool
	// several is set if the statement may move more than one line, so that one could use the room of another.
	several bool
	// signatures has one for each row that the query of an INSERT … SELECT gives.
	signatures []expr
	// unlocked is set if the probes leave the existing rows to the statement to lock.
	unlocked bool
	// bulk is set if there are too many rows to follow. Those that only leave the total are then passed over.
	bulk bool
}

// images is a row before and after the statement. Its id is empty if it is new, and an image is all NULL where it is not there.
type images struct {
	id            string
	before, after Cells
}

// Probing says how to look for the rows that a statement writes.
type Probing struct {
	// InTransaction is false under autocommit.
	InTransaction bool
	// Undoable is set if the caller can take the statement back, and so try again.
	Undoable bool
	// First is set until it has.
	First bool
	// Strict is set by a strict sql_mode, and FoundRows by CLIENT_FOUND_ROWS.
	Strict, FoundRows bool
	// Stale is set if a plain read may show an older snapshot than the statement will see.
	Stale bool
	// PastSnapshot is for a later look, once a plain read has proved stale or found Repeats. It locks all that the statement reads or may meet.
	PastSnapshot bool
}

// TotalChecks returns a new entry for each total that the statement falls under. The Changes must have their verdicts.
func (s *Execution) TotalChecks(how Probing) []*TotalCheck {
	s.totals = nil
	sets := s.decidedSets()
	s.noteReplaced()
	for _, t := range s.Totals {
		// Only a later write of the same transaction needs to know that a once_per key has been freed.
		frees := s.Deletes && t.OncePer && !how.InTransaction
		if !frees && !s.call.Restoring && !s.excludes(s.call, t.Source, []*schema.Rule{t.Rule}) {
			c := &TotalCheck{TotalTarget: t, s: s, Write: s.Write, how: how, decided: sets, call: s.call,
				outward: t.Outward(t.Source.Table), probed: map[string]string{}, newKeys: map[string]bool{}}
			if c.plan(); c.Refusal != nil {
				c.Probes, c.met = nil, nil
			}
			s.totals = append(s.totals, c)
		}
	}
	return s.totals
}

func (c *TotalCheck) refuse(cause string) {
	// A DELETE that cannot be followed does no harm to a count with no floor.
	if cause != "" && c.Refusal == nil && (!c.Deletes || c.HasFloor()) {
		c.Refusal = c.Rule.Unsupported(cause)
	}
}

func (c *TotalCheck) plan() {
	u, n := c.Update, c.Insert
	// A query that locks its rows well ahead of its insert would deadlock with another far more often than it does directly.
	if reads := c.Reads; reads != nil && (c.how.PastSnapshot || n != nil && n.Listed() || u != nil && c.how.Stale) {
		c.call = c.call.locking(reads)
	}
	switch {
	case c.Unsupported != "":
		c.refuse(c.Unsupported)
	case u != nil && u.Effect != "":
		c.refuse(u.Effect)
	case u != nil:
		c.unlocked = c.mayLeaveUnlocked()
		c.Locks, c.Probes = !c.unlocked, []Probe{c.existingRows()}
	case n.Load:
		c.refuse("the groups of its rows cannot be known beforehand; use INSERT")
	case !c.probesFit(c.Uses):
		c.refuse("its assignments are too long for so many rows; split it")
	case n.Listed():
		c.planTuples()
	default:
		c.planQuery()
	}
}

// mayGuess reports whether the statement is its own transaction, whose count of rows is known and which can be sent again.
func (c *TotalCheck) mayGuess() bool { return !c.how.InTransaction && c.how.Undoable && !c.Returns }

// Unlocked reports whether the probes may have seen a row that another transaction is changing.
func (c *TotalCheck) Unlocked() bool { return c.unlocked }

// mayLeaveUnlocked reports whether a change between the probes and the statement would be caught, or do no harm.
//
// A probe that locks a row takes the statement's locks early, and a round trip apart, which can deadlock with a rival that directly
// slips past. But in a transaction a plain read would start the snapshot, so only statements under autocommit are spared that.
func (c *TotalCheck) mayLeaveUnlocked() bool {
	switch {
	case !c.mayGuess() || !c.how.First:
		return false
	case c.Deletes:
		return c.Direction() > 0
	case c.s.findings != nil:
		return false
	case c.Insert != nil:
		return c.Insert.Upsert && len(c.met) == 1 && c.rows == 0 && !c.how.FoundRows
	}
	return !c.Update.Joined && c.Update.Conditions.PinsUnique(c.Source, nil)
}

// existingRows finds those of an UPDATE or a DELETE.
func (c *TotalCheck) existingRows() Probe {
	var after view
	var changed expr
	if !c.Deletes {
		after = c.updated(c.decided)
	}
	if !c.Deletes && !c.Update.Limited {
		changed = c.changes(after)
	}
	return c.probe(append(selectRows(c.Update, commas(c.list(asItIs, after)), changed), c.rowLocks()...))
}

// rowLocks ends the probe of an UPDATE or a DELETE. It spares the other tables of a join where it can, since the statement only shares those.
func (c *TotalCheck) rowLocks() expr {
	switch {
	case c.unlocked:
		return nil
	case c.how.PastSnapshot, c.how.Stale && c.Deletes && c.Direction() <= 0: // a DELETE has no guard against a stale join
		return text(" FOR UPDATE")
	case c.Update.Joined && locksEveryTable(c.call) && !c.Deletes:
		return nil
	}
	return forUpdate(c.call, c.Source)
}

// Holds returns the queries that the results of the Probes call for. They run inside a transaction.
func (c *TotalCheck) Holds() []Probe {
	if c.bulk {
		return c.bulkProbes()
	}
	return c.metProbes()
}

var tooManyRows = fmt.Sprintf("it moves more than %d rows of the total; split it", probedRows)

// mayBeBulk reports whether rows can leave the total unchecked, provided that none has a negative amount.
func (c *TotalCheck) mayBeBulk() bool {
	floor := c.Limits.Min
	return c.Update != nil && (c.Deletes || !c.Update.Limited) && (c.Low == nil || !floor.IsNull() && floor.Sign() <= 0)
}

func (c *TotalCheck) bulkProbes() []Probe {
	negative := counted(c.Rule, sqlf("(%) < 0", on(c.Amount, ownSource(c.Lines))))
	probes := []Probe{{Query: c.s.call.render(sqlf("SELECT 1% LIMIT 1", negative)), Fail: func() { c.refuse(tooManyRows) }, Learn: func(rows []Cells) {
		if len(rows) > 0 {
			c.refuse(tooManyRows)
		}
	}}}
	if c.Deletes {
		return probes
	}
	return append(probes, c.existingRows())
}

// updated gives a row's values after some assignments, and after ON UPDATE CURRENT_TIMESTAMP.
func (c *TotalCheck) updated(sets []assignment) view {
	after := c.after(sets)
	return func(at cell) expr {
		if value := after(at); value != nil || at.Of != c.Source || !at.Column.AutoUpdated || len(sets) == 0 {
			return value
		}
		return text("NOW(6)")
	}
}

func (c *TotalCheck) probe(query expr) Probe {
	return Probe{Query: c.call.render(query), Learn: c.learn, Fail: func() { c.refuse("the groups that it writes could not be worked out") }, Computes: true}
}

// The columns of a probe, before the images.
const (
	listMet = iota
	listKeys
	listID
	listSignature
	listImages
)

// list selects a row's ID, and its image before and after. A nil view is a row that is not there.
// The first two columns are left for marked to fill in.
func (c *TotalCheck) list(before, after view) []expr {
	id, signature := null, null
	if before != nil {
		id = rowID(c.Source)
	}
	if after != nil && c.signs() {
		signature = c.signature(before, after)
	}
	return slices.Concat([]expr{null, null, id, signature}, c.image(before), c.image(after))
}

// image starts with whether the row itself allows that it counts, and ends with the values that it takes to look beyond it.
// A line's has its lineImage in between.
func (c *TotalCheck) image(v view) []expr {
	if v == nil {
		return slices.Repeat([]expr{null}, c.imageWidth())
	}
	if !c.how.Strict || c.Ignores || !c.Source.Table.Transactional {
		v = coerced(v)
	}
	outward := portables(c.outward, c.Source, v)
	if !c.IsParent {
		image := lineImage(c.Rule, c.Source, v, holds(c.Terms.Own, c.Source, typed(v)))
		if c.AmountHasSubquery { // which is left to Beyond, since here it would lock rows, and its tables could capture the app's names
			image[imageAmount] = text("1")
		}
		return append(image, outward...)
	}
	ownColumns := func(at cell) expr { return col(c.Source, at.Column).with(typed(v)) }
	return append([]expr{holds(c.Terms.Parent, c.Source, ownColumns)}, outward...)
}

// outwardAt is where an image has the values to look beyond its row.
func (c *TotalCheck) outwardAt() int {
	if c.IsParent {
		return 1
	}
	return imageKey + len(c.Key)
}

func (c *TotalCheck) imageWidth() int { return c.outwardAt() + len(c.outward) }

// changes is the condition that a row's part in the total may differ as after sees it.
// No index can serve it, so it does not make the server lock other rows than the statement will.
func (c *TotalCheck) changes(after view) expr {
	was, is := c.image(asItIs), c.image(after)
	same := []expr{always}
	for i := imageCounts + 1; i < len(was); i++ {
		if isKey := i >= imageKey && i < c.outwardAt(); !isKey { // which the digest stands for
			same = append(same, sqlf("% <=> %", was[i], is[i]))
		}
	}
	left := was[imageCounts]
	if c.bulk {
		left = never
	}
	return sqlf("IF(%, NOT (% AND %), %)", is[imageCounts], was[imageCounts], join(" AND ", same), left)
}

func (c *TotalCheck) learn(rows []Cells) {
	if len(rows) > probedRows {
		if c.bulk || !c.mayBeBulk() {
			c.refuse(tooManyRows)
		}
		c.bulk = c.Refusal == nil
		return
	}
	n, width := c.Insert, c.imageWidth()
	c.several = c.several || len(rows) > 1 || c.IsParent || n != nil && len(n.Tuples) > 1
	for _, row := range rows {
		id := string(row[listID])
		_, again := c.probed[id]
		switch tuple := row.int(listMet); {
		case row[listMet] != nil && n.Listed():
			c.met = append(c.met, c.tupleOffer(tuple))
			continue
		case again && n != nil && n.Upsert:
			c.refuse("it lists a row twice; list each row once")
		case again && (n != nil || c.Update.Joined): // an UPDATE writes a row once, however often it joins
			continue
		case id != "":
			c.probed[id] = string(row[listSignature])
		}
		c.noteKeys(row[listKeys])
		c.note(images{id, row[listImages : listImages+width], row[listImages+width : listImages+2*width]})
	}
}

func (c *TotalCheck) note(row images) {
	c.rows++
	if (row.before.counts() || row.after.counts()) && !row.before.equal(row.after) {
		c.written = append(c.written, row)
	}
}
