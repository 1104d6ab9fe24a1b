package proxy

import (
	"bytes"
	"cmp"

	"github.com/go-mysql-org/go-mysql/mysql"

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

	text []byte
	verb sqlsyntax.Verb
	// packet is the client's own command, if that can be relayed to run the statement.
	packet []byte
	// prepared is set in the binary protocol, and command is then the one with the parameters.
	prepared *prepared
	command  []byte
	// origin is where the text was prepared, if it was. Its names keep their meaning from then.
	origin *origin
	// inner is what an EXECUTE runs, if the EXECUTE itself is relayed.
	inner []byte
	// more is set when the client's command has further statements.
	more bool

	plan    *rewrite.Plan
	call    *rewrite.Call
	execute wire.Execute
	// ownCursor is set when the proxy serves the cursor that the client asked for.
	ownCursor bool
}

// sql is the text that the server runs.
func (st *statement) sql() []byte {
	if st.inner != nil {
		return st.inner
	}
	return st.text
}

func (st *statement) forBackend() backend.Statement {
	return backend.Statement{Text: st.text, SQL: st.sql(), Verb: st.verb}
}

// where is the default database and the dialect that give the statement's names their meaning.
func (st *statement) where() origin {
	if st.origin != nil {
		return *st.origin
	}
	return here(st.backend)
}

// learnSettings makes the settings known before the statement runs. Failed is then the statement's error.
func (st *statement) learnSettings() (failed reply, err error) {
	if st.backend.Settings.Known {
		return reply{}, nil
	}
	if failed, err = st.backend.LearnSettings(st.forBackend()); err != nil || failed.Err != nil {
		return failed, err
	}
	st.txn.SetStatus(failed.Status) // the flags of the login are stale if init_connect has turned autocommit off
	return reply{}, nil
}

func (st *statement) mayChangeSettings() bool {
	switch st.verb {
	case sqlsyntax.Set, sqlsyntax.Call, sqlsyntax.Define:
		return true
	}
	return st.verb == sqlsyntax.AutocommitOn && bytes.Contains(st.text, []byte(","))
}

// insertTable returns the table of an INSERT, and its name as the app spelled it. That is "" for other statements.
func (st *statement) insertTable() (table rules.TableName, spelled string) {
	where := st.where()
	schema, name := sqlsyntax.InsertTable(st.sql(), where.dialect)
	spelled = name
	if schema != "" {
		spelled = schema + "." + name
	}
	return rules.TableName{Schema: cmp.Or(schema, where.schema), Name: name}, spelled
}

// mayRunAgain reports whether a run that has been undone has left no trace. No rollback takes back the rows that the
// client has been sent, a lasting change to a table with no undo, or a variable that the statement has set.
func (st *statement) mayRunAgain(sentRows, lasting bool) bool {
	if sentRows || lasting || !bytes.Contains(st.sql(), []byte(":=")) {
		return !sentRows && !lasting
	}
	parsed := sqlsyntax.Parse(st.sql(), st.where().dialect)
	for i := range parsed.All().To {
		if parsed.Kind(i) == sqlsyntax.Variable && parsed.Is(i+1, ":=") {
			return false
		}
	}
	return true
}

func (st *statement) tokens() *sqlsyntax.Statement {
	return sqlsyntax.Parse(st.sql(), st.backend.Settings.Dialect)
}

// lastName is that of the savepoint or prepared statement that the statement ends with.
func (st *statement) lastName() string {
	parsed := st.tokens()
	return statementName(parsed, parsed.All().To-1)
}

// forward runs the statement as the app sent it.
func (st *statement) forward() (reply, error) { return st.runAs(rewrite.Query{}, false) }

// runAs runs the statement, as query if it has changed, and relays its reply.
func (st *statement) runAs(query rewrite.Query, changed bool) (reply, error) {
	command, failed, err := st.start(query, changed)
	if err != nil || failed.Err != nil {
		return failed, err
	}
	st.backend.Ran(st.verb)
	return st.backend.Relay(command)
}

// start sends the statement, as query if it has changed. It returns the command
// whose reply is to be read, or else the error with which the server failed to prepare it.
func (st *statement) start(query rewrite.Query, changed bool) (command byte, failed reply, err error) {
	switch {
	case !changed && st.packet != nil && st.prepared != nil:
		return mysql.COM_STMT_EXECUTE, reply{}, st.executeOwn()
	case !changed && st.packet != nil:
		return st.packet[0], reply{}, st.backend.Send(st.packet)
	case !changed && st.prepared != nil:
		if err := st.bind(); err != nil {
			return 0, reply{}, err
		}
		fallthrough
	case !changed:
		query = st.asItIs()
	}
	if st.prepared == nil {
		return mysql.COM_QUERY, reply{}, st.backend.SendQuery(query.Text)
	}
	failed, err = st.backend.SendSubstitute(query, st.execute.Params, st.where().schema)
	return mysql.COM_STMT_EXECUTE, failed, err
}

// asItIs is the app's statement with its bound parameters.
func (st *statement) asItIs() rewrite.Query {
	query := rewrite.Query{Text: st.text}
	for i := range st.execute.Params {
		query.Args = append(query.Args, rewrite.QueryArg{Param: i})
	}
	return query
}

// ask runs a SELECT of one row ahead of the statement.
func (st *statement) ask(sql string) (backend.Result, error) {
	return st.backend.Ask(st.forBackend(), sql)
}

// probe runs a query made from the statement ahead of it.
func (st *statement) probe(query rewrite.Query) (backend.Result, error) {
	if err := st.backend.SaveCounts(st.forBackend()); err != nil {
		return backend.Result{}, err
	}
	st.txn.NoteRead(false)
	command, failed, err := st.start(query, true)
	if err != nil || failed.Err != nil {
		return backend.Result{Reply: failed}, err
	}
	return st.backend.Gather(command)
}

// describe finds the columns of a query with no rows. A prepared one is not run, since MySQL 5.7 would then name a view and not its alias.
func (st *statement) describe(query rewrite.Query) (backend.Result, error) {
	if st.prepared == nil {
		return st.probe(query)
	}
	if err := st.backend.SaveCounts(st.forBackend()); err != nil {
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
		st.call.Args = make([]rewrite.Arg, len(st.execute.Params))
		for i, param := range st.execute.Params {
			st.call.Args[i] = rewrite.Arg{Text: param.Text(), String: !param.Type.IsNumber()}
		}
	}
	return nil
}

// executeOwn runs the app's own prepared statement.
func (st *statement) executeOwn() error {
	p := st.prepared
	for param, data := range p.long {
		st.backend.PostLongData(p.id, param, data)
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
