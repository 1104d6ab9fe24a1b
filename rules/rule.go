// Package rules is the pure core: a Rule, the Row and Change that it is about, and Decide, which gives a change
// its Verdict. It knows no SQL and does no I/O. Below it, schema binds rules to tables, plan says what a statement
// does to them, and rewrite turns a plan and its verdicts into SQL.
package rules

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"stockgate/internal/common/number"
)

// plainDrivers serve one request at a time on a connection, unless an app builds a pool on them. A Redis client that gives no name goes by "redis".
var plainDrivers = []string{"mysqlnd", "libmysql", "libmariadb", "pymysql", "redis", "phpredis", "predis"}

// PassesForPooled reports whether a driver counts as pooled under ByDriver, from its first statement on.
func PassesForPooled(driver string) bool { return !slices.Contains(plainDrivers, driver) }

// Connections says whether an app's write comes on the connection of its read.
type Connections string

// The values of a rule's connections key.
const (
	ByDriver  Connections = "auto"
	Dedicated Connections = "dedicated"
	Pooled    Connections = "pooled"
)

// TableName is a table with its database.
type TableName struct{ Schema, Name string }

func (n TableName) String() string { return n.Schema + "." + n.Name }

// Bound is a rule's min or max. The zero value is no bound.
type Bound struct {
	// SQL is a number or an expression of the row.
	SQL string
	// Implied marks the min of 0 that a rule has when it names none.
	Implied bool
}

// Rule is one entry under protect, with its defaults filled in.
// It protects either a Column, or a Total over each group of rows that agree on Per.
type Rule struct {
	Table  TableName
	Column string
	// State is set if the column holds a status, an owner or a serial number, which is never added up.
	State bool
	// Key is set for a rule on Redis keys, and Field if those are hashes. Table and Column then only make its name.
	Key, Field string
	Total      string
	Per        []string
	// OncePer marks the total that once_per stands for: a count of at most 1. During then has the start and end of a row's time, if it has one.
	OncePer bool
	During  []string
	// Join is the SQL for a total's parent table.
	Join string
	// Message replaces the text of the refusals that a buyer may see.
	Message string
	Mode    Mode
	// Where is the SQL condition for the rows that the rule covers; empty covers all.
	Where    string
	Min, Max Bound
	// Step is the change that every purchase makes; NULL when unset.
	Step        number.Number
	Version     string
	Connections Connections
	// Orders is the table in which the app saves an order before it takes the stock, if the rule names one.
	Orders         TableName
	Remember       time.Duration
	Hold           time.Duration
	AlwaysLock     bool // lock_reads: always
	RefuseZeroRows bool // zero_rows: refuse
	WriteAtCommit  bool // write_at: commit
	CheckAtCommit  bool // check_at: commit
	LatestBase     bool // base: latest
	AllowOversell  bool // on_oversell: allow
	// InTime is the operator's word that the app respects the rule's refusals, whatever else their requests save.
	InTime bool
	// Wait is how long a write that does not fit a total waits for room.
	Wait time.Duration
	// Exempt lists the accounts whose writes are recorded and not checked.
	Exempt []string
	// Label is its Counter, and in brackets what tells it from other rules with the same.
	Label string
}

// Name identifies the rule in messages, audit records and metrics. No two rules share one.
func (r *Rule) Name() string {
	if r.Label == "" {
		return r.Counter()
	}
	return r.Label
}

// CounterIn undoes Name.
func CounterIn(name string) string {
	counter, _, _ := strings.Cut(name, " [")
	return counter
}

// Counter names what the rule protects: shop.stock.qty, shop.orders(user_id,voucher_id) or shop.moves.SUM(n) per item_id.
func (r *Rule) Counter() string {
	switch {
	case r.OncePer:
		return r.Table.String() + "(" + strings.Join(r.Per, ",") + ")"
	case r.IsTotal():
		return r.Table.String() + "." + r.Total + " per " + cmp.Or(strings.Join(r.Per, ","), "table")
	}
	return r.Table.String() + "." + r.Column
}

// Target stands for the rule's rows where they are not known one by one.
func (r *Rule) Target() RowRead { return RowRead{Rule: r, Row: Row{Counter: r.Counter()}} }

// ColumnKey is the key that names Column in the configuration.
func (r *Rule) ColumnKey() string {
	if r.State {
		return "state"
	}
	return "column"
}

// IsTotal is false for a rule on a column.
func (r *Rule) IsTotal() bool { return r.Total != "" }

// HasFloor reports whether taking rows out of a total can break its min. A count cannot go below 0.
func (r *Rule) HasFloor() bool {
	return r.Min.SQL != "" && (r.Min.SQL != "0" || !strings.HasPrefix(strings.ToUpper(r.Total), "COUNT"))
}

// LocksCommit reports whether a total's writers check it last under a lock that covers their COMMIT. Bookings always do.
// They never have room to spare, so while DDL hides the uncommitted rows, that is how the later of two rivals learns of the earlier.
func (r *Rule) LocksCommit() bool { return r.CheckAtCommit || r.During != nil }

// Direction is the sign of a purchase's change, or 0 if the rule leaves it open.
func (r *Rule) Direction() int {
	switch {
	case !r.Step.IsNull():
		return r.Step.Sign()
	case r.Max.SQL == "":
		return -1
	case r.Min.SQL == "" || r.Min.Implied:
		return 1
	}
	return 0
}

// TakeSign is the sign of a take. Where the rule leaves the direction open, a take lowers the value.
func (r *Rule) TakeSign() int { return cmp.Or(r.Direction(), -1) }

// Oversells reports whether the rule lets a move with this sign past its bound. Where the direction is open, either may be a take.
func (r *Rule) Oversells(sign int) bool { return r.AllowOversell && sign*r.Direction() >= 0 }

// ByRoom reports whether readers wait only for a row that is scarce.
func (r *Rule) ByRoom() bool { return r.Policy().Turns == ScarceRows }

// Claims reports whether an INSERT into Orders is checked against the rows that its request has read.
func (r *Rule) Claims() bool { return r.Orders.Name != "" && r.ByRoom() }

// Stricter picks the rule that a refusal should name: one that is enforced, if there is one. Either may be nil.
func Stricter(a, b *Rule) *Rule {
	if a == nil || !a.Enforced() && b != nil && b.Enforced() {
		return b
	}
	return a
}

// HasStep reports whether every purchase takes the same amount.
func (r *Rule) HasStep() bool { return !r.Step.IsNull() }
