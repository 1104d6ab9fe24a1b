package backend

import (
	"slices"
	"strconv"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/common/collect"
	"stockgate/internal/serving/wire"
	"stockgate/internal/sqlsyntax"
	"stockgate/rules/rewrite"
)

// Warnings has the rows of SHOW WARNINGS for a statement whose warnings the server no longer has.
type Warnings struct{ rows []rewrite.Cells }

// SaveWarnings keeps the warnings of a reply, and returns them.
func (c *Conn) SaveWarnings(reply Reply, failure error) (*Warnings, error) {
	if c.warnings != nil {
		return c.warnings, nil
	} else if reply.Warnings == 0 && FailureIn(failure) == nil {
		return &Warnings{}, nil
	}
	result, err := c.query("SHOW WARNINGS")
	c.warnings = &Warnings{result.Rows}
	return c.warnings, Fatal(err)
}

// Warned reports whether the reply to the app's statement came with a warning or a note of this code.
func (c *Conn) Warned(reply *Reply, failure error, code uint16) (bool, error) {
	if err := c.SaveDiagnostics(reply, failure); err != nil || c.warnings == nil {
		return false, err
	}
	return slices.ContainsFunc(c.warnings.rows, func(row rewrite.Cells) bool { return string(row[1]) == strconv.Itoa(int(code)) }), nil
}

var warningWords = sqlsyntax.NewWatchlist("warnings", "errors", "warning_count", "error_count")

// answer returns the rows for a statement that asks about warnings and nothing else.
func (r *Warnings) answer(text []byte, dialect sqlsyntax.Dialect) (rows []rewrite.Cells, asked bool) {
	if !warningWords.Matches(text) {
		return nil, false
	}
	st := sqlsyntax.Parse(text, dialect)
	size := st.Count()
	variable := strings.TrimPrefix(strings.ToLower(string(st.Text(1))), "@@session.")
	variable = strings.TrimPrefix(variable, "@@")
	switch {
	case st.Is(0, "select") && size == 2 && st.Kind(1) == sqlsyntax.Variable && (variable == "warning_count" || variable == "error_count"):
		return r.count(variable == "error_count"), true
	case st.Is(0, "show") && st.Is(1, "count") && st.Is(size-1, "warnings", "errors"):
		return r.count(st.Is(size-1, "errors")), true
	case !st.Is(0, "show") || !st.Is(1, "warnings", "errors"):
		return nil, false
	}
	rows = r.list(st.Is(1, "errors"))
	number := func(i int) int {
		n, _ := strconv.Atoi(string(st.Text(i))) // the server reports a mistake
		return min(n, len(rows))
	}
	switch {
	case st.Is(4, ","):
		rows = rows[number(3):]
		return rows[:number(5)], true
	case st.Is(4, "offset"):
		rows = rows[number(5):]
		return rows[:number(3)], true
	case st.Is(2, "limit"):
		return rows[:number(3)], true
	}
	return rows, true
}

func (r *Warnings) list(errorsOnly bool) []rewrite.Cells {
	return collect.Where(r.rows, func(row rewrite.Cells) bool { return !errorsOnly || string(row[0]) == "Error" })
}

func (r *Warnings) count(errorsOnly bool) []rewrite.Cells {
	return []rewrite.Cells{{[]byte(strconv.Itoa(len(r.list(errorsOnly))))}}
}

// ReplayWarnings runs a statement that asks about saved warnings, and puts those
// in the place of the rows that it returns. It reports false for any other statement.
func (c *Conn) ReplayWarnings(st Statement) (_ Reply, asked bool, _ error) {
	if c.warnings == nil {
		return Reply{}, false, nil
	}
	rows, asked := c.warnings.answer(st.Text, c.Dialect)
	if !asked {
		return Reply{}, false, nil
	}
	if err := c.SendQuery(st.Text); err != nil {
		return Reply{}, true, err
	}
	reply, err := c.Consume(func(part wire.Part, packet []byte) error {
		if part != wire.PartRow {
			c.client.WritePacket(packet)
		}
		return nil
	})
	if err != nil {
		c.Ran(sqlsyntax.Neutral)
		return reply, true, err
	}
	for _, row := range rows {
		var packet []byte
		for _, cell := range row {
			packet = append(mysql.AppendLengthEncodedInteger(packet, uint64(len(cell))), cell...)
		}
		c.client.WritePacket(packet)
	}
	c.KeepRowCount(reply)
	if st.Verb == sqlsyntax.Select {
		c.Ran(st.Verb)
	}
	return reply, true, nil
}
