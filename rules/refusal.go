package rules

import "fmt"

// Reason says why a statement is refused.
type Reason string

// The reasons for a refusal.
const (
	Conflict    Reason = "conflict"
	Bounds      Reason = "bounds"
	Ambiguous   Reason = "ambiguous"
	Unsupported Reason = "unsupported"
	Duplicate   Reason = "duplicate"
)

// Refusal is a statement that must not take effect.
type Refusal struct {
	Rule   *Rule
	Reason Reason
	Cause  string
	// Change is the refused write, where it is known to be one row's.
	Change *Change
}

// Refusal returns one that is about no row in particular.
func (r *Rule) Refusal(reason Reason, cause string) *Refusal { return &Refusal{r, reason, cause, nil} }

// Conflict returns the refusal of a statement that may pass if the app tries again.
func (r *Rule) Conflict(cause string) *Refusal { return r.Refusal(Conflict, cause) }

// Unsupported returns the refusal of a statement that cannot be checked.
func (r *Rule) Unsupported(cause string) *Refusal { return r.Refusal(Unsupported, cause) }

// Target is the row that was refused, or the rule's column if that is not known.
func (r *Refusal) Target() RowRead {
	if r.Change == nil {
		return r.Rule.Target()
	}
	return RowRead{Rule: r.Rule, Row: r.Change.Row}
}

func (r *Refusal) Error() string {
	// Some frameworks retry by the server's own words, and not by the code.
	const deadlock = "Deadlock found when trying to get lock"
	retried := r.Reason == Conflict && r.Rule.Key == ""
	switch {
	case r.Rule.Message != "" && retried:
		return fmt.Sprintf("stockgate: %s (%s)", r.Rule.Message, deadlock)
	case r.Rule.Message != "" && (r.Reason == Bounds || r.Reason == Duplicate || r.Reason == Conflict):
		return "stockgate: " + r.Rule.Message
	case retried:
		return fmt.Sprintf("stockgate: %s: %s: %s (%s)", r.Rule.Name(), r.Reason, r.Cause, deadlock)
	}
	return fmt.Sprintf("stockgate: %s: %s: %s", r.Rule.Name(), r.Reason, r.Cause)
}

// Code returns the MySQL error number and SQLSTATE that the app gets.
func (r *Refusal) Code() (uint16, string) {
	switch r.Reason {
	case Conflict:
		return 1213, "40001"
	case Duplicate:
		return 1062, "23000"
	}
	return 1644, "45000"
}

// StaleCause is that of a Conflict over the protected value.
const StaleCause = "the row has changed since it was read; read it again and retry"

// BoundsCause is the cause of a refusal for the rule's bounds.
func (r *Rule) BoundsCause() string {
	switch {
	case r.Max.SQL == "":
		return "the write would leave it below min " + r.Min.SQL
	case r.Min.SQL == "":
		return "the write would leave it above max " + r.Max.SQL
	}
	return "the write would leave it outside min " + r.Min.SQL + " and max " + r.Max.SQL
}
