package rewrite

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"stockgate/internal/common/collect"
	"stockgate/internal/common/number"
	"stockgate/internal/sqlsyntax"
	"stockgate/rules/plan"
	"stockgate/rules/schema"
)

// expr is SQL under construction. It points at the app's tokens by index, so
// one expr serves every statement of a shape, and it keeps references to
// columns apart, so that they can be replaced by the values assigned to them.
type expr []part

type partKind uint8

const (
	textPart     partKind = iota // our own SQL, in ASCII
	namePart                     // an identifier to quote
	aliasPart                    // a subquery's alias, a NUL, and the table's name, which LOCK TABLES requires in its place
	tokensPart                   // the app's text
	numberPart                   // a value that differs from call to call
	columnPart                   // a column of a protected table
	incomingPart                 // VALUES(column) in an upsert, spelled by span
	borrowedPart                 // a column of an upsert's query, spelled by span
	lockPart                     // where a Look's locking clause goes
)

type part struct {
	kind partKind
	text string
	span sqlsyntax.Span
	plan.Cell
}

type cell = plan.Cell

// appText turns an expression of the app's into one that can be built on.
func appText(t plan.Text) expr {
	return collect.Map(t, func(piece plan.Piece) part {
		p := part{kind: tokensPart, span: piece.Span, Cell: piece.Cell}
		switch {
		case piece.SQL != "":
			return part{text: piece.SQL}
		case piece.Incoming:
			p.kind = incomingPart
		case piece.Borrowed:
			p.kind = borrowedPart
		case piece.Column != nil:
			p.kind = columnPart
		}
		return p
	})
}

// on binds a rule's expression to one of a statement's tables.
func on(t schema.Template, s *plan.Source) expr {
	return collect.Map(t, func(piece schema.Piece) part {
		switch {
		case piece.OfParent:
			return part{kind: columnPart, Cell: parentSource.Cell(piece.Column)}
		case piece.Column != nil:
			return part{kind: columnPart, Cell: s.Cell(piece.Column)}
		case piece.Table != "":
			return part{kind: aliasPart, text: piece.Text + "\x00" + piece.Table}
		case piece.IsName:
			return part{kind: namePart, text: piece.Text}
		case piece.LockAt:
			return part{kind: lockPart}
		}
		return part{text: piece.Text}
	})
}

func col(s *plan.Source, c *schema.Column) expr { return expr{{kind: columnPart, Cell: s.Cell(c)}} }

func cols(s *plan.Source, columns []*schema.Column) []expr {
	return collect.Map(columns, func(column *schema.Column) expr { return col(s, column) })
}

func name(parts ...string) (e expr) {
	for _, part := range parts {
		e = append(e, expr{{text: "."}, {kind: namePart, text: part}}...)
	}
	return e[1:]
}

func text(sql string) expr            { return expr{{text: sql}} }
func tokens(span sqlsyntax.Span) expr { return expr{{kind: tokensPart, span: span}} }

func integer(n int) expr { return text(strconv.Itoa(n)) }

var null, always, never = text("NULL"), text("TRUE"), text("FALSE")

func amount(n number.Number) expr {
	if n.IsNull() || n.IsWord() {
		return null
	}
	return expr{{kind: numberPart, text: n.String()}}
}

// sqlf puts args in the places of format's percent signs.
func sqlf(format string, args ...expr) expr {
	size := len(args) + 1
	if strings.HasPrefix(format, "%") {
		size--
	}
	if strings.HasSuffix(format, "%") {
		size--
	}
	for _, arg := range args {
		size += len(arg)
	}
	e := make(expr, 0, size)
	for _, arg := range args {
		before, after, _ := strings.Cut(format, "%")
		e, format = append(e.then(before), arg...), after
	}
	return e.then(format)
}

func (e expr) then(sql string) expr {
	if sql == "" {
		return e
	}
	return append(e, part{text: sql})
}

func join(separator string, items []expr) expr {
	if len(items) == 0 {
		return nil
	}
	size := -1
	for _, item := range items {
		size += len(item) + 1
	}
	e := make(expr, 0, size)
	for i, item := range items {
		if i > 0 {
			e = append(e, part{text: separator})
		}
		e = append(e, item...)
	}
	return e
}

// each puts every item in the place of format's percent sign.
func each(format string, items []expr) []expr {
	return collect.Map(items, func(item expr) expr { return sqlf(format, item) })
}

func commas(items []expr) expr { return join(", ", items) }

// decimal is e as an exact number, whatever its type: UNSIGNED cannot
// underflow in it, text does not compare as text, and blank text is NULL.
func decimal(e expr) expr { return sqlf("CAST(NULLIF(CONCAT(%), '') AS DECIMAL(65,30))", e) }

// view gives the value of a column, or nil to leave the reference as it is.
type view func(cell) expr

// with replaces the references to columns.
func (e expr) with(v view) expr { return e.replace(columnPart, v) }

func (e expr) replace(kind partKind, v view) expr {
	out := make(expr, 0, len(e))
	for _, p := range e {
		var value expr
		if p.kind == kind {
			value = v(p.Cell)
		}
		if value == nil {
			out = append(out, p)
		} else {
			out = append(append(append(out, part{text: "("}), value...), part{text: ")"})
		}
	}
	return out
}

func asItIs(cell) expr { return nil }

// edit replaces a span of the app's statement, or inserts where the span is empty.
type edit struct {
	span sqlsyntax.Span
	with expr
}

func insertAt(token int, e expr) edit { return edit{sqlsyntax.Span{From: token, To: token}, e} }

// narrow adds a condition to the app's WHERE, whose span is empty if it has none.
func narrow(where sqlsyntax.Span, condition expr) []edit {
	if where.Len() == 0 {
		return []edit{insertAt(where.To, sqlf("WHERE %", condition))}
	}
	return []edit{insertAt(where.From, text("(")), insertAt(where.To, sqlf(") AND %", condition))}
}

// splice returns the app's statement with edits that do not overlap. Hints,
// comments and all else stay as the app wrote them.
func (c *Call) splice(edits []edit) Query {
	if edits == nil {
		return Query{}
	}
	slices.SortStableFunc(edits, func(a, b edit) int { return cmp.Or(a.span.From-b.span.From, a.span.To-b.span.To) })
	out, at, end := &renderer{Call: c}, 0, c.Count()
	out.query.Text = make([]byte, 0, len(c.Raw)+128)
	copyTo := func(to int) {
		if at < to {
			out.copy(c.Gap(at))
			out.tokens(sqlsyntax.Span{From: at, To: to})
		}
	}
	for _, e := range edits {
		copyTo(e.span.From)
		out.write(" ")
		out.expr(e.with)
		out.write(" ")
		at = e.span.To
	}
	copyTo(end)
	out.copy(c.Gap(end))
	return out.query
}

func (c *Call) render(e expr) Query {
	out := renderer{Call: c}
	out.expr(e)
	return out.query
}

// renderer spells SQL for a call.
type renderer struct {
	*Call
	query Query
}

func (r *renderer) write(sql string) { r.query.Text = append(r.query.Text, sql...) }
func (r *renderer) copy(sql []byte)  { r.query.Text = append(r.query.Text, sql...) }
func (r *renderer) name(name string) { r.write(r.Dialect.Quote(name)) }

func (r *renderer) expr(e expr) {
	for _, p := range e {
		switch {
		case p.kind == textPart:
			r.write(p.text)
		case p.kind == namePart:
			r.name(p.text)
		case p.kind == aliasPart:
			alias, table, _ := strings.Cut(p.text, "\x00")
			if r.LockedTables {
				alias = table
			}
			r.name(alias)
		case p.kind == lockPart:
			r.write(r.lock)
		case p.kind == numberPart && r.Prepared: // so that one prepared statement serves every value
			r.write("?")
			r.query.Args = append(r.query.Args, QueryArg{Number: p.text})
		case p.kind == numberPart:
			r.write(p.text)
		case p.kind != columnPart || p.span.Len() > 0: // a column keeps the app's spelling, in case the word is a keyword there: DAY, DATE
			r.write(" ")
			r.tokens(p.span)
			r.write(" ")
		default:
			if r.tokens(p.Of.Qualifier); p.Of.Qualifier.Len() == 0 {
				r.name(p.Of.Name)
			}
			r.write(".")
			r.name(p.Of.NameOf(p.Column))
		}
	}
}

func (r *renderer) tokens(span sqlsyntax.Span) {
	rest := span
	for i, _ := slices.BinarySearch(r.lockAt, span.From+1); i < len(r.lockAt) && r.lockAt[i] <= span.To; i++ {
		r.copy(r.Source(sqlsyntax.Span{From: rest.From, To: r.lockAt[i]}))
		r.write(" LOCK IN SHARE MODE ")
		rest.From = r.lockAt[i]
	}
	r.copy(r.Source(rest))
	for i := span.From; r.Prepared && i < span.To; i++ {
		if r.Kind(i) == sqlsyntax.Param {
			r.query.Args = append(r.query.Args, QueryArg{Param: r.ParamIndex(i)})
		}
	}
}

// locking returns the call for a probe whose subqueries lock what they read, as the statement's own will. They then see past the snapshot.
func (c *Call) locking(statement *sqlsyntax.Expr) *Call {
	own := *c
	for _, q := range statement.Queries() {
		if q.Tables != nil && !q.Locking && q.Items != nil {
			own.lockAt = append(own.lockAt, q.LockAt)
		}
	}
	slices.Sort(own.lockAt)
	return &own
}

// deepest is past the nesting that a server takes.
const deepest = 10_000

// Pin returns the statement with values in place of calls of functions that
// take no arguments, such as row_count. The columns of its result keep their names. It is nil if there are no such calls.
func (c *Call) Pin(values map[string]string) []byte {
	if c.Depth > deepest {
		return nil
	}
	var edits []edit
	tree := c.Tree()
	tree.Expr().Find(func(e *sqlsyntax.Expr) bool {
		if value, found := values[e.Name]; found && e.Op == sqlsyntax.Function && e.Len() == 3 {
			pinned := text("CAST(" + value + " AS SIGNED)")
			if tree.Form == sqlsyntax.Selection && slices.Contains(tree.Query.Items, sqlsyntax.Item{Expr: e}) && c.Is(e.From-1, "select", ",") {
				pinned = sqlf("% AS %", pinned, name(string(c.Source(e.Span))))
			}
			edits = append(edits, edit{e.Span, pinned})
		}
		return false
	})
	return c.splice(edits).Text
}
