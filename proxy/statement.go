package proxy

import (
	"bytes"
	"cmp"

	"stockgate/internal/common/collect"
	"stockgate/internal/serving/wire"
	"stockgate/internal/sqlsyntax"
	"stockgate/proxy/internal/backend"
	"stockgate/proxy/internal/txn"
	"stockgate/rules"
	"stockgate/rules/rewrite"
)

// statement is one statement of the app's, in either protocol. It can send itself, as it is or rewritten, and ask the server
// things ahead of itself. It knows nothing of the engine or of the rules in force; route.go decides what becomes of it.
type statement struct {
	backend *backend.Conn
	txn     *txn.State
	waits   *waits

	backend.Statement
	// packet is the client's own command, if that can be relayed to run the statement.
	packet []byte
	// prepared is set in the binary protocol, and command is then the one with the parameters.
	prepared *prepared
	command  []byte
	// origin is where the text was prepared, if it was. Its names keep their meaning from then.
	origin *origin
	// more is set when the client's command has further statements.
	more bool

	plan    *rewrite.Plan
	call    *rewrite.Call
	execute wire.Execute
	// ownCursor is set when the proxy serves the cursor that the client asked for.
	ownCursor bool
	// substitutes has the texts that have run in a prepared statement's place, the first time that it runs.
	substitutes []string
	// end is the final packet of its latest run. An error takes its place.
	end reply
}

// where is the default database and the dialect that give the statement's names their meaning.
func (st *statement) where() origin {
	if st.origin != nil {
		return *st.origin
	}
	return here(st.backend)
}

// learnSettings makes the settings known before the statement runs.
func (st *statement) learnSettings() error {
	if st.backend.SettingsKnown {
		return nil
	}
	status, err := st.backend.LearnSettings(st.Statement)
	if err == nil {
		st.txn.SetStatus(status) // the flags of the login are stale if init_connect has turned autocommit off
	}
	return err
}

func (st *statement) mayChangeSettings() bool {
	switch st.Verb {
	case sqlsyntax.Set, sqlsyntax.Call, sqlsyntax.Define:
		return true
	}
	return st.Verb == sqlsyntax.AutocommitOn && bytes.Contains(st.Text, []byte(","))
}

// insertTable returns the table of an INSERT, and its name as the app spelled it. That is "" for other statements.
func (st *statement) insertTable() (table rules.TableName, spelled string) {
	where := st.where()
	schema, name := sqlsyntax.InsertTable(st.SQL(), where.dialect)
	spelled = name
	if schema != "" {
		spelled = schema + "." + name
	}
	return rules.TableName{Schema: cmp.Or(schema, where.schema), Name: name}, spelled
}

// mayRunAgain reports whether a run that has been undone has left no trace. No rollback takes back the rows that the
// client has been sent, a lasting change to a table with no undo, or a variable that the statement has set.
func (st *statement) mayRunAgain(lasting bool) bool {
	return !st.end.Rows && !lasting && !st.setsVariable()
}

func (st *statement) setsVariable() bool {
	if !bytes.Contains(st.SQL(), []byte(":=")) {
		return false
	}
	parsed := sqlsyntax.Parse(st.SQL(), st.where().dialect)
	for i := range parsed.Count() {
		if parsed.Kind(i) == sqlsyntax.Variable && parsed.Is(i+1, ":=") {
			return true
		}
	}
	return false
}

func (st *statement) tokens() *sqlsyntax.Statement {
	return sqlsyntax.Parse(st.SQL(), st.backend.Dialect)
}

// lastName is that of the savepoint or prepared statement that the statement ends with.
func (st *statement) lastName() string {
	parsed := st.tokens()
	return statementName(parsed, parsed.Count()-1)
}

// forward runs the statement as the app sent it.
func (st *statement) forward() error { return st.runAs(rewrite.Query{}) }

// runAs runs the statement as query, and relays its reply.
func (st *statement) runAs(query rewrite.Query) (err error) {
	st.end = reply{}
	if err = st.start(query); err == nil {
		st.backend.Ran(st.Verb)
		st.end, err = st.backend.Relay()
	}
	return err
}

// start sends the statement as query.
func (st *statement) start(query rewrite.Query) error {
	switch {
	case query.Text != nil:
	case st.packet != nil && st.prepared != nil:
		return st.executeOwn()
	case st.packet != nil:
		return st.backend.Send(st.packet)
	case st.prepared != nil:
		if err := st.bind(); err != nil {
			return err
		}
		fallthrough
	default:
		query = st.asItIs()
	}
	if st.prepared == nil {
		return st.backend.SendQuery(query.Text)
	}
	if !st.prepared.hasRun && len(st.substitutes) < mostForeseen && len(query.Text) <= rewrite.LongestShape {
		st.substitutes = append(st.substitutes, string(query.Text))
	}
	return st.backend.SendSubstitute(query, st.execute.Params, st.where().schema)
}

// asItIs is the app's statement with its bound parameters.
func (st *statement) asItIs() rewrite.Query {
	query := rewrite.Query{Text: st.Text}
	for i := range st.execute.Params {
		query.Args = append(query.Args, rewrite.QueryArg{Param: i})
	}
	return query
}

// ask runs a SELECT of one row ahead of the statement.
func (st *statement) ask(sql string) (backend.Result, error) {
	return st.backend.Ask(st.Statement, sql)
}

// probe runs a query made from the statement ahead of it.
func (st *statement) probe(query rewrite.Query) (backend.Result, error) {
	if err := st.backend.SaveCounts(st.Statement); err != nil {
		return backend.Result{}, err
	}
	st.txn.NoteRead(false)
	if err := st.start(query); err != nil {
		return backend.Result{}, err
	}
	return st.backend.Gather()
}

// describe finds the columns of a query with no rows. A prepared one is not run, since MySQL 5.7 would then name a view and not its alias.
func (st *statement) describe(query rewrite.Query) (backend.Result, error) {
	if st.prepared == nil {
		return st.probe(query)
	}
	if err := st.backend.SaveCounts(st.Statement); err != nil {
		return backend.Result{}, err
	}
	return st.backend.Describe(query.Text, st.where().schema)
}

// bind decodes the parameters of the client's command.
func (st *statement) bind() (err error) {
	if p := st.prepared; st.execute.Params == nil {
		if st.execute, err = wire.ParseExecute(st.command, p.params, p.types, p.long); err != nil {
			return err
		}
	}
	if st.call != nil && st.call.Args == nil {
		st.call.Args = collect.Map(st.execute.Params, func(param wire.Param) rewrite.Arg {
			return rewrite.Arg{Text: param.Text(), String: !param.Type.IsNumber()}
		})
	}
	return nil
}

// executeOwn runs the app's own prepared statement.
func (st *statement) executeOwn() error {
	p := st.prepared
	for param, data := range p.long {
		st.backend.PostLongData(p.serverID, param, data)
	}
	// The types may have come with an execution that went to a substitute.
	owed := p.typesOwed && wire.BoundTypes(st.packet, p.params) == nil
	p.typesOwed = false
	if !owed && !st.ownCursor {
		return st.backend.Send(st.packet)
	}
	if err := st.bind(); err != nil {
		return err
	}
	execute := st.execute
	if st.ownCursor {
		execute.Flags = 0
	}
	return st.backend.SendExecute(execute)
}

// matchedNothing is for an UPDATE that has run.
func (st *statement) matchedNothing() bool {
	matched, _ := st.end.Matched(st.end.Packet)
	return matched == 0
}

func (st *statement) wroteNothing() bool { return st.end.Affected == 0 && !st.end.Rows }
