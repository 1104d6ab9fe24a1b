package proxy

import (
	"bytes"
	"strconv"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/sqltext"
	"stockgate/internal/wire"
	"stockgate/rules"
)

// traces are what the app would learn of its last statements if the proxy had
// sent none of its own on the connection. Each is unset while the server's own answer is right.
type traces struct {
	foundRows, rowCount string
	warnings            *recording
}

var traceFunctions = sqltext.NewWatchlist("found_rows", "row_count")

func (t *traces) any() bool { return t.foundRows != "" || t.rowCount != "" }

// overwritten drops what a statement of the app's sets anew.
func (t *traces) overwritten(verb sqltext.Verb) {
	if t.rowCount, t.warnings = "", nil; verb == sqltext.Select || verb == sqltext.Call {
		t.foundRows = ""
	}
}

// setsFoundRows reports whether st leaves a new FOUND_ROWS(). MySQL's UPDATE leaves the rows that it matched.
func (c *conn) setsFoundRows(st *statement) bool {
	if st.verb == sqltext.Change && !c.settings.dialect.MariaDB {
		for first := range sqltext.Names(st.sql(), c.settings.dialect) {
			return strings.EqualFold(first, "update")
		}
	}
	return st.verb == sqltext.Select
}

// saveTraces is called before the proxy selects anything ahead of st.
func (c *conn) saveTraces(st *statement) error {
	t := &c.traces
	asks := traceFunctions.Matches(st.text)
	if t.foundRows != "" && (t.rowCount != "" || !asks) || !asks && c.setsFoundRows(st) {
		return nil
	}
	result, err := c.collect(textCommand("SELECT FOUND_ROWS(), ROW_COUNT() LIMIT 1"))
	if err != nil || result.end.err != nil {
		return err
	}
	if t.foundRows == "" {
		t.foundRows = string(result.rows[0][0])
	}
	if t.rowCount == "" {
		t.rowCount = string(result.rows[0][1])
	}
	return nil
}

// pinTraces puts the saved values in the place of FOUND_ROWS() and ROW_COUNT() in st.
func (c *conn) pinTraces(st *statement, named bool) error {
	if !named && !c.traces.any() || st.verb > sqltext.Neutral && st.verb != sqltext.Set || st.inner != nil || !traceFunctions.Matches(st.text) {
		return nil
	}
	if named { // probes may come before it
		if err := c.saveTraces(st); err != nil {
			return err
		}
	}
	// The call stays in the text, so that the column keeps its type.
	values := map[string]string{}
	if c.traces.foundRows != "" {
		values["found_rows"] = "COALESCE(" + c.traces.foundRows + ", FOUND_ROWS())"
	}
	if c.traces.rowCount != "" {
		values["row_count"] = "COALESCE(" + c.traces.rowCount + ", ROW_COUNT())"
	}
	call := rules.Call{Statement: sqltext.Parse(st.text, c.settings.dialect)}
	if query, changed := call.Pin(values); changed {
		st.text, st.command = query.Text, nil
	}
	return nil
}

// afterwards runs a statement of the proxy's between the app's statement and its reply, which is end.
func (c *conn) afterwards(end *ending, sql string) (result, error) {
	if err := c.keepTraces(end); err != nil {
		return result{}, err
	}
	return c.collect(textCommand(sql))
}

// keepTraces is called before the proxy sends anything between the app's statement and its reply, which is end.
func (c *conn) keepTraces(end *ending) error {
	*end = end.clone()
	c.traces.rowCount = end.rowCount()
	return c.saveWarnings(*end)
}

func (e ending) rowCount() string {
	if e.err != nil || e.rows {
		return "-1"
	}
	return strconv.FormatUint(e.Affected, 10)
}

// result is the reply to a query of the proxy's own.
type result struct {
	columns []wire.Column
	rows    []rules.Cells
	end     ending
}

// ask runs a SELECT of one row ahead of st.
func (c *conn) ask(st *statement, sql string) (result, error) {
	if err := c.saveTraces(st); err != nil {
		return result{}, err
	}
	r, err := c.collect(textCommand(sql))
	if err == nil && r.end.err == nil && len(r.rows) == 0 {
		err = wire.ErrMalformed
	}
	return r, err
}

// probe runs a query made from st ahead of it.
func (c *conn) probe(st *statement, query rules.Query) (result, error) {
	if err := c.saveTraces(st); err != nil {
		return result{}, err
	}
	c.txn.snapshot = c.inTransaction()
	command, failed, err := c.start(st, query, true)
	if err != nil || failed.err != nil {
		return result{end: failed}, err
	}
	return c.gather(command)
}

func (c *conn) collect(command []byte) (result, error) {
	if err := c.send(command); err != nil {
		return result{}, err
	}
	return c.gather(command[0])
}

func (c *conn) gather(command byte) (r result, err error) {
	r.end, err = c.consume(command, func(part wire.Part, packet []byte) error {
		switch part {
		case wire.PartColumn:
			column, err := wire.ParseColumn(packet)
			r.columns = append(r.columns, column)
			return err
		case wire.PartRow:
			rows := wire.Rows{Columns: r.columns, Binary: command == mysql.COM_STMT_EXECUTE, Keep: len(r.columns)}
			cells, _, err := rows.Decode(bytes.Clone(packet), nil, nil)
			r.rows = append(r.rows, cells)
			return err
		}
		return nil
	})
	return r, err
}

// transient reports whether a query of the proxy's failed for a reason that the
// app's own statement would have met in its place, so that the error is the app's.
func (e ending) transient() bool {
	return e.failedWith(mysql.ER_LOCK_DEADLOCK, mysql.ER_LOCK_WAIT_TIMEOUT, mysql.ER_QUERY_INTERRUPTED, mysql.ER_CHECKREAD,
		mysql.ER_SERVER_SHUTDOWN, mysql.ER_MAX_PREPARED_STMT_COUNT_REACHED,
		wire.MariaDBTimeout, wire.MariaDBKilled, wire.MySQLTimeout, wire.MySQLIdledOut)
}
