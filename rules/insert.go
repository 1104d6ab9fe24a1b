package rules

import (
	"fmt"
	"slices"
	"strings"

	"stockgate/internal/sqlsyntax"
)

// insertion holds the new rows of an INSERT, REPLACE or LOAD DATA.
type insertion struct {
	into    *source
	columns []*Column // nil for a name that the table lacks
	// tuples has a span for each value of each row. For a query it is the one
	// row of its select list, unless the query must be wrapped.
	tuples          [][]sqlsyntax.Span
	replace, upsert bool

	// query is the SELECT that gives the rows, if one does.
	query sqlsyntax.Span
	// wrapped is set for a query whose columns are not expressions to edit: a star, a UNION.
	wrapped bool
	// borrows is set when an upsert's assignments may name the query's tables, which wrapping hides.
	borrows bool
	// load is set for LOAD DATA, whose checks go at the end of its SET clause.
	load *loading

	// alias and aliases are the names in VALUES (…) AS new (a, b).
	alias   string
	aliases []string

	volatile variables
}

type loading struct {
	end    int
	hasSet bool
}

// listed reports whether the rows are spelled out in the statement.
func (n *insertion) listed() bool { return n.query.Len() == 0 && n.load == nil }

func (p *planner) planInsert(span sqlsyntax.Span) {
	i := span.From + 1
	for p.Is(i, "low_priority", "delayed", "high_priority", "ignore", "into") {
		i++
	}
	into, i := p.tableAt(i)
	if into.table == nil {
		return
	}
	p.sources = []*source{into}
	p.volatile = assignedVariables(p.Statement, span)
	n := &insertion{into: into, replace: p.Is(span.From, "replace"), volatile: p.volatile}
	body := sqlsyntax.Span{From: i, To: p.returning(span)}
	var updates sqlsyntax.Span
	for i := range p.Outer(body) {
		if p.Is(i, "on") && p.Is(i+1, "duplicate") && p.Is(i+2, "key") {
			n.upsert, updates, body.To = true, sqlsyntax.Span{From: i + 4, To: body.To}, i
			break
		}
	}
	readable := p.readNewRows(n, body) && p.Find(span, ";") == span.To
	if !readable || max(len(n.columns), len(n.aliases)) > mostColumns {
		p.refuseUnreadable()
		return
	}
	p.insert = n
	sets, ok := p.readAssignments(updates)
	if !ok {
		p.refuseUnreadable()
		return
	}
	if n.query.Len() > 0 {
		n.borrows = p.namesOthers(updates)
		p.readQuery(n)
	}
	w := &Write{insert: n, sets: sets, ordered: !p.Dialect.Simultaneous}
	p.addTargets(w, into)
	p.finishWrite(w)
}

func (p *planner) readNewRows(n *insertion, body sqlsyntax.Span) bool {
	if p.Is(body.From, "set") {
		return p.readSetForm(n, p.cutAlias(n, sqlsyntax.Span{From: body.From + 1, To: body.To}))
	}
	if p.Is(body.From, "(") && !p.IsSubquery(body.From) && !p.Is(body.From+1, "(") {
		n.columns = p.columnList(n.into, p.Inside(body.From))
		body.From = p.Next(body.From)
	}
	if n.columns == nil {
		n.columns, p.plan.NeedsSchema = n.into.table.visibleColumns(), true
	}
	if !p.Is(body.From, "values", "value") {
		n.query = body
		return body.Len() > 0
	}
	for _, row := range p.List(p.cutAlias(n, sqlsyntax.Span{From: body.From + 1, To: body.To})) {
		if p.Is(row.From, "row") {
			row.From++
		}
		if !p.Is(row.From, "(") || p.Next(row.From) != row.To {
			return false
		}
		n.tuples = append(n.tuples, p.List(p.Inside(row.From)))
	}
	return true
}

func (p *planner) readSetForm(n *insertion, list sqlsyntax.Span) bool {
	sets, ok := p.readAssignments(list)
	tuple := make([]sqlsyntax.Span, len(sets))
	for i, a := range sets {
		n.columns, tuple[i] = append(n.columns, a.column), a.span
	}
	n.tuples = [][]sqlsyntax.Span{tuple}
	return ok
}

// namesOthers reports whether assignments may use a column that is not of the planner's tables.
func (p *planner) namesOthers(assignments sqlsyntax.Span) bool {
	return slices.ContainsFunc(p.expr(assignments), func(part part) bool { return part.kind == tokensPart && !p.isConstant(part.span) })
}

func (p *planner) readQuery(n *insertion) {
	query := n.query
	n.wrapped = true
	if p.Is(query.From, "with") {
		query.From = p.Find(query, "select")
	}
	if !p.Is(query.From, "select") {
		return
	}
	clauses := parseSelect(p.Statement, query)
	items := p.List(clauses.list)
	if clauses.combined || slices.ContainsFunc(items, func(item sqlsyntax.Span) bool { return p.Is(item.To-1, "*") }) {
		return
	}
	// A check in the select list would also run on the rows that these clauses drop.
	if p.Find(query, "having", "limit") < query.To && !n.borrows && p.volatile.effect(p.Statement, query) == "" {
		return
	}
	for i, item := range items {
		items[i] = p.withoutAlias(item)
	}
	n.tuples, n.wrapped = [][]sqlsyntax.Span{items}, false
}

// cutAlias takes MySQL's AS new (a, b) off the end of the new rows.
func (p *planner) cutAlias(n *insertion, rows sqlsyntax.Span) sqlsyntax.Span {
	as := p.Find(rows, "as")
	if as == rows.To {
		return rows
	}
	n.alias = p.Name(as + 1)
	if p.Is(as+2, "(") {
		for _, item := range p.List(p.Inside(as + 2)) {
			n.aliases = append(n.aliases, p.Name(item.From))
		}
	}
	return sqlsyntax.Span{From: rows.From, To: as}
}

func (p *planner) columnList(into *source, list sqlsyntax.Span) (columns []*Column) {
	for _, item := range p.List(list) {
		columns = append(columns, into.table.Column(p.Name(item.To-1)))
	}
	return columns
}

func (t *protected) visibleColumns() (columns []*Column) {
	for i := range t.Columns {
		if !t.Columns[i].Invisible {
			columns = append(columns, &t.Columns[i])
		}
	}
	return columns
}

func (p *planner) planLoad(span sqlsyntax.Span) {
	at := p.Find(span, "table")
	into, rest := p.tableAt(at + 1)
	if into.table == nil {
		return
	}
	p.sources = []*source{into}
	n := &insertion{into: into, replace: p.Is(at-2, "replace"), columns: into.table.visibleColumns(), load: &loading{end: span.To}}
	for i := range p.Outer(sqlsyntax.Span{From: rest, To: span.To}) {
		n.load.hasSet = n.load.hasSet || p.Is(i, "set") && !p.Is(i-1, "character", "char")
	}
	w := &Write{insert: n}
	p.addTargets(w, into)
	p.finishWrite(w)
}

// incomingAt recognises an upsert's reference to the row that it tried to
// insert: VALUES(qty), new.qty or an alias of it. If none starts at i, next is i.
func (p *planner) incomingAt(i int) (at cell, next int) {
	n := p.insert
	if n == nil || !p.IsName(i) || p.Is(i-1, ".") {
		return cell{}, i
	}
	if p.Is(i, "values", "value") && p.Is(i+1, "(") {
		at, next = cell{n.into, n.into.table.Column(p.Name(p.Next(i+1) - 2))}, p.Next(i+1)
	} else if names, end := p.dotted(i); len(names) == 1 || len(names) == 2 && strings.EqualFold(names[0], n.alias) {
		name := names[len(names)-1]
		position := slices.IndexFunc(n.aliases, func(alias string) bool { return strings.EqualFold(alias, name) })
		if position >= 0 && position < len(n.columns) && (len(names) == 2 || n.into.table.Column(name) == nil) {
			at, next = cell{n.into, n.columns[position]}, end
		} else if len(names) == 2 {
			at, next = cell{n.into, n.into.table.Column(name)}, end
		}
	}
	if at.column == nil {
		return cell{}, i
	}
	return at, next
}

// span returns where a tuple gives a column's value.
func (n *insertion) span(tuple int, column *Column) (sqlsyntax.Span, bool) {
	position := slices.Index(n.columns, column)
	if position < 0 || tuple >= len(n.tuples) || position >= len(n.tuples[tuple]) {
		return sqlsyntax.Span{}, false
	}
	return n.tuples[tuple][position], true
}

// row gives the values of one new row. In LOAD DATA the columns themselves hold them.
func (n *insertion) row(call *Call, tuple int) view {
	switch {
	case n.load != nil:
		return func(at cell) expr { return expr{{kind: namePart, text: at.column.Name}} }
	case n.wrapped:
		return n.wrappedRow
	}
	return func(at cell) expr {
		if span, given := n.span(tuple, at.column); given {
			return assigned(call.Statement, span, at.column, tokens(span))
		}
		return at.column.defaultValue()
	}
}

func (n *insertion) wrappedRow(at cell) expr {
	if position := slices.Index(n.columns, at.column); position >= 0 {
		return wrappedColumn(position)
	}
	return at.column.defaultValue()
}

func wrappedColumn(position int) expr { return text(fmt.Sprintf("_sg%d", position)) }

// wrap selects list from the query, whose columns are those of wrappedRow.
func (n *insertion) wrap(list expr) expr {
	names := make([]expr, len(n.columns))
	for i := range names {
		names[i] = wrappedColumn(i)
	}
	return sqlf("WITH _sg (%) AS (%) SELECT % FROM _sg", join(", ", names), tokens(n.query), list)
}

// word gives a tuple's text for a column, in the form of Call.word.
func (n *insertion) word(call *Call, tuple int) func(*Column) (string, bool) {
	return func(column *Column) (string, bool) {
		span, given := n.span(tuple, column)
		if k, ok := constantAt(call.Statement, span); given && ok {
			return call.word(k)
		}
		return "", false
	}
}

// effect names what makes a tuple's values for some columns unsafe to evaluate twice.
func (n *insertion) effect(call *Call, tuple int, needed func(*Column) bool) string {
	effect := ""
	if n.wrapped {
		effect = sideEffect(call.Statement, n.query)
	}
	for _, column := range n.columns {
		if effect != "" || column == nil || !needed(column) {
			continue
		}
		if span, given := n.span(tuple, column); given {
			effect = n.volatile.effect(call.Statement, span)
		}
	}
	return unrepeatable("the new row uses", effect)
}

// collides is the condition that an existing row shares a unique key with a
// tuple. It is nil if none can. A key made by a function such as UUID() is new.
func (n *insertion) collides(call *Call, tuple int) expr {
	row := n.row(call, tuple)
	var keys []expr
	add := func(key LooseKey) {
		var terms []expr
		for i, name := range slices.Concat(key.Columns, key.Inputs) {
			column := n.into.table.Column(name)
			if column == nil { // the schema changed while it was read
				return
			}
			span, given := n.span(tuple, column)
			if given && n.volatile.effect(call.Statement, span) != "" || !given && column.Default == "" {
				return
			}
			value, format := row(cell{n.into, column}), "% = (%)"
			if column.Kind == Text { // against a number, '7a' equals 7
				value = sqlf("CONCAT(%)", value)
			}
			if i >= len(key.Columns) {
				format = "% <=> (%)"
			}
			terms = append(terms, sqlf(format, n.into.column(column), value))
		}
		for _, computed := range key.Computed {
			terms = append(terms, sqlf("% IS NOT NULL", text(computed)))
		}
		keys = append(keys, sqlf("(%)", join(" AND ", terms)))
	}
	for _, index := range n.into.table.Indexes {
		if index.Unique {
			add(LooseKey{Columns: index.Columns})
		}
	}
	for _, key := range n.into.table.LooseKeys {
		add(key)
	}
	return join(" OR ", keys)
}

// setsFor gives the assignments that a tuple makes to the row that it collides with.
func (w *Write) setsFor(call *Call, tuple int) []assignment {
	if w.insert == nil {
		return w.sets
	}
	row := w.insert.row(call, tuple)
	if w.insert.replace {
		var sets []assignment
		for i := range w.insert.into.table.Columns {
			at := cell{w.insert.into, &w.insert.into.table.Columns[i]}
			sets = append(sets, assignment{cell: at, value: row(at)})
		}
		return sets
	}
	sets := slices.Clone(w.sets)
	for i := range sets {
		sets[i].value = sets[i].value.replace(incomingPart, row)
	}
	return sets
}
