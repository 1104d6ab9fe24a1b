package rules

import (
	"fmt"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"

	"stockgate/internal/sqlsyntax"
)

// The plan cache holds at most this many shapes of at most this length.
const (
	cachedPlans  = 2048
	LongestShape = 8 << 10
)

// bulkText is the length from which a scan for names is worth its cost, since
// a protected table's name may be only in another table's data.
const bulkText = 64 << 10

// Set is the rules as they apply to one state of the schema. It is safe for concurrent use.
type Set struct {
	Server Server

	rules  []Rule
	tables map[TableName]*protected
	// lacking has the tables that do not exist, or are without a column that a rule protects.
	lacking map[TableName]bool
	// names maps a protected table's lower-case name to a rule on it.
	names map[string]*Rule
	watch *sqlsyntax.Watchlist
	plans *lru.Cache[planKey, *Plan]
}

type planKey struct {
	shape, schema string
	dialect       sqlsyntax.Dialect
}

// Plan is what a statement of one shape does to protected tables. At most one
// of Read, Write and Refusal is set; none, if the statement passes as it is.
type Plan struct {
	// Shape is the statement without its literals, cut short past LongestShape.
	Shape   string
	Read    *Read
	Write   *Write
	Refusal *Refusal
	// Unlearnable lists the counters that the statement returns in a way that hides their rows.
	Unlearnable []string
	// NeedsSchema is set when the plan could be wrong, and not merely fail, if
	// the schema has changed since the Set was made.
	NeedsSchema bool
}

// NewSet binds rules to the catalog.
func NewSet(rules []Rule, catalog *Catalog) *Set {
	s := &Set{Server: catalog.Server, rules: rules,
		tables: map[TableName]*protected{}, lacking: map[TableName]bool{}, names: map[string]*Rule{}}
	s.plans, _ = lru.New[planKey, *Plan](cachedPlans) // fails only for a size below 1
	byTable, definitions := map[TableName][]*Rule{}, map[TableName]*Table{}
	var names []string
	for i := range rules {
		rule, name := &rules[i], s.fold(rules[i].Table)
		byTable[name], definitions[name] = append(byTable[name], rule), catalog.Tables[rule.Table]
		lower := strings.ToLower(name.Name)
		s.names[lower] = stricter(s.names[lower], rule)
		names = append(names, name.Name)
	}
	for name, table := range definitions {
		if table != nil {
			s.tables[name] = compile(table, byTable[name])
		}
		s.lacking[name] = table == nil || s.tables[name].lacking
	}
	s.watch = sqlsyntax.NewWatchlist(names...)
	return s
}

// stricter picks the rule that a refusal should name: one that is enforced, if there is one.
func stricter(a, b *Rule) *Rule {
	if a == nil || !a.Enforced() && b != nil && b.Enforced() {
		return b
	}
	return a
}

// Rules returns the rules in the order of the configuration. Callers must not change them.
func (s *Set) Rules() []Rule { return s.rules }

func (s *Set) fold(name TableName) TableName {
	if s.Server.FoldNames {
		return TableName{strings.ToLower(name.Schema), strings.ToLower(name.Name)}
	}
	return name
}

// MayName is false if text cannot name a protected table. It is quick, and does not allocate.
func (s *Set) MayName(text []byte) bool { return s.watch.Matches(text) }

// Limits bound a statement that must be parsed.
type Limits struct{ Size, Nesting int }

// Plan parses one statement and says what it does, with schema as the default database.
// The Statement may be nil unless the plan has a Read or a Write.
func (s *Set) Plan(text []byte, schema string, dialect sqlsyntax.Dialect, limits Limits) (*Plan, *sqlsyntax.Statement) {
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
	key := planKey{st.Shape(LongestShape), schema, dialect}
	plan, cached := s.plans.Get(key)
	if !cached {
		plan = &Plan{Shape: dialect.Decode(key.shape)}
		(&planner{Statement: st, set: s, schema: schema, plan: plan}).statement(st.All())
		if len(key.shape) <= LongestShape {
			s.plans.Add(key, plan)
		}
	}
	return plan, st
}

// pastLimit refuses a statement that may concern a rule.
func (s *Set) pastLimit(text []byte, dialect sqlsyntax.Dialect, cause string) *Plan {
	if rule := s.concerned(text, dialect); rule != nil {
		return &Plan{Refusal: &Refusal{Rule: rule, Reason: Unsupported, Cause: cause}}
	}
	return &Plan{}
}

// concerned returns a rule on a table that the statement names outside its
// data, or may name in the SQL that it runs. It keeps no tokens.
func (s *Set) concerned(text []byte, dialect sqlsyntax.Dialect) (rule *Rule) {
	executes := false
	for name := range sqlsyntax.Names(text, dialect) {
		rule = stricter(rule, s.names[strings.ToLower(name)])
		executes = executes || strings.EqualFold(name, "execute")
	}
	if executes && sqlsyntax.Classify(text, dialect) == sqlsyntax.Call {
		for i := range s.rules {
			rule = stricter(rule, &s.rules[i])
		}
	}
	return rule
}
