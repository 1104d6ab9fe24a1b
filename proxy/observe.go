package proxy

import (
	"context"

	"stockgate/internal/sqlsyntax"
	"stockgate/proxy/internal/backend"
	"stockgate/rules/rewrite"
)

// Observer makes a Watcher for each connection of a rehearsal. While there is one, reads take no turns, as on a busy day.
type Observer func(driver string) Watcher

// Watcher sees a connection's statements. Only Waiting is called on another goroutine than the connection's.
type Watcher interface {
	// Hold may keep a statement back. Its context ends if the client leaves, or the statement is killed.
	Hold(context.Context, *Seen)
	// Before is called just before that statement runs.
	Before()
	// Waiting is called once it has waited in the proxy for a moment, Hold included.
	Waiting()
	// After is called before the client has the end of the reply.
	After(Outcome)
	Closed()
}

// Seen is a statement of the app's, in either protocol. It is valid until After returns.
type Seen struct {
	Text []byte
	// Params has the values of a prepared statement.
	Params        []rewrite.Arg
	Verb          sqlsyntax.Verb
	Schema        string
	Dialect       sqlsyntax.Dialect
	InTransaction bool
	// Ask runs a SELECT on the app's connection, but not during Hold. It is set only under LOCK TABLES, when no other connection can read the rows.
	Ask func(sql string) []rewrite.Cells
}

// Outcome is how a statement ended.
type Outcome struct {
	// Rows counts those that a write matched or added.
	Rows, InsertID uint64
	// Failure is the error's message, and empty if there is none.
	Failure       string
	InTransaction bool
}

// performWatched is performResolved between the calls of the connection's watcher.
func (c *conn) performWatched(st *statement) error {
	if st.Verb == sqlsyntax.Select || st.Verb == sqlsyntax.Change {
		if err := st.learnSettings(); err != nil {
			return err
		}
	}
	where := st.where()
	seen := &Seen{Text: st.SQL(), Verb: st.Verb, Schema: where.schema, Dialect: where.dialect, InTransaction: c.txn.Open()}
	if st.prepared != nil {
		bound := *st
		bound.call = &rewrite.Call{}
		if err := bound.bind(); err != nil {
			return err
		}
		seen.Params = bound.call.Args
	}
	// An error in a question ends the connection, which its next use shows.
	ask := func(sql string) (backend.Result, error) { return st.probe(rewrite.Query{Text: []byte(sql)}) }
	if c.txn.LockedTables {
		seen.Ask = func(sql string) []rewrite.Cells {
			result, _ := ask(sql)
			return result.Rows
		}
	}
	outcome := Outcome{Failure: "the statement was cut short"}
	defer func() { c.watcher.After(outcome) }()
	if cause := c.waits.during(func(ctx context.Context) { c.watcher.Hold(ctx, seen) }); cause != nil {
		return cause
	}
	c.watcher.Before()
	err := c.performResolved(st)
	if backend.Fatal(err) != nil {
		return err
	}
	ask = func(sql string) (backend.Result, error) { return c.backend.Afterwards(&st.end, err, sql) }
	outcome = Outcome{InTransaction: c.txn.Open()}
	if err != nil {
		outcome.Failure = backend.FailureIn(err).Message
	} else if outcome.Rows, outcome.InsertID = st.end.Affected, st.end.InsertID; sqlsyntax.UpdatedTable(seen.Text, seen.Dialect) != "" {
		outcome.Rows, _ = st.end.Matched(st.end.Packet)
	}
	return err
}
