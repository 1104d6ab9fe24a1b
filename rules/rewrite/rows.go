package rewrite

import (
	"encoding/hex"
	"strconv"

	"stockgate/internal/common/number"
	"stockgate/internal/sqlsyntax"
	"stockgate/rules"
	"stockgate/rules/plan"
	"stockgate/rules/schema"
)

// Cells is a row of a result in text form. NULL is nil.
type Cells [][]byte

func keyColumns(s *plan.Source) []expr { return cols(s, s.Table.Primary) }

func (row Cells) number(i int) number.Number {
	n, _ := number.Parse(string(row[i]))
	return n
}

func (row Cells) int(i int) int {
	n, _ := strconv.Atoi(string(row[i]))
	return n
}

func (row Cells) isTrue(i int) bool { return string(row[i]) == "1" }

// limits reads a min, and the max that follows it.
func (row Cells) limits(i int) rules.Limits {
	return rules.Limits{Min: row.number(i), Max: row.number(i + 1)}
}

// keyIn reads a primary key from cells. It reports false for the NULLs of an outer join.
func keyIn(t *schema.Protected, cells Cells) (rules.Key, bool) {
	values := make([]string, 0, 4)
	for i, column := range t.Primary {
		if cells[i] == nil {
			return "", false
		}
		values = append(values, string(cells[i]))
		if column.Kind == schema.Integer || column.Kind == schema.Decimal {
			n, _ := number.Parse(values[i]) // drops ZEROFILL's zeros
			values[i] = n.String()
		}
	}
	return rules.NewKey(values...), true
}

// isKey is the condition that the source's row is the one with this key.
func isKey(s *plan.Source, key rules.Key, call *Call) expr {
	var terms []expr
	for i, value := range key.Values() {
		column := s.Table.Primary[i]
		terms = append(terms, sqlf("% = %", col(s, column), literal(column, value, call.ResultCharset)))
	}
	return join(" AND ", terms)
}

// literal spells a value that the server sent in charset, or in the column's own if that is empty.
func literal(column *schema.Column, value, charset string) expr {
	if column.HoldsNumbers() {
		n, _ := number.Parse(value)
		return text(n.String())
	}
	switch {
	case column.Type == "bit": // compares as a number, which only this spelling is on both servers
		return text("0x" + hex.EncodeToString([]byte(value)))
	case column.Kind == schema.Binary:
		charset = "binary"
	case column.Charset == "":
		charset = "ascii"
	case charset == "" || charset == "binary":
		charset = column.Charset
	}
	return text(schema.HexLiteral(charset, value))
}

// covers is the condition that the rule covers the source's row, as v sees it.
func covers(rule *schema.Rule, s *plan.Source, v view) expr { return holds(rule.Filter, s, v) }

// holds is a rule's condition, which is never NULL. One that is not set is true.
func holds(condition schema.Template, s *plan.Source, v view) expr {
	if condition == nil {
		return always
	}
	return sqlf("((%) IS TRUE)", on(condition, s).with(v))
}

// whichRule is the index of the first rule that covers the source's row, or NULL.
func whichRule(c *schema.Counter, s *plan.Source) expr {
	if !c.Filtered() {
		return text("0")
	}
	e := text("CASE")
	for i, rule := range c.Rules {
		e = append(e, sqlf(" WHEN % THEN %", covers(rule, s, asItIs), integer(i))...)
	}
	return append(e, part{text: " END"})
}

// ruleAt reads what whichRule selected.
func ruleAt(c *schema.Counter, cell []byte) *schema.Rule {
	if i, err := strconv.Atoi(string(cell)); err == nil && i < len(c.Rules) {
		return c.Rules[i]
	}
	return nil
}

// selectRows selects list from the rows that an UPDATE or a DELETE matches, and that meet another condition unless that is nil.
func selectRows(r *plan.Rows, list, also expr) expr {
	var where expr
	switch {
	case r.Where != nil && also != nil:
		where = sqlf(" WHERE (%) AND %", tokens(r.Filter), also)
	case r.Where != nil:
		where = sqlf(" WHERE %", tokens(r.Filter))
	case also != nil:
		where = sqlf(" WHERE %", also)
	}
	tail := tokens(r.Tail)
	if !r.Limited {
		tail = append(tail, probeLimit...)
	} else if r.SortedByKey != nil {
		tail = sortedTail(r)
	}
	return sqlf("% SELECT % FROM %%%", tokens(r.With), list, tokens(r.From), where, tail)
}

// selectLocked is selectRows, which with lock also takes the row locks that the statement will take in s.
func (c *Call) selectLocked(r *plan.Rows, list expr, s *plan.Source, lock bool) expr {
	if lock {
		return append(selectRows(r, list, nil), forUpdate(c, s)...)
	}
	return selectRows(r, list, nil)
}

// sortedTail is the ORDER BY and LIMIT of rows that are SortedByKey.
func sortedTail(r *plan.Rows) expr {
	order, limit := sqlsyntax.Span{From: r.Tail.From, To: r.LimitAt}, sqlsyntax.Span{From: r.LimitAt, To: r.Tail.To}
	key := commas(identity(r.SortedByKey))
	if order.Len() == 0 {
		return sqlf(" ORDER BY % %", key, tokens(limit))
	}
	return sqlf(" %, % %", tokens(order), key, tokens(limit))
}
