package rules

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"stockgate/internal/number"
	"stockgate/internal/sqlsyntax"
)

// Others is what an app has read of a row's unprotected columns. An ORM writes them all back, and a
// rebased write must not put old values over what someone else has written since. It is never changed in place.
type Others []otherValue

type otherValue struct {
	column string
	// text is the value as the server sent it. A long one is kept as its SHA-256.
	text         string
	null, hashed bool
}

const longestOther = 48

func newOtherValue(column *Column, value []byte) otherValue {
	if len(value) > longestOther && !column.holdsNumbers() {
		sum := sha256.Sum256(value)
		return otherValue{column: column.Name, text: string(sum[:]), hashed: true}
	}
	return otherValue{column: column.Name, text: string(value), null: value == nil}
}

func (o Others) find(column string) (otherValue, bool) {
	if i := slices.IndexFunc(o, func(v otherValue) bool { return v.column == column }); i >= 0 {
		return o[i], true
	}
	return otherValue{}, false
}

// Over returns o, and from an earlier read the columns that o lacks.
func (o Others) Over(earlier Others) Others {
	if len(o) == 0 {
		return earlier
	}
	for _, v := range earlier {
		if _, found := o.find(v.column); !found {
			o = append(slices.Clip(o), v)
		}
	}
	return o
}

// isOther reports whether a column is neither in the primary key nor protected by an enforced rule of its own.
func (t *protected) isOther(column *Column) bool {
	guards := func(c *counter) bool { return c.column == column && c.strictest().Enforced() }
	return column != nil && !slices.Contains(t.primary, column) && !slices.ContainsFunc(t.counters, guards)
}

// otherSets lists the assignments that give other columns of s a value which the app has worked out.
// One that the server computes from the row, such as sold = sold + 1, undoes nothing.
func (p *planner) otherSets(w *Write, s *source) (others []int) {
	fromRow := func(part part) bool { return part.kind == columnPart && !slices.Contains(s.table.primary, part.column) }
	for i, a := range w.sets {
		if a.of == s && s.table.isOther(a.column) && !slices.ContainsFunc(a.value, fromRow) && sideEffect(p.Statement, a.span) == "" &&
			!p.IsSubquery(p.Bare(a.span).From) && !p.Is(a.span.From, "default") {
			others = append(others, i)
		}
	}
	return others
}

// intent is what an assignment to another column means to do.
type intent uint8

const (
	unread    intent = iota // the app has not read the column, or sets a date or time: its value stands
	asRead                  // it writes back what it read
	changed                 // it has changed the value
	undecided               // only the server can tell those two apart
)

func (s *Execution) intent(a assignment, c *Change) (intent, otherValue) {
	read, found := c.Verdict.Others.find(a.column.Name)
	if !found {
		return unread, read
	}
	written, spelled := s.call.otherValue(a)
	switch same := spelled && a.column.same(read, written); {
	case a.column.Type == "bit": // which IF would turn into digits, so it cannot keep its current value
		return changed, read
	case same:
		return asRead, read
	case a.column.holdsTime(written):
		return unread, read
	case spelled:
		return changed, read
	}
	return undecided, read
}

// otherValue returns an assignment's value as a read would, if the statement spells it.
func (c *Call) otherValue(a assignment) (otherValue, bool) {
	span := c.Bare(a.span)
	k, isConstant := constantAt(c.Statement, span)
	content, _ := c.spelled(k.token)
	switch {
	case span.Len() == 1 && c.Is(span.From, "null"):
		content = nil
	case !isConstant || c.Kind(k.token) == sqlsyntax.Bits:
		return otherValue{}, false
	case c.Kind(k.token) == sqlsyntax.String:
		content = []byte(c.Dialect.Encode(string(content)))
	}
	if k.negated {
		content = append([]byte("-"), content...)
	}
	return newOtherValue(a.column, content), true
}

var (
	timeTypes = []string{"date", "datetime", "timestamp", "time", "year"}
	// A time may be spelled with or without the zeros at its end.
	zerosOfTime = regexp.MustCompile(`( 00:00:00)?(\.0*)?$`)
	// PHP shops keep times as seconds since 1970, and Java ones as milliseconds.
	timeName = regexp.MustCompile(`(?i)time|date|modified|_at$|[a-z](?-i:At)$`)
	unixTime = regexp.MustCompile(`^[1-3]\d{9}(\d{3})?$`)
)

func (c *Column) holdsTime(v otherValue) bool {
	return slices.Contains(timeTypes, c.Type) || c.Kind == Integer && unixTime.MatchString(v.text) && timeName.MatchString(c.Name)
}

func (c *Column) same(a, b otherValue) bool {
	switch {
	case a == b || a.null || b.null:
		return a == b
	case c.holdsNumbers():
		x, isNumber := number.Parse(a.text)
		y, _ := number.Parse(b.text)
		return isNumber && x == y
	}
	return slices.Contains(timeTypes, c.Type) && zerosOfTime.ReplaceAllString(a.text, "") == zerosOfTime.ReplaceAllString(b.text, "")
}

// equals is the condition that e, a value of the column, is what the app has read.
func (v otherValue) equals(e expr, column *Column, call *Call) expr {
	n, isNumber := number.Parse(v.text)
	switch {
	case v.null:
		return sqlf("((%) IS NULL)", e)
	case column.Type == "float" && isNumber: // of which the server sends six digits
		return sqlf("((ABS((%) - (%)) <= ABS(%) * 1e-5) IS TRUE)", e, amount(n), amount(n))
	case column.holdsNumbers() && isNumber:
		return sqlf("((%) <=> %)", e, amount(n))
	}
	if e = sqlf("CONCAT(%)", e); column.Charset != "" && call.ResultCharset != "" && call.ResultCharset != "binary" {
		e = sqlf("CONVERT(% USING "+call.ResultCharset+")", e)
	}
	digest := []byte(v.text)
	if !v.hashed {
		sum := sha256.Sum256(digest)
		digest = sum[:]
	}
	return sqlf("(UNHEX(SHA2(%, 256)) <=> x'"+hex.EncodeToString(digest)+"')", e)
}

// sparesOthers reports whether the change runs on a row that may no longer be as the app read it.
func (c *Change) sparesOthers() bool {
	return c.Rule.Enforced() && (c.Verdict.Action == Rebased || c.Verdict.Action == Unchanged && c.Rule.Policy().Rebases)
}

// isStale is the condition, as assignment i sees the row, that the protected column has moved since it was read.
func (s *Execution) isStale(f *finding, c *Change, i int) expr {
	expected := c.Verdict.Base
	switch {
	case !s.w.ordered:
		return text("TRUE")
	case i > f.own:
		expected = c.Value
	}
	return sqlf("NOT (% <=> %)", decimal(f.src.column(f.column)), amount(expected))
}

// keepOther returns the value of assignment i, if a stale write is to leave the column as it is.
func (s *Execution) keepOther(f *finding, i int, value expr) expr {
	a := s.w.sets[i]
	return s.perRow(f, func(c *Change) expr {
		switch intent, read := s.intent(a, c); {
		case !c.sparesOthers():
		case intent == asRead:
			return sqlf("IF(%, %, %)", s.isStale(f, c, i), f.src.column(a.column), value)
		case intent == undecided:
			return sqlf("IF(% AND %, %, %)", s.isStale(f, c, i), read.equals(a.value, a.column, s.call), f.src.column(a.column), value)
		}
		return nil
	}, value)
}

// guardOther fails a stale write in which the app and someone else have both changed the column of assignment i.
func (s *Execution) guardOther(f *finding, i int, value expr) expr {
	a := s.w.sets[i]
	bad := s.perRow(f, func(c *Change) expr {
		intent, read := s.intent(a, c)
		if !c.sparesOthers() || intent != changed && intent != undecided {
			return nil
		}
		both := sqlf("% AND NOT %", s.isStale(f, c, i), read.equals(f.src.column(a.column), a.column, s.call))
		if intent == undecided {
			return sqlf("% AND NOT %", both, read.equals(a.value, a.column, s.call))
		}
		return both
	}, text("FALSE"))
	if bad == nil {
		return value
	}
	cause := fmt.Sprintf("the app and someone else have both changed %s since the row was read; read it again and retry", a.column.Name)
	if a.column.holdsNumbers() {
		cause += fmt.Sprintf(", or add the rule {table: %s, column: %s} so that both changes count", f.strictest().Table, a.column.Name)
	}
	return s.guard(value, bad, Refusal{f.strictest(), Conflict, cause, f.only()})
}

// noteWritten gives each change the other columns as the app knows them once it has written.
func (s *Execution) noteWritten(f *finding) {
	var written Others
	for _, i := range f.others {
		if value, spelled := s.call.otherValue(s.w.sets[i]); spelled {
			written = append(written, value)
		}
	}
	for _, c := range f.changes {
		c.Written = written
	}
}

// mergeOthers lists the assignments that a merged statement must leave out, and reports false if one of them may conflict.
func (s *Execution) mergeOthers(f *finding, c *Change) (kept []int, ok bool) {
	for _, i := range f.others {
		switch intent, _ := s.intent(s.w.sets[i], c); {
		case !c.sparesOthers() || intent == unread:
		case intent == asRead:
			kept = append(kept, i)
		default:
			return nil, false
		}
	}
	return kept, true
}

// ResultColumn says where a column of a result comes from: a table's alias, and a name in that table.
type ResultColumn struct{ Table, Name string }

// otherPositions finds the other columns of a source in a result.
func (r *Read) otherPositions(s *source, columns []ResultColumn) (positions []otherPosition) {
	for i, from := range columns[:max(len(columns)-r.Hidden, 0)] {
		if column := s.columnNamed(from.Name); s.table.isOther(column) && (!r.joined || strings.EqualFold(from.Table, s.name)) {
			positions = append(positions, otherPosition{column, i})
		}
	}
	return positions
}

type otherPosition struct {
	column *Column
	at     int
}
