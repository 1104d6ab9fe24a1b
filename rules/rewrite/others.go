package rewrite

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"
	"strings"

	"stockgate/internal/common/number"
	"stockgate/internal/sqlsyntax"
	"stockgate/rules"
	"stockgate/rules/plan"
	"stockgate/rules/schema"
)

const longestOther = 48

func newOtherValue(column *schema.Column, value []byte) rules.Other {
	if len(value) > longestOther && !column.HoldsNumbers() {
		sum := sha256.Sum256(value)
		return rules.Other{Column: column.Name, Text: string(sum[:]), Hashed: true}
	}
	return rules.Other{Column: column.Name, Text: string(value), Null: value == nil}
}

// intent is what an assignment to another column means to do.
type intent uint8

const (
	unread    intent = iota // the app has not read the column, or sets a date or time: its value stands
	asRead                  // it writes back what it read
	changed                 // it has changed the value
	undecided               // only the server can tell those two apart
)

func (s *Execution) intent(a assignment, c *change) (intent, rules.Other) {
	read, found := c.Verdict.Others.Find(a.Column.Name)
	if !found {
		return unread, read
	}
	written, spelled := s.call.otherValue(a)
	switch unchanged := spelled && same(a.Column, read, written); {
	case a.Column.Type == "bit": // which IF would turn into digits, so it cannot keep its current value
		return changed, read
	case unchanged:
		return asRead, read
	case holdsTime(a.Column, written):
		return unread, read
	case spelled:
		return changed, read
	}
	return undecided, read
}

// otherValue returns an assignment's value as a read would, if the statement spells it.
func (c *Call) otherValue(a assignment) (rules.Other, bool) {
	k, isConstant := a.node.Constant()
	content, _ := c.spelled(k.Token)
	switch {
	case a.node.Is(sqlsyntax.Keyword, "null"):
		content = nil
	case !isConstant || c.Kind(k.Token) == sqlsyntax.Bits:
		return rules.Other{}, false
	case c.Kind(k.Token) == sqlsyntax.String:
		content = []byte(c.Dialect.Encode(string(content)))
	}
	if k.Negated {
		content = append([]byte("-"), content...)
	}
	return newOtherValue(a.Column, content), true
}

var (
	timeTypes = sqlsyntax.WordSet("date datetime timestamp time year")
	// A time may be spelled with or without the zeros at its end.
	zerosOfTime = regexp.MustCompile(`( 00:00:00)?(\.0*)?$`)
	// PHP shops keep times as seconds since 1970, and Java ones as milliseconds.
	timeName = regexp.MustCompile(`(?i)time|date|modified|_at$|[a-z](?-i:At)$`)
	unixTime = regexp.MustCompile(`^[1-3]\d{9}(\d{3})?$`)
)

func holdsTime(c *schema.Column, v rules.Other) bool {
	return timeTypes[c.Type] || c.Kind == schema.Integer && unixTime.MatchString(v.Text) && timeName.MatchString(c.Name)
}

func same(c *schema.Column, a, b rules.Other) bool {
	switch {
	case a == b || a.Null || b.Null:
		return a == b
	case c.HoldsNumbers():
		x, isNumber := number.Parse(a.Text)
		y, _ := number.Parse(b.Text)
		return isNumber && x == y
	}
	return timeTypes[c.Type] && zerosOfTime.ReplaceAllString(a.Text, "") == zerosOfTime.ReplaceAllString(b.Text, "")
}

// equals is the condition that e, a value of the column, is what the app has read.
func equals(v rules.Other, e expr, column *schema.Column, call *Call) expr {
	n, isNumber := number.Parse(v.Text)
	switch {
	case v.Null:
		return sqlf("((%) IS NULL)", e)
	case column.Type == "float" && isNumber: // of which the server sends six digits
		return sqlf("((ABS((%) - (%)) <= ABS(%) * 1e-5) IS TRUE)", e, amount(n), amount(n))
	case column.HoldsNumbers() && isNumber:
		return sqlf("((%) <=> %)", e, amount(n))
	}
	if e = sqlf("CONCAT(%)", e); column.Charset != "" && call.ResultCharset != "" && call.ResultCharset != "binary" {
		e = sqlf("CONVERT(% USING "+call.ResultCharset+")", e)
	}
	digest := []byte(v.Text)
	if !v.Hashed {
		sum := sha256.Sum256(digest)
		digest = sum[:]
	}
	return sqlf("(UNHEX(SHA2(%, 256)) <=> x'"+hex.EncodeToString(digest)+"')", e)
}

// sparesOthers reports whether the change runs on a row that may no longer be as the app read it.
func (c *change) sparesOthers() bool {
	return c.Rule.Enforced() && (c.Verdict.Action == rules.Rebased || c.Verdict.Action == rules.Unchanged && c.Rule.Policy().Rebases)
}

// isStale is the condition, as assignment i sees the row, that the protected column has moved since it was read.
func (f *finding) isStale(c *change, i int) expr {
	expected := c.Verdict.Base
	switch {
	case !f.Ordered:
		return always
	case i > f.Own:
		expected = c.Value
	}
	if f.IsState() || expected.IsWord() {
		return sqlf("NOT %", f.holds(expected))
	}
	return sqlf("NOT (% <=> %)", f.exactly, amount(expected))
}

// keepOther returns the value of assignment i, if a stale write is to leave the column as it is.
func (f *finding) keepOther(i int, value expr) expr {
	a := f.sets[i]
	return f.perRow(func(c *change) expr {
		switch intent, read := f.intent(a, c); {
		case !c.sparesOthers():
		case intent == asRead:
			return sqlf("IF(%, %, %)", f.isStale(c, i), col(f.Source, a.Column), value)
		case intent == undecided:
			return sqlf("IF(% AND %, %, %)", f.isStale(c, i), equals(read, a.value, a.Column, f.call), col(f.Source, a.Column), value)
		}
		return nil
	}, value)
}

// guardOther fails a stale write in which the app and someone else have both changed the column of assignment i.
// Under on_oversell: allow the app cannot take a refusal there, so its value stands, as it would directly.
func (f *finding) guardOther(i int, value expr) expr {
	a := f.sets[i]
	bad := f.perRow(func(c *change) expr {
		intent, read := f.intent(a, c)
		if !c.sparesOthers() || c.Rule.AllowOversell || intent != changed && intent != undecided {
			return nil
		}
		both := sqlf("% AND NOT %", f.isStale(c, i), equals(read, col(f.Source, a.Column), a.Column, f.call))
		// Two who set a word to the same lose nothing. Two who count to the same number along with the protected column do.
		written, spelled := f.call.otherValue(a)
		counts := c.Verdict.Action != rules.Unchanged && (a.Column.HoldsNumbers() || strings.ContainsAny(written.Text, "0123456789"))
		if spelled && !written.Hashed && a.Column.Type != "bit" && !counts {
			return sqlf("% AND NOT %", both, equals(written, col(f.Source, a.Column), a.Column, f.call))
		}
		if intent == undecided {
			return sqlf("% AND NOT %", both, equals(read, a.value, a.Column, f.call))
		}
		return both
	}, never)
	if bad == nil {
		return nil
	}
	cause := fmt.Sprintf("the app and someone else have both changed %s since the row was read; read it again and retry", a.Column.Name)
	if a.Column.HoldsNumbers() {
		cause += fmt.Sprintf(", or add the rule {table: %s, column: %s} so that both changes count", f.Strictest.Table, a.Column.Name)
	}
	return f.guard(value, bad, f.refusal(f.Strictest, rules.Conflict, cause))
}

// noteWritten gives each change the other columns as the app knows them once it has written.
func (f *finding) noteWritten() {
	var written rules.Others
	for _, i := range f.Others {
		if value, spelled := f.call.otherValue(f.sets[i]); spelled {
			written = append(written, value)
		}
	}
	for _, c := range f.changes {
		c.Written = written
	}
}

// mergeOthers lists the assignments that a merged statement must leave out, and reports false if one of them may conflict.
func (f *finding) mergeOthers(c *change) (kept []int, ok bool) {
	for _, i := range f.Others {
		switch intent, _ := f.intent(f.sets[i], c); {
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
func (r *Read) otherPositions(s *plan.Source, columns []ResultColumn) (positions []otherPosition) {
	for i, from := range columns[:max(len(columns)-r.Hidden, 0)] {
		if column := s.ColumnNamed(from.Name); s.Table.IsOther(column) && (!r.Joined || strings.EqualFold(from.Table, s.Name)) {
			positions = append(positions, otherPosition{column, i})
		}
	}
	return positions
}

type otherPosition struct {
	column *schema.Column
	at     int
}
