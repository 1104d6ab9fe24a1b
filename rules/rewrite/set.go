// Package rewrite turns a plan into SQL: a read with the columns that show its rows, the probes that find the rows
// of a write, and the write with the checks that its verdicts ask for. It does no I/O.
package rewrite

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"stockgate/internal/common/shard"
	"stockgate/internal/sqlsyntax"
	"stockgate/rules"
	"stockgate/rules/plan"
	"stockgate/rules/schema"
)

// The plan cache holds at most this many shapes of at most this length.
const (
	cachedPlans  = 2048
	LongestShape = 8 << 10
)

// bulkText is the length from which a scan for names is worth its cost, since
// a protected table's name may be only in another table's data.
const bulkText = 64 << 10

// Set plans statements under one state of the rules and the schema, and keeps the plans. It is safe for concurrent use.
type Set struct {
	plans *plan.Set
	watch *sqlsyntax.Watchlist
	cache shard.Cache[planKey, *Plan]
}

type planKey struct {
	shape, database string
	dialect         sqlsyntax.Dialect
}

// Plan is a plan.Plan that is ready to give SQL.
type Plan struct {
	// Shape is the statement without its literals, cut short past LongestShape.
	Shape                      string
	Read                       *Read
	Write                      *Write
	Removal                    *Removal
	Refusal                    *rules.Refusal
	Hidden                     []rules.HiddenRead
	NeedsSchema, OnlyProtected bool
}

// Passes reports whether the statement runs as it is, whatever its values.
func (p *Plan) Passes() bool {
	return p.Read == nil && p.Write == nil && p.Removal == nil && p.Refusal == nil
}

// NewSet binds rules to the catalog.
func NewSet(all []rules.Rule, catalog *schema.Catalog) *Set {
	s := &Set{plans: plan.NewSet(all, catalog), cache: shard.NewCache[planKey, *Plan](cachedPlans)}
	s.watch = sqlsyntax.NewWatchlist(slices.Collect(maps.Keys(s.plans.Names))...)
	return s
}

// MayName is false if text cannot name a protected table. It is quick, and does not allocate.
func (s *Set) MayName(text []byte) bool { return s.watch.Matches(text) }

// Limits bound a statement that must be parsed.
type Limits struct{ Size, Nesting int }

// Plan parses one statement and says what it does, with database as the default one.
// The Statement may be nil if the plan Passes or has a Refusal.
func (s *Set) Plan(text []byte, database string, dialect sqlsyntax.Dialect, limits Limits) (*Plan, *sqlsyntax.Statement) {
	if len(text) > limits.Size {
		return s.pastLimit(text, dialect, fmt.Sprintf("the statement has %d bytes, and limits.statement_size is %d", len(text), limits.Size)), nil
	}
	if len(text) > bulkText && s.concerned(text, dialect) == nil {
		return &Plan{}, nil
	}
	st := sqlsyntax.Parse(text, dialect)
	if st.Depth > limits.Nesting {
		return s.pastLimit(text, dialect, fmt.Sprintf("the statement nests %d deep, and limits.nesting is %d", st.Depth, limits.Nesting)), nil
	}
	key := planKey{st.Shape(LongestShape), database, dialect}
	ready, cached := s.cache.Get(key)
	if !cached {
		p := s.plans.Plan(st, st.Tree(), database)
		ready = &Plan{Shape: dialect.Decode(key.shape), Read: newRead(p.Read), Write: newWrite(p.Write), Removal: (*Removal)(p.Removal),
			Refusal: p.Refusal, Hidden: p.Hidden, NeedsSchema: p.NeedsSchema, OnlyProtected: p.OnlyProtected}
		if len(key.shape) <= LongestShape {
			s.cache.Put(key, ready)
		}
	}
	return ready, st
}

// pastLimit refuses a statement that may concern a rule.
func (s *Set) pastLimit(text []byte, dialect sqlsyntax.Dialect, cause string) *Plan {
	if rule := s.concerned(text, dialect); rule != nil {
		return &Plan{Refusal: rule.Unsupported(cause)}
	}
	return &Plan{}
}

// concerned returns a rule on a table that the statement names outside its
// data, or may name in the SQL that it runs. It keeps no tokens.
func (s *Set) concerned(text []byte, dialect sqlsyntax.Dialect) (rule *rules.Rule) {
	executes := false
	for name := range sqlsyntax.Names(text, dialect) {
		rule = rules.Stricter(rule, s.plans.Names[strings.ToLower(name)])
		if rule != nil && rule.Enforced() {
			return rule
		}
		executes = executes || strings.EqualFold(name, "execute")
	}
	if executes && sqlsyntax.Classify(text, dialect) == sqlsyntax.Call {
		for _, other := range s.plans.Names {
			rule = rules.Stricter(rule, other)
		}
	}
	return rule
}
