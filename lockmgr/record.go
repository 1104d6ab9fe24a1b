package lockmgr

import (
	"slices"
	"time"

	"stockgate/internal/common/number"
)

// Record is a lease or a mark, for a store that changes them in the proxy's own code.
// The store starts from an empty one in place of one that has expired. Its JSON is a stored format.
type Record struct {
	Expires time.Time `json:"expires"`

	Holder string        `json:"holder,omitempty"`
	Line   []string      `json:"line,omitempty"`
	Asks   int64         `json:"asks,omitempty"`
	Length time.Duration `json:"length,omitempty"`
	// Claimed is set if the lease is to end with its holder's session. It is not for one that is Shared, or only offered.
	Claimed bool `json:"claimed,omitempty"`

	Value string `json:"value,omitempty"`
}

// Apply carries out an operation on a lease, and reports whether the store must save it. A lease that is given up is left empty.
func (r *Record) Apply(op Op, owner Owner, now time.Time) bool {
	mine, place := r.Holder == owner.ID, slices.Index(r.Line, owner.ID)
	switch {
	case op == Acquire && r.Holder == "", mine && (op == Acquire || op == Renew):
		r.Holder, r.Claimed = owner.ID, !owner.Shared
		r.Expires, r.Length = now.Add(owner.Lease), owner.Lease
	case op == Acquire && place < 0:
		r.Line = append(r.Line, owner.ID)
		r.Asks++
	case op == Acquire, op == Nudge && r.Holder != "":
		r.Asks++
	case op != Release:
		return false
	case r.Holder == "", mine && len(r.Line) == 0:
		*r = Record{}
	case mine:
		r.Holder, r.Line, r.Claimed = r.Line[0], r.Line[1:], false
		r.Expires, r.Length = now.Add(owner.Offer()), owner.Offer()
	case place >= 0:
		r.Line = slices.Delete(r.Line, place, place+1)
	default:
		return false
	}
	return true
}

// Raise keeps the greater value of two marks, and the later end.
func (r *Record) Raise(mark Mark, now time.Time) {
	if r.Value == "" || mark.Value.Cmp(r.Mark()) > 0 {
		r.Value = mark.Value.String()
	}
	if end := now.Add(mark.Life); end.After(r.Expires) {
		r.Expires = end
	}
}

// Mark returns the mark's value, or NULL if there is none.
func (r *Record) Mark() number.Number {
	value, _ := number.Parse(r.Value)
	return value
}
