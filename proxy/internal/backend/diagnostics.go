package backend

import (
	"cmp"
	"strconv"
	"strings"

	"stockgate/internal/sqlsyntax"
	"stockgate/rules/rewrite"
)

// diagnostics are what the app would learn of its last statements if the proxy had sent
// none of its own on the connection. Each is unset while the server's own answer is right.
type diagnostics struct {
	foundRows, rowCount string
	warnings            *Warnings
	// adopted is set while the statement under way has another connection's result.
	adopted bool
}

// Statement is one of the app's.
type Statement struct {
	Text []byte
	// Inner is what an EXECUTE runs, if the EXECUTE itself is relayed.
	Inner []byte
	Verb  sqlsyntax.Verb
}

// SQL is the text that the server runs.
func (st Statement) SQL() []byte {
	if st.Inner != nil {
		return st.Inner
	}
	return st.Text
}

var countFunctions = sqlsyntax.NewWatchlist("found_rows", "row_count")

// HasCounts reports whether the server's FOUND_ROWS() or ROW_COUNT() would be wrong.
func (d *diagnostics) HasCounts() bool { return d.foundRows != "" || d.rowCount != "" }

// Ran drops what a statement of the app's sets anew.
func (d *diagnostics) Ran(verb sqlsyntax.Verb) {
	d.rowCount, d.warnings = "", nil
	if verb == sqlsyntax.Select || verb == sqlsyntax.Call {
		d.foundRows, d.adopted = "", false
	}
}

// RanCommand drops what a command other than a statement sets anew.
func (d *diagnostics) RanCommand() { d.rowCount = "" }

// KeepRowCount makes ROW_COUNT() answer for this reply.
func (d *diagnostics) KeepRowCount(reply Reply) {
	d.rowCount = "-1"
	if reply.Packet != nil && !reply.Rows {
		d.rowCount = strconv.FormatUint(reply.Affected, 10)
	}
}

// Adopt takes the outcome of a write that ran on another connection for this one's.
func (d *diagnostics) Adopt(reply Reply, warnings *Warnings) {
	d.KeepRowCount(reply)
	d.warnings = warnings
}

// AdoptRead takes the result of a read that ran on another connection for this one's.
func (d *diagnostics) AdoptRead(rows int) {
	d.foundRows, d.rowCount, d.warnings, d.adopted = strconv.Itoa(rows), "-1", &Warnings{}, true
}

// Succeeded drops FOUND_ROWS() if the statement has left a new one.
func (c *Conn) Succeeded(st Statement) {
	if c.foundRows != "" && !c.adopted && c.setsFoundRows(st) {
		c.foundRows = ""
	}
	c.adopted = false
}

// setsFoundRows is true of MySQL's UPDATE too, which leaves the rows that it matched.
func (c *Conn) setsFoundRows(st Statement) bool {
	if st.Verb == sqlsyntax.Change && !c.Dialect.MariaDB {
		for first := range sqlsyntax.Names(st.SQL(), c.Dialect) {
			return strings.EqualFold(first, "update")
		}
	}
	return st.Verb == sqlsyntax.Select
}

// SaveCounts is called before the proxy selects anything ahead of the app's statement.
func (c *Conn) SaveCounts(next Statement) error {
	if !c.NeedsCounts(next) {
		return nil
	}
	result, err := c.query("SELECT FOUND_ROWS(), ROW_COUNT() LIMIT 1")
	if err == nil {
		c.keepCounts(result.Rows[0])
	}
	return Fatal(err)
}

// NeedsCounts reports whether a SELECT of the proxy's would change what that statement, or a later one, sees of them.
func (c *Conn) NeedsCounts(next Statement) bool {
	if countFunctions.Matches(next.Text) {
		return c.foundRows == "" || c.rowCount == ""
	}
	return c.foundRows == "" && !c.setsFoundRows(next)
}

func (d *diagnostics) keepCounts(row rewrite.Cells) {
	d.foundRows, d.rowCount = cmp.Or(d.foundRows, string(row[0])), cmp.Or(d.rowCount, string(row[1]))
}

// PinCounts returns the statement with the saved values in the place of FOUND_ROWS() and ROW_COUNT(),
// or nil if it can stay as it is. Probed says that queries of the proxy's may come before it.
func (c *Conn) PinCounts(st Statement, probed bool) ([]byte, error) {
	if !probed && !c.HasCounts() || st.Verb > sqlsyntax.Neutral && st.Verb != sqlsyntax.Set || !countFunctions.Matches(st.Text) {
		return nil, nil
	}
	if probed {
		if err := c.SaveCounts(st); err != nil {
			return nil, err
		}
	}
	// The call stays in the text, so that the column keeps its type.
	values := map[string]string{}
	if c.foundRows != "" {
		values["found_rows"] = "COALESCE(" + c.foundRows + ", FOUND_ROWS())"
	}
	if c.rowCount != "" {
		values["row_count"] = "COALESCE(" + c.rowCount + ", ROW_COUNT())"
	}
	call := rewrite.Call{Statement: sqlsyntax.Parse(st.Text, c.Dialect)}
	return call.Pin(values), nil
}

// SaveDiagnostics is called before the proxy sends anything between the app's statement and its reply, which may be a failure.
// It returns only a fatal error, and that may be the statement's own.
func (c *Conn) SaveDiagnostics(reply *Reply, failure error) error {
	if Fatal(failure) != nil {
		return failure
	}
	if *reply = reply.Clone(); failure != nil {
		reply.Packet = nil
	}
	c.KeepRowCount(*reply)
	_, err := c.SaveWarnings(*reply, failure)
	return err
}
