package rules

import (
	"iter"
	"slices"
	"strings"

	"stockgate/internal/sqlsyntax"
)

// source is one table of a statement.
type source struct {
	table *protected // nil if it has no rules
	// qualifier is the app's own spelling of what goes before a column's name.
	qualifier sqlsyntax.Span
	// name is the alias, or else the table's name. schema is set only without an alias.
	name, schema string
	// reference is the table's name with its partitions, without the alias.
	reference sqlsyntax.Span
	// query is what gives a derived table its rows. Only a read sets derived, and with it table.
	query   sqlsyntax.Span
	derived *derivation
}

func (s *source) column(c *Column) expr { return expr{{kind: columnPart, cell: cell{s, c}}} }

func (s *source) keyColumns() []expr {
	columns := make([]expr, len(s.table.primary))
	for i, column := range s.table.primary {
		columns[i] = s.column(column)
	}
	return columns
}

// tableAt reads a table's name, and returns the index after it.
func (p *planner) tableAt(i int) (*source, int) {
	if p.Is(i, ".") { // ODBC's spelling of the default database
		i++
	}
	s := &source{name: p.Name(i), schema: p.schema, qualifier: sqlsyntax.Span{From: i, To: i + 1}}
	if p.Is(i+1, ".") && p.IsName(i+2) {
		s.schema, s.name, s.qualifier.To = s.name, p.Name(i+2), i+3
	}
	if s.qualifier.Len() > 1 || !slices.Contains(p.common, s.name) {
		name := p.set.fold(TableName{s.schema, s.name})
		s.table = p.set.tables[name]
		p.plan.NeedsSchema = p.plan.NeedsSchema || p.set.lacking[name]
	}
	s.reference = s.qualifier
	if next := s.reference.To; p.Is(next, "partition") {
		s.reference.To = p.Next(next + 1)
	}
	return s, s.reference.To
}

var notAliases = wordSet(`cross for force ignore inner join left natural on right straight_join use using set where read`)

// readSources adds the tables of a FROM clause to the planner's.
func (p *planner) readSources(span sqlsyntax.Span) {
	expected := true
	for i := span.From; i < span.To && len(p.sources) < mostTables; {
		switch {
		case p.Is(i, ",", "straight_join"), p.Is(i, "join") && !p.Is(i-1, "for"):
			expected, i = true, i+1
		case !expected, p.Is(i, "lateral"):
			i = p.Next(i)
		case p.Is(i, "{"):
			i += 2 // { OJ
		case p.Is(i, "(") && !p.IsSubquery(i):
			p.readSources(p.Inside(i))
			expected, i = false, p.Next(i)
		default:
			expected, i = false, p.readSource(i, span.To)
		}
	}
}

func (p *planner) readSource(i, end int) int {
	s := &source{}
	switch {
	case p.Is(i, "("):
		s.query, i = p.Inside(i), p.Next(i)
	case p.Is(i+1, "(") && p.Is(i, "json_table"):
		i = p.Next(i + 1)
	default:
		s, i = p.tableAt(i)
	}
	if p.Is(i, "as", "=") {
		i++
	}
	if i < end && p.IsName(i) && (p.Kind(i) == sqlsyntax.Name || !notAliases[lowerText(p.Statement, i)]) {
		s.name, s.schema, s.qualifier = p.Name(i), "", sqlsyntax.Span{From: i, To: i + 1}
		i++
	}
	p.sources = append(p.sources, s)
	return i
}

// dotted reads a name of up to three parts, the last of which may be a star.
func (p *planner) dotted(i int) (names []string, next int) {
	for names = append(names, p.Name(i)); p.Is(i+1, ".") && (p.IsName(i+2) || p.Is(i+2, "*")); i += 2 {
		names = append(names, p.Name(i+2))
	}
	return names, i + 1
}

// sourceNamed finds the table that a column's qualifiers mean.
func (p *planner) sourceNamed(qualifiers []string) *source {
	for _, same := range []func(a, b string) bool{func(a, b string) bool { return a == b }, strings.EqualFold} {
		for _, s := range p.sources {
			if same(s.name, qualifiers[len(qualifiers)-1]) && (len(qualifiers) == 1 || s.schema == "" || same(s.schema, qualifiers[0])) {
				return s
			}
		}
	}
	return nil
}

// resolve finds the column of a protected table that names mean. A bare name
// that another table has as well is an error to the server.
func (p *planner) resolve(names []string) (cell, bool) {
	last := len(names) - 1
	candidates := p.sources
	if last > 0 {
		candidates = []*source{p.sourceNamed(names[:last])}
	}
	for _, s := range candidates {
		if s != nil && s.table != nil {
			if column := s.columnNamed(names[last]); column != nil {
				return cell{s, column}, true
			}
		}
	}
	return cell{}, false
}

// columnAt recognises a reference to a column of a protected table within an
// expression. If none starts at i, next is i.
func (p *planner) columnAt(i int) (at cell, next int) {
	// After an operand a word is a keyword or an alias: INTERVAL 1 day, CAST(x AS date).
	if !p.IsName(i) || p.Is(i-1, ".", "as", "collate") || p.IsValue(i-1) || p.Is(i-1, ")") || p.Kind(i-1) == sqlsyntax.Name || p.IsEnd(i) {
		return cell{}, i
	}
	names, next := p.dotted(i)
	at, found := p.resolve(names)
	if !found || p.Is(next, "(") || p.Kind(i) == sqlsyntax.Word && reservedInExpressions[lowerText(p.Statement, i)] {
		return cell{}, i
	}
	return at, next
}

// reservedInExpressions are never columns unless quoted, whatever the table has.
var reservedInExpressions = wordSet(`and between binary case default div else false in interval is like mod not null or
	then true when xor`)

// isColumn recognises a span that is one column and no more.
func (p *planner) isColumn(span sqlsyntax.Span) (cell, bool) {
	span = p.Bare(span)
	at, next := p.columnAt(span.From)
	return at, next == span.To && next > span.From
}

// mentions reports whether span refers to the column, outside subqueries.
func (p *planner) mentions(span sqlsyntax.Span, at cell) bool {
	for reference := range p.references(span) {
		if reference.kind == columnPart && reference.cell == at {
			return true
		}
	}
	return false
}

// references yields the parts of span that name a column, outside subqueries.
func (p *planner) references(span sqlsyntax.Span) iter.Seq[part] {
	return func(yield func(part) bool) {
		for i := span.From; i < span.To; {
			reference := part{kind: incomingPart}
			var next int
			if reference.cell, next = p.incomingAt(i); next == i {
				reference.kind = columnPart
				reference.cell, next = p.columnAt(i)
			}
			switch {
			case next > i:
				if reference.span, i = (sqlsyntax.Span{From: i, To: next}), next; !yield(reference) {
					return
				}
			case p.IsSubquery(i):
				i = p.Next(i)
			case p.Is(i, "default", "values", "value") && p.Is(i+1, "("):
				i = p.Next(i + 1)
			default:
				i++
			}
		}
	}
}

// expr is span with its references to columns set apart. Subqueries stay whole.
func (p *planner) expr(span sqlsyntax.Span) expr {
	var e expr
	from := span.From
	for reference := range p.references(span) {
		if reference.span.From > from {
			e = append(e, tokens(sqlsyntax.Span{From: from, To: reference.span.From})...)
		}
		e, from = append(e, reference), reference.span.To
	}
	if from < span.To {
		e = append(e, tokens(sqlsyntax.Span{From: from, To: span.To})...)
	}
	return e
}
