package sqlsyntax

import (
	"slices"
	"strings"
)

// Aggregates has the functions that make one value of many rows.
var Aggregates = WordSet(`avg bit_and bit_or bit_xor count group_concat json_arrayagg json_objectagg max min
	std stddev stddev_pop stddev_samp sum var_pop var_samp variance`)

// MostTables is more than a server takes in one join.
const MostTables = 64

func (s *Statement) query(span Span) *Query {
	q, p := &Query{Span: span, LockAt: span.To}, s.parser(span)
	p.with(q)
	parts := s.Split(p.rest(), "union", "except", "intersect")
	switch {
	case len(parts) > 1:
		for _, part := range parts {
			if s.Is(part.From, "all", "distinct") {
				part.From++
			}
			q.Parts = append(q.Parts, s.query(part))
		}
	case p.take("select"):
		p.selection(q)
	case p.take("table"):
		q.Parts = []*Query{p.wholeTable()}
	case p.take("values"):
		q.Others = s.loose(p.rest())
	default:
		if inside, ok := p.group("("); ok && p.done() && q.With.Len() == 0 {
			return s.query(inside)
		} else if ok {
			q.Parts = []*Query{s.query(inside)}
		}
		q.Others = s.loose(p.rest())
	}
	return q
}

// wholeTable reads the table of TABLE or HANDLER as a SELECT of all its columns.
func (p *parser) wholeTable() *Query {
	return &Query{Items: []Item{{Expr: &Expr{Op: Star}}}, Tables: []*Table{p.tableName()}}
}

func (p *parser) with(q *Query) {
	from := p.at
	if p.take("with") {
		p.take("recursive")
		for more := true; more && !p.done(); more = p.take(",") {
			table := &Table{Alias: p.Name(p.at)}
			p.at++
			table.Columns = p.names()
			p.take("as")
			if inside, ok := p.group("("); ok {
				table.Rows = p.query(inside).Expr()
				q.Common = append(q.Common, table)
			}
		}
	}
	q.With = Span{from, p.at}
}

// names reads a list of columns in parentheses, if there is one.
func (p *parser) names() (names []string) {
	inside, _ := p.group("(")
	for _, item := range p.List(inside) {
		names = append(names, p.Name(item.To-1))
	}
	return names
}

var selectOptions = strings.Fields(`all distinct distinctrow high_priority straight_join sql_small_result
	sql_big_result sql_buffer_result sql_cache sql_no_cache sql_calc_found_rows`)

func (p *parser) selection(q *Query) {
	for p.take(selectOptions...) {
		q.Distinct = q.Distinct || p.Is(p.at-1, "distinct", "distinctrow")
		q.Positional = q.Positional || p.Is(p.at-1, "sql_calc_found_rows")
	}
	q.List = p.clause()
	q.Items = p.items(q.List)
	p.clauses(q)
	for _, e := range q.Exprs() {
		e.Walk(func(e *Expr) bool {
			window := e.Applies("over")
			q.Positional, q.Grouped = q.Positional || window, q.Grouped || e.Op == Function && Aggregates[e.Name]
			return !window
		})
	}
}

// clause moves to the start of the next clause, and returns what it has passed.
func (p *parser) clause() Span {
	from := p.at
	for !p.done() && !p.startsClause() {
		p.at = min(p.Next(p.at), p.end)
	}
	return Span{from, p.at}
}

func (p *parser) startsClause() bool {
	switch i := p.at; {
	case p.Kind(i) != Word:
		return false
	case p.peek("from"):
		return !p.Is(i-1, "system_time")
	case p.peek("group", "order"):
		return p.Is(i+1, "by") && !p.Is(i-1, "for") // USE INDEX FOR ORDER BY
	case p.peek("for"):
		return p.Is(i+1, "update", "share")
	case p.peek("lock"):
		return p.Is(i+1, "in")
	case p.peek("window"):
		return p.Is(i+2, "as")
	}
	return p.peek("where", "having", "limit", "into", "procedure", "fetch")
}

func (p *parser) clauses(q *Query) {
	for !p.done() {
		at, word := p.at, p.Lower(p.at)
		p.at++
		switch body := p.clause(); word {
		case "from":
			p.tables(q, body)
		case "where":
			q.Filter, q.Where = body, p.Expr(body)
		case "into":
			if q.Into, q.ToFile = body, p.Is(body.From, "outfile", "dumpfile"); !q.ToFile {
				q.Targets = p.loose(body)
			}
			if q.From.Len() > 0 {
				q.LockAt = at
			}
		case "for", "lock":
			q.Locking, q.Impatient = true, q.Impatient || p.Has(body, "nowait", "skip", "wait")
		case "window", "fetch":
			q.Positional, q.Limited = true, q.Limited || word == "fetch"
		case "procedure":
			q.Parts = []*Query{{Items: q.Items, Tables: q.Tables}}
		default:
			q.Others = append(q.Others, p.loose(body)...)
			q.GroupBy, q.Having, q.Limited = q.GroupBy || word == "group", q.Having || word == "having", q.Limited || word == "limit"
			q.Positional = q.Positional || p.Has(body, "offset") || word == "limit" && len(p.List(body)) > 1
		}
	}
	if q.Grouped = q.GroupBy; q.Where == nil {
		q.Filter = Span{q.From.To, q.From.To}
	}
}

func (s *Statement) items(list Span) (items []Item) {
	for _, span := range s.List(list) {
		p := s.parser(span)
		item := Item{Expr: p.expr(0)}
		p.take("as")
		switch last := p.at == span.To-1; {
		case last && s.IsName(p.at):
			item.Alias = s.Name(p.at)
		case last && s.IsValue(p.at):
			item.Alias = s.Content(p.at)
		case !p.done():
			item.Expr = &Expr{Span: span, Args: []*Expr{item.Expr, s.Expr(p.rest())}}
		}
		items = append(items, item)
	}
	return items
}

// tables reads a FROM clause.
func (s *Statement) tables(q *Query, span Span) {
	p, expected := s.parser(span), true
	for !p.done() && len(q.Tables) < MostTables {
		switch {
		case p.take(",", "straight_join"), !p.Is(p.at-1, "for") && p.take("join"):
			expected = true
		case !expected && p.take("on"):
			q.Others = append(q.Others, p.expr(0))
		case !expected, p.peek("lateral"):
			p.at = p.Next(p.at)
		case p.take("{"):
			p.take("oj")
		case p.peek("(") && !p.nestsQuery(p.at) && p.Next(p.at) > p.at+1:
			s.tables(q, p.Inside(p.at))
			expected, p.at = false, p.Next(p.at)
		default:
			expected, q.Tables = false, append(q.Tables, p.table())
		}
	}
	q.From = span
}

// nestsQuery tells ((SELECT 1)) from ((SELECT 1) a, b).
func (s *Statement) nestsQuery(i int) bool {
	for s.Is(i+1, "(") && s.Next(i+1) == s.Next(i)-1 {
		i++
	}
	return s.startsQuery(s.Inside(i))
}

var notAliases = strings.Fields(`cross for force ignore inner join left natural on right straight_join use using`)

func (p *parser) table() *Table {
	t := &Table{Lateral: p.Is(p.at-1, "lateral")}
	if p.peek("(") || p.peek("json_table") && p.Is(p.at+1, "(") {
		t.Rows = p.primary()
		t.Lateral = t.Lateral || t.Rows.Op == Function
	} else {
		t = p.tableName()
	}
	if p.take("as", "="); !p.done() && p.IsName(p.at) && !p.peek(notAliases...) {
		t.Alias, t.Qualifier = p.Name(p.at), Span{p.at, p.at + 1}
		if p.at++; t.Rows != nil {
			t.Columns = p.names()
		}
	}
	return t
}

func (p *parser) tableName() *Table {
	p.take(".")
	t, from := &Table{}, p.at
	path := slices.Concat([]string{"", ""}, p.path())
	t.Schema, t.Name, t.Qualifier = path[len(path)-2], path[len(path)-1], Span{from, p.at}
	if p.take("partition") {
		p.group("(")
	}
	t.Reference = Span{from, p.at}
	return t
}
