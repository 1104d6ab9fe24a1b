package rules

import "stockgate/internal/common/number"

// Kind is how the things that a rule can protect differ: a column that counts, a state, and a total over rows.
type Kind interface {
	// IsTake reports whether a change between two values is one that a purchase makes.
	IsTake(from, to number.Number) bool
	// Room says how to find out how much is left.
	Room() RoomSource

	decide(c *Change, base Base, policy Policy) Verdict
}

// RoomSource is where a row's room can be seen.
type RoomSource uint8

// The values of RoomSource.
const (
	RoomInResult RoomSource = iota // the app's own read shows it
	RoomOnServer                   // it takes a query of the proxy's
	RoomForOne                     // there is at most one unit, so nobody asks
)

// Kind returns what the rule protects.
func (r *Rule) Kind() Kind {
	switch {
	case r.IsTotal():
		return total{column{r}}
	case r.State:
		return state{}
	}
	return column{r}
}

type column struct{ rule *Rule }

func (k column) IsTake(from, to number.Number) bool {
	if from.IsWord() || to.IsWord() {
		return from != to
	}
	return to.Cmp(from) == k.rule.TakeSign()
}

func (column) Room() RoomSource { return RoomInResult }

func (k column) decide(c *Change, base Base, policy Policy) Verdict {
	verdict := check(c, base)
	if verdict.Action != Checked || base.Certainty != Known || c.Computed || c.Value.IsNull() || verdict.Delta.IsNull() {
		return verdict
	}
	switch step := k.rule.Step; {
	case verdict.Delta == step:
	case !policy.Rebases:
		return verdict
	case c.TakesFrom(base.Value), c.Transfers:
	case base.Borrowed:
		return verdict
	case policy.RebasesReturns, verdict.Delta == step.Neg():
	case base.Refilled:
		return verdict
	default:
		verdict.Returns = true
	}
	verdict.Action = Rebased
	return verdict
}

// state has no direction and no bounds. Any change uses up the value that was read.
type state struct{}

func (state) IsTake(from, to number.Number) bool { return from != to }

func (state) Room() RoomSource { return RoomInResult }

func (state) decide(c *Change, base Base, _ Policy) Verdict {
	if !c.Absolute && c.Delta != number.Zero && base.Certainty == Known {
		return Verdict{Action: Checked, Base: base.Value}
	}
	verdict := check(c, base)
	if verdict.Action == Unchanged && c.Bare { // it names nothing but the state, so it means that value
		verdict.Action = Checked
	}
	verdict.Delta = number.Null
	return verdict
}

// total moves by the rows that enter and leave a group, so it has no base.
type total struct{ column }

func (k total) Room() RoomSource {
	if k.rule.OncePer {
		return RoomForOne
	}
	return RoomOnServer
}

func (k total) decide(c *Change, _ Base, policy Policy) Verdict {
	switch {
	case !c.Crosses || !policy.Enforces || k.rule.Oversells(c.Delta.Sign()):
		return Verdict{Action: Relative, Delta: c.Delta}
	case k.rule.During != nil:
		return c.refused(Duplicate, "its time overlaps that of another row with this key")
	case k.rule.OncePer:
		return c.refused(Duplicate, "a row with this key exists already")
	}
	verdict := c.refused(Bounds, k.rule.BoundsCause())
	verdict.Delta = c.Delta
	return verdict
}
