package sqlsyntax

import "stockgate/internal/common/collect"

// Tree parses the statement. The tree points at tokens by their indexes, so it serves every statement of the same Shape.
// Its depth, and that of the parser's calls, is in step with Depth, which the caller should look at first.
func (s *Statement) Tree() *Tree { return s.tree(s.All()) }

// Body parses the text of a stored program as a Block.
func (s *Statement) Body() *Tree { return s.block(&Tree{Span: s.All()}) }

func (s *Statement) tree(span Span) *Tree {
	for s.Is(span.From, "set") && s.Is(span.From+1, "statement") {
		span.From = min(s.Find(span, "for")+1, span.To)
	}
	t, p, verb := &Tree{Span: span}, s.parser(span), span.From
	if p.peek("with") {
		verb = s.Find(span, "update", "delete")
		if verb == span.To || s.Is(verb-1, "for") {
			verb = span.From
		}
	}
	switch {
	case p.peek("analyze") || p.peek("explain", "describe", "desc") && s.Is(span.From+1, "analyze"),
		!p.peek("call", "{") && Classify(s.Source(span), s.Dialect) == Call:
		return s.block(t)
	case s.Is(verb, "update"):
		p.update(t)
	case s.Is(verb, "delete"):
		p.delete(t)
	case p.peek("insert", "replace"):
		p.insert(t)
	case p.peek("load") && s.Is(verb+1, "data", "xml"):
		p.load(t)
	case p.peek("select", "with", "(", "table", "values"):
		t.Form, t.Query = Selection, s.query(span)
	case p.take("handler"):
		t.Exprs = []*Expr{p.wholeTable().Expr()}
	case p.peek("create") && s.Find(span, "table") <= verb+4 && s.Has(span, "select"): // which copies values
		t.Exprs = []*Expr{s.query(Span{s.Find(span, "select"), span.To}).Expr()}
	case p.peek("set", "do", "call", "{"):
		t.Exprs = s.scattered(span)
	}
	// A semicolon hides a second statement.
	t.Opaque = t.Opaque || s.Has(span, ";")
	return t
}

// scattered makes out the expressions in text that is not one. A CALL is a Function, with or without parentheses.
func (s *Statement) scattered(span Span) (exprs []*Expr) {
	for p := s.parser(span); !p.done(); {
		called := p.take("call")
		e := p.expr(0)
		if called && e.Op == Column {
			e.Op = Function
		}
		exprs = append(exprs, e)
	}
	return exprs
}

func (s *Statement) block(t *Tree) *Tree {
	t.Form = Block
	from := t.From
	for i := from; i < t.To; i++ {
		t.Dynamic = t.Dynamic || s.Is(i, "execute")
		if s.IsSubquery(i) {
			i = s.Next(i) - 1
		} else if s.startsStatement(i) {
			end := s.Find(Span{i, t.To}, ";", ")")
			t.Exprs, t.Inner = append(t.Exprs, s.scattered(Span{from, i})...), append(t.Inner, s.tree(Span{i, end}))
			from, i = end, end
		}
	}
	t.Exprs = append(t.Exprs, s.scattered(Span{from, t.To})...)
	return t
}

// startsStatement tells a query or a write from the functions and clauses that share its first word.
func (s *Statement) startsStatement(i int) bool {
	return s.Is(i, "select") || s.Is(i, "set") && s.Is(i+1, "statement") || s.Is(i, "with") && s.Is(i-1, ";", "begin", "then", "else", "do", "loop", "for", "atomic") ||
		(s.Is(i, "update", "delete") || s.Is(i, "insert", "replace", "load") && !s.Is(i+1, "(")) && !s.Is(i-1, "for", "key", "on", "or", "before", "after")
}

// begin reads a write's first words, and takes its RETURNING clause off the end.
func (p *parser) begin(t *Tree, form Form) {
	t.Form = form
	for p.at++; p.take("low_priority", "delayed", "high_priority", "quick", "ignore", "into"); {
		t.Ignore = t.Ignore || p.Is(p.at-1, "ignore")
	}
	if at := p.Find(p.rest(), "returning"); p.Dialect.MariaDB && at < p.end {
		t.Returning, p.end = p.items(Span{at + 1, p.end}), at
	}
}

// rows reads the WHERE, ORDER BY and LIMIT of an UPDATE or a DELETE.
func (p *parser) rows(t *Tree) {
	q, from := t.Query, p.at
	q.Span, q.Tail = t.Span, Span{p.Find(p.rest(), "order", "limit"), p.end}
	if p.clauses(q); q.Where == nil {
		q.Filter = Span{from, from}
	}
	t.Opaque = t.Opaque || p.Is(p.Find(q.From, "for")+1, "portion") // which splits rows
}

func (p *parser) update(t *Tree) {
	t.Query = &Query{}
	p.with(t.Query)
	p.begin(t, Update)
	set := p.Find(p.rest(), "set")
	p.tables(t.Query, Span{p.at, set})
	p.at = min(set+1, p.end)
	t.Sets = p.assignments(t, p.clause())
	p.rows(t)
}

func (p *parser) delete(t *Tree) {
	t.Query = &Query{}
	p.with(t.Query)
	p.begin(t, Delete)
	p.take("history")
	var names Span
	tables := p.clause()
	if p.take("from") {
		names, tables = tables, p.clause()
	}
	if using := p.Find(tables, "using"); names.Len() == 0 && using < tables.To && p.Find(tables, "join") > using {
		names, tables.From = Span{tables.From, using}, using+1
	}
	for _, name := range p.List(names) {
		path := p.parser(name).path()
		if p.Is(name.To-1, "*") {
			path = path[:max(len(path)-1, 0)]
		}
		t.Deleted, t.Opaque = append(t.Deleted, path), t.Opaque || len(path) == 0
	}
	p.tables(t.Query, tables)
	p.rows(t)
}

// MostColumns is more than a server takes in one table.
const MostColumns = 4096

func (s *Statement) assignments(t *Tree, list Span) (sets []Assignment) {
	for _, item := range s.List(list) {
		p := s.parser(item)
		if path := p.path(); path != nil && p.take("=", ":=") && len(sets) < MostColumns {
			sets = append(sets, Assignment{path, s.Expr(p.rest())})
		} else {
			t.Opaque = true
		}
	}
	return sets
}

func (p *parser) insert(t *Tree) {
	n := &NewRows{Replace: p.peek("replace")}
	p.begin(t, Insert)
	t.New, n.Into = n, p.tableName()
	for i := range p.Outer(p.rest()) {
		if p.Is(i, "on") && p.Is(i+1, "duplicate") && p.Is(i+2, "key") {
			n.Upsert, t.Sets, p.end = true, p.assignments(t, Span{i + 4, p.end}), i
			break
		}
	}
	if p.peek("(") && !p.IsSubquery(p.at) && !p.Is(p.at+1, "(") {
		n.Columns = p.names()
	}
	if !p.peek("values", "value", "set") {
		n.Source, t.Query, t.Opaque = p.rest(), p.query(p.rest()), t.Opaque || p.done()
		return
	}
	if as := p.Find(p.rest(), "as"); as < p.end {
		n.Alias, n.Aliases, p.end = p.Name(as+1), p.parser(Span{as + 2, p.end}).names(), as
	}
	if p.at++; p.Is(p.at-1, "set") {
		n.Tuples = make([][]*Expr, 1)
		for _, set := range p.assignments(t, p.rest()) {
			n.Columns, n.Tuples[0] = append(n.Columns, set.Path[len(set.Path)-1]), append(n.Tuples[0], set.Value)
		}
		return
	}
	for more := true; more; more = p.take(",") {
		p.take("row")
		inside, ok := p.group("(")
		n.Tuples, t.Opaque = append(n.Tuples, collect.Map(p.List(inside), p.Expr)), t.Opaque || !ok
	}
	t.Opaque = t.Opaque || !p.done() || max(len(n.Columns), len(n.Aliases)) > MostColumns
}

func (p *parser) load(t *Tree) {
	p.at = p.Find(p.rest(), "table") + 1
	t.Form, t.New = Insert, &NewRows{Load: true, Replace: p.Is(p.at-3, "replace")}
	t.New.Into = p.tableName()
	for i := range p.Outer(p.rest()) {
		t.New.LoadSets = t.New.LoadSets || p.Is(i, "set") && !p.Is(i-1, "character", "char")
	}
}
