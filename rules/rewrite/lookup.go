package rewrite

import (
	"stockgate/internal/sqlsyntax"
	"stockgate/rules"
	"stockgate/rules/plan"
)

// Lookup is a SELECT of protected rows that the proxy makes for its own use.
type Lookup struct {
	Query
	target *plan.ReadTarget
}

func (l Lookup) list() expr {
	return commas(append(hiddenColumns(l.target), keyColumns(l.target.Source)...))
}

// Rows reads the lookup's result. It leaves out rows that no rule covers.
func (l Lookup) Rows(rows []Cells) (reads []rules.RowRead) {
	d := &Decoder{read: &Read{Read: &plan.Read{Query: &sqlsyntax.Query{}}}}
	for _, row := range rows {
		reads = d.decode(reads, l.target, row, nil)
	}
	return reads
}

// Lookup finds a row whose key an app's connection returned in resultCharset. The Lookup reads the result of the Look.
// It reports false if no rule protects the row's column any longer.
func (s *Set) Lookup(read rules.RowRead, resultCharset string) (Lookup, Look, bool) {
	table := s.plans.Table(read.Rule.Table)
	if table == nil || len(read.Row.Key.Values()) != len(table.Primary) || table.Counter(table.Column(read.Rule.Column)) == nil {
		return Lookup{}, Look{}, false
	}
	l := Lookup{target: &plan.ReadTarget{Counter: table.Counter(table.Column(read.Rule.Column)), Source: ownSource(table)}}
	key := isKey(l.target.Source, read.Row.Key, &Call{ResultCharset: resultCharset})
	return l, Look{columns: hiddenKey + len(table.Primary), selects: []expr{sqlf("SELECT % FROM % WHERE %", l.list(), tableName(table), key)}}, true
}

// Removal is a DELETE of rows with protected columns.
type Removal plan.Removal

// Lookups find the rows that the statement is about to delete, and lock them if lock is set.
// They are for those columns whose names wanted accepts.
func (r *Removal) Lookups(call *Call, lock bool, wanted func(*rules.Rule) bool) (lookups []Lookup) {
	for _, t := range r.Targets {
		if !wanted(t.Strictest) || call.excludes(r.Rows.Conditions, t.Source, t.Rules) {
			continue
		}
		l := Lookup{target: t}
		l.Query = call.render(call.selectLocked(r.Rows, l.list(), t.Source, lock))
		lookups = append(lookups, l)
	}
	return lookups
}
