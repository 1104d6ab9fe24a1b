package rules

import "stockgate/internal/common/number"

// Change is what a statement asks of one row's protected column.
type Change struct {
	Rule *Rule
	Row  Row

	// Absolute writes set Value. The others move the column by Delta, which is
	// NULL where it is not known. A state's has no size, so there Value is the result.
	Absolute bool
	Value    number.Number
	Delta    number.Number
	// Computed marks an absolute value that the server works out from other
	// columns. It was not computed from the base, so it is never rebased.
	Computed bool
	// Restock marks a value that comes from no read of the app's, such as one from another table.
	Restock bool
	// OwnCheck marks the app's own compare-and-set. Current is then its base.
	OwnCheck bool
	// Current is the column's value just before the write, if Probed or OwnCheck.
	Current number.Number
	Probed  bool
	// Crosses is set when the write goes out of bounds: in observe mode, for a total, and where the rule lets it. Limits are the row's, if it was probed.
	Crosses bool
	Limits  Limits
	// Bulk marks a write of an import: one of many in its statement, or one whose value comes from another table.
	Bulk bool

	// Bare is set when the statement assigns no other column.
	Bare bool
	// Transfers is set when the statement also takes from another protected column.
	Transfers bool
	// Written has what the statement sets the row's other columns to. Guarded fills it in.
	Written Others

	// Verdict is for the caller to fill in, with Decide, before it asks for the guarded statement.
	Verdict Verdict
}

// Target is the row that the change is to, with no value.
func (c *Change) Target() RowRead { return RowRead{Rule: c.Rule, Row: c.Row} }

// NeedsBase reports whether the verdict depends on what the app has read.
func (c *Change) NeedsBase() bool { return c.Absolute && !c.OwnCheck && !c.Restock }

// TakesFrom reports whether the value that the change sets is a take from another.
func (c *Change) TakesFrom(from number.Number) bool { return c.Rule.Kind().IsTake(from, c.Value) }

// IsStepFrom reports whether it is just the rule's step from another.
func (c *Change) IsStepFrom(from number.Number) bool {
	return c.Rule.HasStep() && c.Value.Sub(from) == c.Rule.Step
}

// IsState reports whether the change is to a state, or to a column that holds words as a state does.
func (c *Change) IsState() bool { return c.Rule.State || c.Value.IsWord() || c.Current.IsWord() }

// Certainty says how much is known of a base.
type Certainty uint8

// The certainties.
const (
	Unread      Certainty = iota // no read is remembered
	Known                        // the write was computed from Value
	Likely                       // from Value, unless from another read
	Assumed                      // no read is known, and the write takes from Value, which the row holds now
	Disagreeing                  // the app's reads disagree
	InDoubt                      // there was a read, and it cannot be told which
)

// Base is the value that the app read before it computed a write.
type Base struct {
	Certainty Certainty
	Value     number.Number
	// Others came with the read of Value.
	Others Others
	// Borrowed is set if the read was on another connection of a pool. That is enough to rebase a take, and too little to add stock.
	Borrowed bool
	// Refilled is set if someone else is known to have given units back since.
	Refilled bool
	// Guessed is set when the base is InDoubt and Value is the likeliest. It serves observe mode only.
	Guessed bool
	// Why explains Disagreeing and InDoubt, and names the setting that would settle it.
	Why string
}

// Action is what runs for a change. Its value is the reason in the audit log.
type Action string

// The actions. Those that write are held to the bounds.
const (
	Relative  Action = "relative"  // runs as it is
	OwnCheck  Action = "own_check" // runs as it is
	Blind     Action = "blind"     // runs as it is
	Checked   Action = "checked"   // runs if the row still holds the base
	Rebased   Action = "rebased"   // becomes the same change to the current value
	Unchanged Action = "unchanged" // the column keeps its current value
	Unchecked Action = "exempt"    // runs as it is, and is not held to the bounds
	Refuse    Action = "refuse"
)

// Verdict is the fate of a change.
type Verdict struct {
	Action Action
	Base   number.Number
	Others Others
	// Delta is what the column moves by if the write succeeds; NULL if not known.
	Delta number.Number
	// Returns marks a Rebased write that gives units back. It is a conflict if someone else has
	// given some back too, since it may be a recount that includes those.
	Returns bool
	Refusal *Refusal
}

// UsesBase reports whether the statement must single out the row to carry out the verdict.
func (v Verdict) UsesBase() bool {
	return v.Action == Checked || v.Action == Rebased || v.Action == Unchanged
}

// Conflicts reports whether the verdict fails on a row that holds current.
func (v Verdict) Conflicts(current number.Number) bool {
	return v.Action == Checked && current != v.Base || v.Returns && current.Cmp(v.Base) == v.Delta.Sign()
}

// Decide says what a change becomes under a mode, given its base. A base of NULL counts as 0.
func Decide(c *Change, base Base, mode Mode) Verdict {
	switch {
	case mode == Exempt && c.Rule.State:
		return Verdict{Action: Unchecked}
	case mode == Exempt && c.Absolute && c.Probed:
		return Verdict{Action: Unchecked, Delta: c.Value.Sub(c.Current)}
	case mode == Exempt:
		return Verdict{Action: Unchecked, Delta: c.Delta}
	}
	return c.Rule.Kind().decide(c, base, mode.Policy())
}

// Refusal returns one that is about the change.
func (c *Change) Refusal(reason Reason, cause string) *Refusal {
	return &Refusal{c.Rule, reason, cause, c}
}

func (c *Change) refused(reason Reason, cause string) Verdict {
	return Verdict{Action: Refuse, Refusal: c.Refusal(reason, cause)}
}

// Oversold reports whether a change that has run was let past a bound that its rule enforces.
func (c *Change) Oversold() bool {
	return c.Crosses && c.Rule.AllowOversell && c.Rule.Enforced() && c.Verdict.Action != Blind
}

// Takes reports whether the change is known to be a take from a column that counts, given its base.
func (c *Change) Takes(base Base) bool {
	delta := c.Delta
	if c.Absolute && base.Certainty == Known {
		delta = c.Value.Sub(base.Value)
	}
	return c.Rule.Column != "" && !c.Rule.State && delta.Sign() == c.Rule.TakeSign()
}

// check gives the verdict of a mode that never rebases.
func check(c *Change, base Base) Verdict {
	switch {
	case !c.Absolute:
		return Verdict{Action: Relative, Delta: c.Delta}
	case c.OwnCheck:
		return Verdict{Action: OwnCheck, Base: c.Current, Delta: c.Value.Sub(c.Current)}
	case c.Restock || base.Certainty == Unread:
		return Verdict{Action: Blind}
	case base.Certainty == Disagreeing:
		return c.refused(Conflict, base.Why)
	case base.Certainty == InDoubt:
		return c.refused(Ambiguous, base.Why)
	}
	verdict := Verdict{Action: Checked, Base: base.Value, Others: base.Others, Delta: c.Value.Sub(base.Value)}
	if base.Certainty == Known && !c.Computed && c.Value == base.Value {
		verdict.Action = Unchanged
	}
	return verdict
}

// Foresee returns the reason for which a mode would refuse a probed change, or "".
func Foresee(c *Change, base Base, mode Mode) Reason {
	switch verdict := Decide(c, base, mode); {
	case verdict.Refusal != nil:
		return verdict.Refusal.Reason
	case !c.Probed || verdict.Action == Unchanged:
	case verdict.Conflicts(c.Current):
		return Conflict
	case c.Rule.Oversells(verdict.Delta.Sign()):
	case verdict.Action == Rebased && c.Current != base.Value:
		if c.Limits.Crossed(c.Current, c.Current.Add(verdict.Delta)) {
			return Bounds
		}
	case c.Crosses:
		return Bounds
	}
	return ""
}

// NewRows is what an INSERT adds under one rule.
type NewRows struct {
	Rule *Rule
	// Row has a key, and Value is set, where the statement spells them for its one row.
	Row   Row
	Value number.Number
	// Crosses is set when a spelled value is outside a bound that is a plain number.
	Crosses bool
	// Restored is set when the rows are let past the bounds, because the connection has just created or emptied the table.
	Restored bool
}

// MayInclude reports whether a row may be one of them.
func (n NewRows) MayInclude(row Row) bool {
	return n.Row.Counter == row.Counter && (n.Row.Key == "" || n.Row.Key == row.Key)
}
