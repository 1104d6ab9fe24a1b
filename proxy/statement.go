package proxy

import (
	"bytes"
	"cmp"
	"slices"
	"strconv"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/serving/wire"
	"stockgate/internal/sqlsyntax"
	"stockgate/proxy/internal/backend"
	"stockgate/proxy/internal/txn"
	"stockgate/rules"
	"stockgate/rules/rewrite"
)

// statement is one statement on its way, in either protocol. It goes down through perform, route and
// protect to a read, a write or the server as it is, and its reply comes back up through track.
type statement struct {
	*conn
	text []byte
	verb sqlsyntax.Verb
	// packet is the client's own command, if that can be relayed to run the statement.
	packet []byte
	// prepared is set in the binary protocol.
	prepared *prepared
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
	return origin{st.backend.Settings.Schema, st.backend.Settings.Dialect}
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

// performAlone makes sure that the server takes a compound statement for one, so
// that a mistake in finding its end cannot carry others past the rules.
func (st *statement) performAlone(compound bool) (reply, error) {
	if !compound {
		return st.perform()
	}
	if _, err := st.backend.Command(mysql.COM_SET_OPTION, mysql.MYSQL_OPTION_MULTI_STATEMENTS_OFF, 0); err != nil {
		return reply{}, err
	}
	end, err := st.perform()
	if err == nil {
		err = st.backend.SaveDiagnostics(&end)
	}
	if err == nil {
		_, err = st.backend.Command(mysql.COM_SET_OPTION, mysql.MYSQL_OPTION_MULTI_STATEMENTS_ON, 0)
	}
	return end, err
}

// perform runs the statement and follows its effects. All of the reply but its final packet has been relayed.
func (st *statement) perform() (reply, error) {
	if st.verb == sqlsyntax.Execute {
		if failed, err := st.resolveExecute(); err != nil || failed.Err != nil {
			return failed, err
		}
	}
	if st.mayAddTrigger() { // until track has brought the rules up to date
		st.server.definitions.Add(1)
		defer st.server.definitions.Add(-1)
	}
	end, err := st.admit()
	done := err != nil || end.Err != nil
	if !done && st.held != nil {
		end, done, err = st.settleHeld()
	}
	if !done && st.verb == sqlsyntax.Change {
		end, err = st.claim()
	}
	if !done && err == nil && end.Err == nil {
		st.txn.SetCommitting(txn.MayCommit(st.verb))
		end, err = st.route()
	}
	if err == nil {
		end, err = st.track(end)
	}
	if end.Err == nil {
		st.backend.Succeeded(st.forBackend())
	}
	if err == nil && st.more {
		end.SetStatus(end.Packet, end.Status|mysql.SERVER_MORE_RESULTS_EXISTS)
	}
	return end, err
}

// insertTable returns the table of an INSERT, and its name as the app spelled it. That is "" for other statements.
func (st *statement) insertTable() (table rules.TableName, spelled string) {
	where := st.where()
	schema, name := sqlsyntax.InsertTable(st.sql(), where.dialect)
	if spelled = name; schema != "" {
		spelled = schema + "." + name
	}
	return rules.TableName{Schema: cmp.Or(schema, where.schema), Name: name}, spelled
}

// claim lets the engine hold an INSERT of an order until the stock that it is for is certain.
func (st *statement) claim() (failed reply, err error) {
	if st.rules.claiming == nil || !st.rules.orderTables.Matches(st.sql()) {
		return reply{}, nil
	}
	if failed, err := st.learnSettings(); err != nil || failed.Err != nil {
		return failed, err
	}
	table, _ := st.insertTable()
	claiming := st.rules.claimingIn(table)
	if len(claiming) == 0 {
		return reply{}, nil
	}
	text, dialect := st.sql(), st.where().dialect
	refusal, cause := st.engine.Order(claiming, func() string {
		return dialect.Decode(sqlsyntax.Parse(text[:min(len(text), rewrite.LongestShape)], dialect).Shape(rewrite.LongestShape))
	})
	switch {
	case cause != nil:
		return interrupted(cause)
	case refusal != nil:
		return st.fail(refusal)
	}
	return reply{}, nil
}

func (st *statement) route() (reply, error) {
	switch st.verb {
	case sqlsyntax.Prepare:
		return st.prepareByName()
	case sqlsyntax.Kill:
		return st.kill()
	case sqlsyntax.RollbackTo:
		if st.moves != nil {
			return st.undoMoves()
		}
	case sqlsyntax.Define:
		return st.define()
	}
	return st.runChecked()
}

// runChecked protects the statement if it may name a protected table, and else forwards it.
func (st *statement) runChecked() (reply, error) {
	if st.prepared == nil {
		if end, asked, err := st.backend.ReplayWarnings(st.forBackend()); asked {
			return end, err
		}
	}
	named := st.mayName()
	if named {
		if failed, err := st.learnSettings(); err != nil || failed.Err != nil {
			return failed, err
		}
	}
	if st.inner == nil {
		if pinned, err := st.backend.PinCounts(st.forBackend(), named); err != nil {
			return reply{}, err
		} else if pinned != nil {
			st.text, st.packet = pinned, nil
		}
	}
	if st.verb == sqlsyntax.Call && st.text != nil { // a routine that the proxy may not read can return anything
		st.engine.Doubt(st.rules.anyColumn)
	}
	if !named {
		return st.forward()
	}
	// The copy keeps statements that concern no rule off the heap.
	protected := *st
	end, err := protected.protectWhereMade()
	if used := st.rules; err == nil && end.FailedWith(mysql.ER_BAD_FIELD_ERROR) && !end.Own && !end.Rows {
		end = end.Clone()
		if st.refreshRules(); st.rules != used { // our own SQL may have named a column that is gone
			protected = *st
			return protected.protectWhereMade()
		}
	}
	return end, err
}

func (st *statement) mayName() bool {
	if p := st.prepared; p != nil {
		if p.checked != st.rules {
			p.checked, p.named, p.plan = st.rules, st.rules.MayName(p.text), nil
		}
		return p.named
	}
	return st.text != nil && st.inner == nil && st.rules.MayName(st.text)
}

// protectWhereMade gives the text of an EXECUTE the default database of its PREPARE.
func (st *statement) protectWhereMade() (reply, error) {
	if st.origin == nil || st.prepared != nil || st.origin.schema == st.backend.Settings.Schema {
		return st.protect()
	}
	return st.backend.InSchema(st.origin.schema, func() (reply, error) {
		end, err := st.protect()
		if err == nil {
			err = st.backend.SaveDiagnostics(&end)
		}
		return end, err
	})
}

// protect runs a statement that may name a protected table.
func (st *statement) protect() (reply, error) {
	if err := st.makePlan(); err != nil {
		return backend.Failure(mysql.ER_MALFORMED_PACKET, "HY000", "stockgate: the statement's parameters cannot be read"), nil //nolint:nilerr // the app gets the error
	}
	if failed, err := st.checkColumns(); err != nil || failed.Err != nil {
		return failed, err
	}
	if failed, err := st.spellOutStars(); err != nil || failed.Err != nil {
		return failed, err
	}
	plan := st.plan
	st.endRestore(plan)
	st.engine.Doubt(plan.Hidden)
	// A prepared statement whose text no longer means what it did cannot be rewritten.
	outdated := st.origin != nil && !st.origin.readsAlike(st.text, st.backend.Settings.Dialect)
	switch {
	case plan.Refusal != nil:
		return st.refuseOrObserve(plan.Refusal)
	case plan.Write != nil && outdated:
		return st.refuseOrObserve(&rules.Refusal{Rule: plan.Write.Rule(), Reason: rules.Unsupported,
			Cause: "sql_mode or the character set has changed since the statement was prepared; prepare it again"})
	case plan.Removal != nil && !outdated:
		return st.remove()
	case plan.Write != nil:
		return st.write()
	case plan.Read != nil && outdated:
		return st.readBlindly()
	case plan.Read != nil && plan.Read.Applies(st.call):
		return st.read()
	}
	return st.forward()
}

// checkColumns plans again if the statement goes by the order of a table's columns, and that has changed behind the proxy's back.
func (st *statement) checkColumns() (failed reply, err error) {
	if st.plan.Write == nil {
		return reply{}, nil
	}
	query, names := st.plan.Write.ColumnsProbe(st.call)
	if names == nil {
		return reply{}, nil
	}
	result, err := st.probe(query)
	if err != nil || result.Reply.Transient() {
		return result.Reply, err
	}
	if slices.EqualFunc(result.Columns, names, func(column wire.Column, name string) bool { return column.Name == name }) {
		return reply{}, nil
	}
	st.refreshRules()
	return reply{}, st.makePlan()
}

// spellOutStars plans again if an upsert can be checked only with the columns of its query listed.
func (st *statement) spellOutStars() (failed reply, err error) {
	if st.plan.Write == nil {
		return reply{}, nil
	}
	var stars [][]rewrite.StarColumn
	for _, query := range st.plan.Write.StarProbes(st.call) {
		result, err := st.probe(query)
		if err != nil || result.Reply.Err != nil { // the statement would fail in the same way
			return result.Reply, err
		}
		stars = append(stars, starColumns(result.Columns, st.backend.Settings.ResultCharset))
	}
	if stars == nil {
		return reply{}, nil
	}
	shape := st.plan.Shape
	st.text, st.packet = st.plan.Write.WithoutStars(st.call, stars), nil
	if err := st.makePlan(); err != nil {
		return reply{}, err
	}
	// The audit log shows the app's own statement. The plan is shared, so it is copied.
	own := *st.plan
	own.Shape, st.plan = shape, &own
	return reply{}, nil
}

func starColumns(columns []wire.Column, charset string) (named []rewrite.StarColumn) {
	results := sqlsyntax.Dialect{Charset: charset}
	for _, column := range columns {
		named = append(named, rewrite.StarColumn{Table: results.Decode(column.Table), Name: results.Decode(column.Name)})
	}
	return named
}

func (st *statement) makePlan() error {
	where, p := st.where(), st.prepared
	cached := p != nil && st.packet != nil
	var parsed *sqlsyntax.Statement
	if cached && p.checked == st.rules && p.plan != nil {
		st.plan, parsed = p.plan, p.parsed
	} else {
		st.plan, parsed = st.rules.Plan(st.text, where.schema, where.dialect, st.rules.limits())
	}
	if used := st.rules; st.plan.NeedsSchema {
		if st.refreshRules(); st.rules != used {
			st.plan, parsed = st.rules.Plan(st.text, where.schema, where.dialect, st.rules.limits())
		}
	}
	if cached && st.mayName() {
		p.plan, p.parsed = st.plan, parsed
	}
	st.call = &rewrite.Call{Statement: parsed, Prepared: p != nil, ResultCharset: st.backend.Settings.ResultCharset}
	if p == nil || st.plan.Passes() || st.plan.Refusal != nil {
		return nil
	}
	return st.bind()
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

// kill relays KILL. If the server allows it, a victim that waits in this proxy stops waiting.
func (st *statement) kill() (reply, error) {
	end, err := st.forward()
	if err != nil || end.Err != nil {
		return end, err
	}
	parsed := sqlsyntax.Parse(st.sql(), st.backend.Settings.Dialect)
	last := parsed.All().To - 1
	// The end of a killed connection shows on its backend leg.
	if !parsed.Is(last-1, "query") {
		return end, nil
	}
	victim := parsed.Text(last)
	switch kind := parsed.Kind(last); {
	case kind == sqlsyntax.Param && st.prepared != nil && st.inner == nil && st.bind() == nil:
		victim = st.execute.Params[len(st.execute.Params)-1].Text()
	case kind == sqlsyntax.Variable:
		end = end.Clone()
		result, err := st.ask("SELECT " + string(victim) + " LIMIT 1")
		if err != nil || result.Reply.Err != nil {
			return end, err
		}
		victim = result.Rows[0][0]
		st.backend.KeepRowCount(end)
	}
	if id, err := strconv.ParseUint(string(bytes.Trim(victim, `'"`)), 10, 32); err == nil {
		st.server.interrupt(uint32(id))
	}
	return end, nil
}
