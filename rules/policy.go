package rules

// Mode names a Policy in the configuration, the audit log and the metrics.
type Mode string

// The modes of a rule.
const (
	Auto       Mode = "auto"
	Lock       Mode = "lock"
	Optimistic Mode = "optimistic"
	Rewrite    Mode = "rewrite"
	Observe    Mode = "observe"
	// Exempt is a rule's mode for the accounts that it exempts.
	Exempt Mode = "exempt"
)

// EnforcingModes are those that refuse writes.
var EnforcingModes = []Mode{Auto, Lock, Optimistic, Rewrite}

// Turns says which rows' readers take turns.
type Turns uint8

// The values of Turns.
const (
	NoRows Turns = iota
	// ScarceRows lets in as many readers as a row's room covers, and holds orders to the same room.
	ScarceRows
	// AllRows lets in one reader at a time, and adds FOR UPDATE where its snapshot is older than its turn.
	AllRows
)

// Policy is what a mode does.
type Policy struct {
	// Enforces is false when writes are only recorded.
	Enforces bool
	Turns    Turns
	// Rebases applies a stale take to the current value. Without it, only a change of one step is.
	Rebases bool
	// RebasesReturns does the same for a stale write that gives units back, even if it may be a recount.
	RebasesReturns bool
	// Merges lets writes that queue for a row share a statement.
	Merges bool
}

// Policy is the one place that gives a mode its meaning.
func (m Mode) Policy() Policy {
	switch m {
	case Auto:
		return Policy{Enforces: true, Turns: ScarceRows, Rebases: true, Merges: true}
	case Lock:
		return Policy{Enforces: true, Turns: AllRows}
	case Optimistic:
		return Policy{Enforces: true}
	case Rewrite:
		return Policy{Enforces: true, Rebases: true, RebasesReturns: true, Merges: true}
	}
	return Policy{}
}

// Policy returns what the rule's mode does.
func (r *Rule) Policy() Policy { return r.Mode.Policy() }

// Enforced reports whether the rule refuses writes.
func (r *Rule) Enforced() bool { return r.Policy().Enforces }

// TakesTurns reports whether the rule's readers may have to wait, and so whether it uses the lock store.
func (r *Rule) TakesTurns() bool { return r.Policy().Turns != NoRows }
