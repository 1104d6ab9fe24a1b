package rewrite

import (
	"slices"

	"stockgate/internal/common/number"
	"stockgate/internal/sqlsyntax"
	"stockgate/rules"
	"stockgate/rules/schema"
)

var (
	mysqlDialect   = sqlsyntax.Dialect{Version: 80403, Charset: "utf8mb4"}
	mariaDBDialect = sqlsyntax.Dialect{MariaDB: true, Version: 101111, Charset: "utf8mb4"}
	usualLimits    = Limits{Size: 32 << 20, Nesting: 1000}
)

// shopSet binds rules to the tables that testdata/writes.txt describes.
func shopSet(all ...rules.Rule) *Set {
	integer := func(name string) schema.Column {
		return schema.Column{Name: name, Kind: schema.Integer, Type: "int", Default: "0"}
	}
	varchar := func(name string) schema.Column {
		return schema.Column{Name: name, Kind: schema.Text, Type: "varchar", Length: 20, Charset: "utf8mb4", Collation: "utf8mb4_general_ci", Default: "NULL", Nullable: true}
	}
	catalog := &schema.Catalog{Tables: map[rules.TableName]*schema.Table{}}
	for name, columns := range map[string][]schema.Column{
		"stock":  {integer("id"), varchar("sku"), integer("qty"), integer("cap"), integer("version")},
		"meta":   {integer("id"), varchar("k"), varchar("v")},
		"orders": {integer("id"), integer("user_id"), varchar("code")},
	} {
		table := &schema.Table{Name: rules.TableName{Schema: "shop", Name: name}, Columns: columns, Key: []string{"id"},
			Indexes: []schema.Index{{Columns: []string{"id"}, Unique: true}}, Transactional: true, NoTriggers: true}
		catalog.Tables[table.Name] = table
	}
	return NewSet(all, catalog)
}

// busySet has a rule of each kind.
func busySet() *Set {
	zero := rules.Bound{SQL: "0", Implied: true}
	return shopSet(
		rules.Rule{Table: rules.TableName{Schema: "shop", Name: "stock"}, Column: "qty", Mode: rules.Rewrite, Min: zero, Max: rules.Bound{SQL: "NULLIF(cap, 0)"}, Version: "version", RefuseZeroRows: true},
		rules.Rule{Table: rules.TableName{Schema: "shop", Name: "meta"}, Column: "v", Mode: rules.Lock, Min: zero, Where: "k = '_stock'"},
		rules.Rule{Table: rules.TableName{Schema: "shop", Name: "orders"}, Total: "COUNT(*)", Per: []string{"user_id", "code"}, OncePer: true, Max: rules.Bound{SQL: "1"}, Mode: rules.Lock},
	)
}

// outcome is what the proxy would send for a statement.
type outcome struct {
	plan    *Plan
	probes  []Query
	changes []*rules.Change
	refusal *rules.Refusal
	// guarded is empty if the statement goes as it is.
	guarded Query
}

// probeCells is a probe's row for a covered row with an integer key.
func probeCells(key, current, value string, absolute bool) Cells {
	cells := make(Cells, probeKey+1)
	cells[probeTuple], cells[probeRule], cells[probeKey] = []byte("0"), []byte("0"), []byte(key)
	cells[probeCurrent], cells[probeValue], cells[probeAbsolute] = []byte(current), []byte(value), []byte("0")
	if absolute {
		cells[probeAbsolute] = []byte("1")
	}
	return cells
}

// play takes a statement through the steps that the proxy does. Each probe finds rows, and each change has base.
func play(set *Set, sql string, dialect sqlsyntax.Dialect, rows []Cells, base rules.Base) (o outcome) {
	var st *sqlsyntax.Statement
	o.plan, st = set.Plan([]byte(sql), "shop", dialect, usualLimits)
	if o.refusal = o.plan.Refusal; o.plan.Write == nil {
		return o
	}
	s := o.plan.Write.Execute(&Call{Statement: st})
	if s == nil {
		return o
	}
	ask := func(probes []Probe, rows []Cells) {
		for _, probe := range probes {
			o.probes = append(o.probes, probe.Query)
			probe.Learn(rows)
		}
	}
	ask(s.Probes(false), rows)
	ask(s.Holds(), rows)
	for _, keys := range s.TotalChecks(Probing{}) {
		ask(keys.Probes, nil)
		if ask(keys.Holds(), nil); keys.Refusal != nil {
			o.refusal = keys.Refusal
			return o
		}
	}
	o.changes = s.Changes()
	for _, c := range o.changes {
		if c.Verdict = rules.Decide(c, base, c.Rule.Mode); c.Row.Key == "" {
			c.Verdict = rules.Decide(c, rules.Base{}, c.Rule.Mode)
		}
	}
	o.guarded, o.refusal = s.Guarded()
	_, _, _ = s.NewRows(), s.NoMatch(), s.Rows()
	if m, ok := s.Mergeable(); ok {
		m.Merged(slices.Repeat([]Mergeable{m}, 2))
	}
	return o
}

// playStale plays a statement whose probes find one row, which was read as 10 and holds 8.
func playStale(set *Set, sql string, dialect sqlsyntax.Dialect) outcome {
	return play(set, sql, dialect, []Cells{probeCells("1", "8", "9", true)}, rules.Base{Certainty: rules.Known, Value: number.Int(10)})
}
