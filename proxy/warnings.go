package proxy

import (
	"slices"
	"strconv"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/sqltext"
	"stockgate/internal/wire"
	"stockgate/rules"
)

// recording has the rows of SHOW WARNINGS for a statement whose warnings the server no longer has.
type recording struct{ rows []rules.Cells }

func (c *conn) saveWarnings(end ending) error {
	if c.traces.warnings != nil || end.Warnings == 0 && end.err == nil {
		return nil
	}
	result, err := c.collect(textCommand("SHOW WARNINGS"))
	c.traces.warnings = &recording{result.rows}
	return err
}

var warningWords = sqltext.NewWatchlist("warnings", "errors", "warning_count", "error_count")

// answer returns the rows for a statement that asks about warnings and nothing else.
func (r *recording) answer(text []byte, dialect sqltext.Dialect) (rows []rules.Cells, asked bool) {
	if !warningWords.Matches(text) {
		return nil, false
	}
	st := sqltext.Parse(text, dialect)
	size := st.All().To
	variable := strings.TrimPrefix(strings.ToLower(string(st.Text(1))), "@@session.")
	switch variable = strings.TrimPrefix(variable, "@@"); {
	case st.Is(0, "select") && size == 2 && st.Kind(1) == sqltext.Variable && (variable == "warning_count" || variable == "error_count"):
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

func (r *recording) list(errorsOnly bool) []rules.Cells {
	return slices.DeleteFunc(slices.Clone(r.rows), func(row rules.Cells) bool { return errorsOnly && string(row[0]) != "Error" })
}

func (r *recording) count(errorsOnly bool) []rules.Cells {
	return []rules.Cells{{[]byte(strconv.Itoa(len(r.list(errorsOnly))))}}
}

// replay runs a statement, and puts rows in the place of those that it returns.
func (c *conn) replay(st *statement, rows []rules.Cells) (ending, error) {
	if err := c.send(textCommand(string(st.text))); err != nil {
		return ending{}, err
	}
	end, err := c.consume(mysql.COM_QUERY, func(part wire.Part, packet []byte) error {
		if part != wire.PartRow {
			c.Client.WritePacket(packet)
		}
		return nil
	})
	if err != nil || end.err != nil {
		c.traces.overwritten(sqltext.Neutral)
		return end, err
	}
	for _, row := range rows {
		var packet []byte
		for _, cell := range row {
			packet = append(wire.AppendVarUint(packet, uint64(len(cell))), cell...)
		}
		c.Client.WritePacket(packet)
	}
	if c.traces.rowCount = "-1"; st.verb == sqltext.Select {
		c.traces.overwritten(st.verb)
	}
	return end, nil
}
