// Package books decides whether a shop came through its faults intact.
//
// It sets what the buyers were told against what the database holds. It imports
// only the standard library, so no fault of the proxy's can hide itself here.
package books

import (
	"fmt"
	"time"
)

// Outcome is what a buyer knows of its attempt.
type Outcome int

// The outcomes.
const (
	Declined     Outcome = iota // nothing was left, or it was refused or failed before its commit
	Acknowledged                // the commit was answered with OK
	Unknown                     // the commit was sent, and no clear answer came
)

// Attempt is one purchase, or one claim of the voucher.
type Attempt struct {
	ID      int64
	Units   int64
	Outcome Outcome
	// Recorded is set if its commit includes a row with its ID. A lone UPDATE has none.
	Recorded bool
	// Order is set if the order was sent first, to commit by itself. Outcome is then that of the take.
	Order *Order
	// Refused is set if the take after such an order was answered with the proxy's own refusal.
	Refused bool
	Proxy   int
	Ended   time.Time
}

// row is what the buyer knows of the row with its ID, and whether it sent one.
func (a Attempt) row() (outcome Outcome, sent bool) {
	if a.Order != nil {
		return a.Order.Outcome, true
	}
	return a.Outcome, a.Recorded
}

// Shop is the evidence for one stock and voucher.
type Shop struct {
	Name              string
	Purchases, Claims []Attempt
	// Delivered is all the stock that there ever was, and Left what remains.
	Delivered, Left int64
	// Lowest is the least that the stock has ever been.
	Lowest int64
	// Orders and Redemptions count the rows of each attempt's ID.
	Orders, Redemptions map[int64]int
	// Repeaters counts the customers who have the voucher more than once.
	Repeaters int
	// Views counts the lookers' requests, and RefusedViews those that a proxy refused.
	Views, RefusedViews int
	Audit               Audit
}

// Recovery is how long after a fault's end every proxy had sold in every shop, and was locking again.
type Recovery struct {
	Fault string
	Took  time.Duration
}

// Evidence is all that is known of a run.
type Evidence struct {
	Shops      []Shop
	Lease      time.Duration
	Recoveries []Recovery
	FirstFault time.Time
	Kills      []Kill
	// Locks describes each lock that was still held once the buyers were idle.
	Locks []string
}

// Grace is how much longer than the lease a recovery may take.
const Grace = 2 * time.Second

// Kind names a requirement that was broken.
type Kind string

// The kinds of finding.
const (
	BoundCrossed  Kind = "bound crossed"
	Oversold      Kind = "oversold"
	StockMissing  Kind = "stock missing"
	Duplicate     Kind = "duplicate"
	FalseSuccess  Kind = "false success"
	FalseFailure  Kind = "false failure"
	FalseAudit    Kind = "false audit record"
	StrandedOrder Kind = "order without stock"
	UntracedOrder Kind = "untraced order"
	RefusedView   Kind = "page view refused"
	LockLeft      Kind = "lock left behind"
	SlowRecovery  Kind = "slow recovery"
)

// Finding is one broken requirement.
type Finding struct {
	Kind   Kind
	Detail string
}

func (f Finding) String() string { return string(f.Kind) + ": " + f.Detail }

type findings []Finding

func (f *findings) addIf(broken bool, kind Kind, format string, args ...any) {
	if broken {
		*f = append(*f, Finding{kind, fmt.Sprintf(format, args...)})
	}
}

// Check returns nothing if the books balance.
func Check(e Evidence) []Finding {
	var f findings
	for _, shop := range e.Shops {
		f.checkStock(shop)
		f.checkRows(shop.Name+" orders", shop.Purchases, shop.Orders)
		f.checkRows(shop.Name+" voucher claims", shop.Claims, shop.Redemptions)
		f.addIf(shop.Repeaters > 0, Duplicate, "%s: %d customers have the voucher twice", shop.Name, shop.Repeaters)
		f.checkStranded(e, shop)
		f.addIf(shop.RefusedViews > 0, RefusedView, "%s: %d of %d", shop.Name, shop.RefusedViews, shop.Views)
	}
	for _, lock := range e.Locks {
		f = append(f, Finding{LockLeft, lock})
	}
	for _, r := range e.Recoveries {
		f.addIf(r.Took > e.Lease+Grace, SlowRecovery, "%s: %v, and the limit is %v", r.Fault, r.Took, e.Lease+Grace)
	}
	return f
}

// checkStock leaves no more doubt than it must: an order row that shares a commit with
// the take settles an attempt that its buyer could not.
func (f *findings) checkStock(s Shop) {
	var sold, doubtful int64
	for _, a := range s.Purchases {
		switch {
		case a.Outcome == Acknowledged, a.Outcome == Unknown && a.Recorded && s.Orders[a.ID] > 0:
			sold += a.Units
		case a.Outcome == Unknown && !a.Recorded:
			doubtful += a.Units
		}
	}
	taken := s.Delivered - s.Left
	f.addIf(s.Lowest < 0, BoundCrossed, "%s: the stock fell to %d", s.Name, s.Lowest)
	f.addIf(taken < sold, Oversold, "%s: %d units were sold, but %d taken", s.Name, sold, taken)
	f.addIf(taken > sold+doubtful, StockMissing, "%s: %d units were taken, but %d sold and %d in doubt", s.Name, taken, sold, doubtful)
	// A killed proxy loses its last records, so the log may fall short.
	f.addIf(s.Audit.Taken > taken, FalseAudit, "%s: %d units are logged as committed, but %d were taken", s.Name, s.Audit.Taken, taken)
}

func (f *findings) checkRows(what string, attempts []Attempt, rows map[int64]int) {
	var twice, absent int
	unexplained := len(rows)
	for _, a := range attempts {
		n := rows[a.ID]
		outcome, sent := a.row()
		if n > 1 {
			twice++
		}
		if n > 0 && outcome != Declined {
			unexplained--
		}
		if n == 0 && sent && outcome == Acknowledged {
			absent++
		}
	}
	f.addIf(twice > 0, Duplicate, "%d %s were written twice", twice, what)
	f.addIf(absent > 0, FalseSuccess, "%d acknowledged %s are not in the database", absent, what)
	f.addIf(unexplained > 0, FalseFailure, "%d %s are in the database, though their buyers were declined", unexplained, what)
}

// Count returns how many of the attempts had an outcome.
func Count(attempts []Attempt, outcome Outcome) (n int) {
	for _, a := range attempts {
		if a.Outcome == outcome {
			n++
		}
	}
	return n
}
