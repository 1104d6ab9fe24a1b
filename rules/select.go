package rules

import (
	"slices"

	"stockgate/internal/sqlsyntax"
)

// selecting holds the clauses of a SELECT. A clause that is absent is an empty
// span where it would stand.
type selecting struct {
	list, from, where sqlsyntax.Span
	// into is the variables of INTO; toFile is set for INTO OUTFILE.
	into   sqlsyntax.Span
	toFile bool
	// lockAt is where FOR UPDATE would go.
	lockAt int

	distinct bool
	grouped  bool // by GROUP BY or by an aggregate
	combined bool // UNION, EXCEPT, INTERSECT
	// positional is set when a row of the result depends on the rows around it.
	positional bool
	locking    bool // it has FOR UPDATE or the like
	impatient  bool // NOWAIT, SKIP LOCKED, WAIT n
}

var selectOptions = []string{"all", "distinct", "distinctrow", "high_priority", "straight_join", "sql_small_result",
	"sql_big_result", "sql_buffer_result", "sql_cache", "sql_no_cache", "sql_calc_found_rows"}

func parseSelect(st *sqlsyntax.Statement, span sqlsyntax.Span) selecting {
	var s selecting
	for span.From++; st.Is(span.From, selectOptions...); span.From++ {
		s.distinct = s.distinct || st.Is(span.From, "distinct", "distinctrow")
		s.positional = s.positional || st.Is(span.From, "sql_calc_found_rows")
	}
	s.list, s.lockAt = span, span.To
	open := &s.list // the clause that the next keyword ends
	for i := range st.Outer(span) {
		if !startsClause(st, i) {
			s.impatient = s.impatient || s.locking && st.Is(i, "nowait", "skip", "wait")
			s.positional = s.positional || st.Is(i, "over", "offset") || st.Is(i-2, "limit") && st.Is(i, ",")
			continue
		}
		if open != nil {
			open.To, open = i, nil
		}
		switch rest := (sqlsyntax.Span{From: i + 1, To: span.To}); {
		case st.Is(i, "union", "except", "intersect"):
			s.combined = true
			return s
		case st.Is(i, "from"):
			s.from, open = rest, &s.from
		case st.Is(i, "where"):
			s.where, open = rest, &s.where
		case st.Is(i, "into"):
			s.into, s.toFile, open = rest, st.Is(i+1, "outfile", "dumpfile"), &s.into
			if s.from.Len() > 0 {
				s.lockAt = i
			}
		case st.Is(i, "group"):
			s.grouped = true
		case st.Is(i, "for", "lock"):
			s.locking = true
		}
	}
	if s.where.Len() == 0 {
		s.where = sqlsyntax.Span{From: s.from.To, To: s.from.To}
	}
	s.grouped = s.grouped || hasAggregate(st, span)
	return s
}

func startsClause(st *sqlsyntax.Statement, i int) bool {
	switch {
	case st.Is(i, "from", "where", "having", "limit", "into", "union", "except", "intersect", "procedure", "fetch"):
		return true
	case st.Is(i, "group", "order"):
		return st.Is(i+1, "by") && !st.Is(i-1, "for") // USE INDEX FOR ORDER BY
	case st.Is(i, "for"):
		return st.Is(i+1, "update", "share")
	case st.Is(i, "lock"):
		return st.Is(i+1, "in")
	}
	return st.Is(i, "window") && st.Is(i+2, "as")
}

func hasAggregate(st *sqlsyntax.Statement, span sqlsyntax.Span) bool {
	for i := span.From; i < span.To; i++ {
		if st.IsSubquery(i) {
			i = st.Next(i) - 1
		} else if st.Kind(i) == sqlsyntax.Word && st.Is(i+1, "(") && aggregates[lowerText(st, i)] && !st.Is(st.Next(i+1), "over") {
			return true
		}
	}
	return false
}

var operatorWords = wordSet(`and as between binary case collate div else escape in interval is like mod not or regexp
	rlike then when xor`)

// withoutAlias returns the expression of an item of a select list.
func (p *planner) withoutAlias(item sqlsyntax.Span) sqlsyntax.Span {
	last, before := item.To-1, item.To-2
	switch {
	case item.Len() < 2:
	case p.Is(before, "as"):
		item.To -= 2
	case !p.IsName(last) || p.Is(last, "end", "null", "true", "false") || p.Find(item, "interval") < item.To:
	case p.Is(before, ")") || p.Kind(before) != sqlsyntax.Symbol && !operatorWords[lowerText(p.Statement, before)]:
		item.To--
	}
	return item
}

// isStar reports whether an item of a select list stands for all the columns of s.
func (p *planner) isStar(item sqlsyntax.Span, s *source) bool {
	if item.Len() == 1 || !p.Is(item.To-1, "*") {
		return p.Is(item.To-1, "*")
	}
	names, _ := p.dotted(item.From)
	return len(names) > 1 && p.sourceNamed(names[:len(names)-1]) == s
}

// returns reports whether a select list gives the column, or a value computed from it.
func (p *planner) returns(list sqlsyntax.Span, at cell) bool {
	return slices.ContainsFunc(p.List(list), func(item sqlsyntax.Span) bool {
		return p.isStar(item, at.of) || p.mentions(p.withoutAlias(item), at) || p.correlates(item, at)
	})
}

// correlates reports whether a subquery in span names the column by its table's
// alias, or selects its bare name. That may be another table's column, but a
// read too many is harmless, and one too few makes a write blind.
func (p *planner) correlates(span sqlsyntax.Span, at cell) bool {
	for i := span.From; i < span.To; i++ {
		if found, next := p.columnAt(i); found == at && next > i+1 {
			return true
		}
		if p.IsSubquery(i) && p.selectsUnaggregated(parseSelect(p.Statement, p.Inside(i)).list, at) {
			return true
		}
	}
	return false
}

// selectsUnaggregated passes over SUM(qty) and the like, which are about the subquery's own rows.
func (p *planner) selectsUnaggregated(list sqlsyntax.Span, at cell) bool {
	for i := list.From; i < list.To; i++ {
		if found, _ := p.columnAt(i); found == at {
			return true
		}
		if p.IsSubquery(i) || p.Is(i, "(") && aggregates[lowerText(p.Statement, i-1)] {
			i = p.Next(i) - 1
		}
	}
	return false
}

// lists reports whether a select list has the column itself.
func (p *planner) lists(list sqlsyntax.Span, at cell) bool {
	return slices.ContainsFunc(p.List(list), func(item sqlsyntax.Span) bool {
		column, ok := p.isColumn(p.withoutAlias(item))
		return ok && column == at || p.isStar(item, at.of) && !at.column.Invisible
	})
}

// hiddenReads finds the queries within span that return a protected column to
// something around them, which hides the row that the app's value came from.
func (p *planner) hiddenReads(span sqlsyntax.Span) {
	for i := span.From; i < span.To; i++ {
		inner := &planner{Statement: p.Statement, set: p.set, schema: p.schema, plan: p.plan}
		switch {
		case p.Is(i, "exists", "in") && p.Is(i+1, "("):
			i = p.Next(i+1) - 1
		case p.Is(i, "select"):
			query := sqlsyntax.Span{From: i, To: p.Find(sqlsyntax.Span{From: i + 1, To: span.To}, ")", ";", "select")}
			if !p.seenThrough(query) {
				clauses := parseSelect(p.Statement, query)
				inner.readSources(clauses.from)
				inner.markUnlearnable(clauses.list)
			}
		case p.Is(i, "table", "handler"):
			if s, _ := inner.tableAt(i + 1); s.table != nil {
				for _, c := range s.table.counters {
					p.plan.doubt(c.name)
				}
			}
		}
	}
}

func (p *planner) markUnlearnable(list sqlsyntax.Span) {
	for _, s := range p.sources {
		if s.table == nil {
			continue
		}
		for _, c := range s.table.counters {
			if p.returns(list, cell{s, c.column}) {
				p.plan.doubt(c.name)
			}
		}
	}
}

func (p *Plan) doubt(counter string) {
	if !slices.Contains(p.Unlearnable, counter) {
		p.Unlearnable = append(p.Unlearnable, counter)
	}
}
