package proxy

import (
	"bytes"
	"strconv"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/sqltext"
	"stockgate/internal/wire"
	"stockgate/rules"
)

// statement is one statement on its way, in either protocol.
type statement struct {
	text []byte
	verb sqltext.Verb
	// command is the client's own packet, if that can be relayed to run the statement.
	command []byte
	// prepared is set in the binary protocol.
	prepared *prepared
	// origin is where the text was prepared, if it was. Its names keep their meaning from then.
	origin *origin
	// inner is what an EXECUTE runs, if the EXECUTE itself is relayed.
	inner []byte
	// more is set when the client's command has further statements.
	more bool

	plan    *rules.Plan
	call    *rules.Call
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

func implicitCommit(command []byte) *statement {
	return &statement{verb: sqltext.Define, command: command}
}

// indirect has the words with which a statement acts on another.
var indirect = sqltext.NewWatchlist("prepare", "execute", "kill")

// query handles COM_QUERY. Several statements in one are run one at a time if
// the proxy has a stake in any, and the client still gets one reply.
func (c *conn) query(command []byte) error {
	text := command[1:]
	if !c.multi || !bytes.Contains(bytes.TrimRight(text, "; \t\r\n"), []byte(";")) {
		return c.runSingle(command)
	}
	if !c.involved() && !c.traces.any() && !c.book.MayName(text) && !indirect.Matches(text) {
		return c.runUnseen(command)
	}
	for text != nil {
		st := &statement{text: text, verb: sqltext.Neutral} // until the settings say how to read it
		if failed, err := c.learnSettings(st); err != nil || failed.err != nil {
			return c.answer(failed, err)
		}
		var compound bool
		st.text, text, compound = sqltext.Cut(text, c.settings.dialect)
		st.verb, st.more = sqltext.Classify(st.text, c.settings.dialect), text != nil
		end, err := c.runAlone(st, compound)
		if err := c.answer(end, err); err != nil || end.err != nil {
			return err
		}
		c.updateBook()
	}
	return nil
}

func (c *conn) runSingle(command []byte) error {
	st := statement{text: command[1:], command: command, verb: sqltext.Classify(command[1:], c.settings.dialect)}
	return c.run(&st)
}

func (c *conn) answer(end ending, err error) error {
	if err == nil {
		c.deliver(end)
	}
	return err
}

// runAlone makes sure that the server takes a compound statement for one, so
// that a mistake in finding its end cannot carry others past the rules.
func (c *conn) runAlone(st *statement, compound bool) (ending, error) {
	if !compound {
		return c.perform(st)
	}
	if _, err := c.discard([]byte{mysql.COM_SET_OPTION, mysql.MYSQL_OPTION_MULTI_STATEMENTS_OFF, 0}); err != nil {
		return ending{}, err
	}
	end, err := c.perform(st)
	if err == nil {
		err = c.keepTraces(&end)
	}
	if err == nil {
		_, err = c.discard([]byte{mysql.COM_SET_OPTION, mysql.MYSQL_OPTION_MULTI_STATEMENTS_ON, 0})
	}
	return end, err
}

// runUnseen relays several statements that concern no rule as they are, and assumes the most of what they did.
func (c *conn) runUnseen(command []byte) error {
	first, rest, _ := sqltext.Cut(command[1:], c.settings.dialect)
	if rest == nil { // the semicolon is in a string or a comment
		return c.runSingle(command)
	}
	st := &statement{command: command, verb: sqltext.Call}
	defines, ends := false, false
	for ; first != nil; first, rest, _ = sqltext.Cut(rest, c.settings.dialect) {
		verb := sqltext.Classify(first, c.settings.dialect)
		c.noteTableLocks(verb)
		c.noteTemporaryTables(verb, first)
		defines = defines || verb == sqltext.Define
		ends = ends || verb == sqltext.Commit || verb == sqltext.Rollback || verb == sqltext.Begin
	}
	end, err := c.perform(st)
	if ends && err == nil && end.err == nil { // the flags show no end if another transaction has begun
		c.bases.EndTransaction()
	}
	if defines {
		c.refreshBook()
	}
	return c.answer(end, err)
}

func (c *conn) run(st *statement) error { return c.answer(c.perform(st)) }

// perform runs a statement and follows its effects. All of the reply but its ending has been relayed.
func (c *conn) perform(st *statement) (ending, error) {
	if st.verb == sqltext.Execute {
		if failed, err := c.resolveExecute(st); err != nil || failed.err != nil {
			return failed, err
		}
	}
	if c.mayAddTrigger(st) { // until track has brought the book up to date
		c.server.merger.definitions.Add(1)
		defer c.server.merger.definitions.Add(-1)
	}
	end, err := c.checkDoom(st)
	if err == nil && end.err == nil {
		c.txn.committing = st.mayCommit()
		end, err = c.route(st)
	}
	if err == nil {
		end, err = c.track(st, end)
	}
	if c.traces.foundRows != "" && end.err == nil && c.setsFoundRows(st) {
		c.traces.foundRows = ""
	}
	if err == nil && st.more {
		end.SetStatus(end.packet, end.Status|mysql.SERVER_MORE_RESULTS_EXISTS)
	}
	return end, err
}

func (c *conn) route(st *statement) (ending, error) {
	switch st.verb {
	case sqltext.Prepare:
		return c.prepareByName(st)
	case sqltext.Kill:
		return c.kill(st)
	}
	if c.traces.warnings != nil && st.prepared == nil {
		if rows, asked := c.traces.warnings.answer(st.text, c.settings.dialect); asked {
			return c.replay(st, rows)
		}
	}
	named := st.mayName(c.book)
	if named {
		if failed, err := c.learnSettings(st); err != nil || failed.err != nil {
			return failed, err
		}
	}
	if err := c.pinTraces(st, named); err != nil {
		return ending{}, err
	}
	if !named {
		return c.forward(st)
	}
	// The copy keeps statements that concern no rule off the heap.
	protected := *st
	end, err := c.protectWhereMade(&protected)
	if used := c.book; err == nil && end.failedWith(mysql.ER_BAD_FIELD_ERROR) && !end.own && !end.rows {
		end = end.clone()
		if c.refreshBook(); c.book != used { // our own SQL may have named a column that is gone
			protected = *st
			return c.protectWhereMade(&protected)
		}
	}
	return end, err
}

func (st *statement) mayName(b *book) bool {
	if p := st.prepared; p != nil {
		if p.checked != b {
			p.checked, p.named, p.plan = b, b.MayName(p.text), nil
		}
		return p.named
	}
	return st.text != nil && st.inner == nil && b.MayName(st.text)
}

// protectWhereMade gives the text of an EXECUTE the default database of its PREPARE.
func (c *conn) protectWhereMade(st *statement) (ending, error) {
	if st.origin == nil || st.prepared != nil || st.origin.schema == c.settings.schema {
		return c.protect(st)
	}
	return c.inSchema(st.origin.schema, func() (ending, error) {
		end, err := c.protect(st)
		if err == nil {
			err = c.keepTraces(&end)
		}
		return end, err
	})
}

// protect runs a statement that may name a protected table.
func (c *conn) protect(st *statement) (ending, error) {
	if err := c.makePlan(st); err != nil {
		return failure(mysql.ER_MALFORMED_PACKET, "HY000", "stockgate: the statement's parameters cannot be read"), nil //nolint:nilerr // the app gets the error
	}
	plan := st.plan
	for _, counter := range plan.Unlearnable {
		c.bases.Doubt(counter, c.inTransaction())
	}
	if o := st.origin; o != nil && (plan.Read != nil || plan.Write != nil) && !o.readsAlike(st.text, c.settings.dialect) {
		return c.protectStale(st)
	}
	switch {
	case plan.Refusal != nil:
		return c.refuseOrObserve(st, plan.Refusal)
	case plan.Write != nil:
		return c.write(st)
	case plan.Read != nil && plan.Read.Applies(st.call):
		return c.read(st)
	}
	return c.forward(st)
}

// protectStale handles a prepared statement that cannot be rewritten, since its text no longer means what it did.
func (c *conn) protectStale(st *statement) (ending, error) {
	if st.plan.Read != nil {
		return c.readBlindly(st)
	}
	return c.refuseOrObserve(st, &rules.Refusal{Rule: st.plan.Write.Rule(), Reason: rules.Unsupported,
		Cause: "sql_mode or the character set has changed since the statement was prepared; prepare it again"})
}

func (c *conn) makePlan(st *statement) error {
	schema, dialect := c.settings.schema, c.settings.dialect
	if st.origin != nil {
		schema, dialect = st.origin.schema, st.origin.dialect
	}
	p := st.prepared
	cached := p != nil && st.command != nil
	var parsed *sqltext.Statement
	if cached && p.checked == c.book && p.plan != nil {
		st.plan, parsed = p.plan, p.parsed
	} else {
		st.plan, parsed = c.book.Plan(st.text, schema, dialect, c.book.limits())
	}
	if used := c.book; st.plan.NeedsSchema {
		if c.refreshBook(); c.book != used {
			st.plan, parsed = c.book.Plan(st.text, schema, dialect, c.book.limits())
		}
	}
	if cached && st.mayName(c.book) {
		p.plan, p.parsed = st.plan, parsed
	}
	st.call = &rules.Call{Statement: parsed, Prepared: p != nil, ResultCharset: c.settings.resultCharset}
	if p == nil || st.plan.Read == nil && st.plan.Write == nil {
		return nil
	}
	return c.bind(st)
}

// forward runs the statement as the app sent it.
func (c *conn) forward(st *statement) (ending, error) {
	return c.runAs(st, rules.Query{}, false)
}

// runAs runs the statement, as query if it has changed, and relays its reply.
func (c *conn) runAs(st *statement, query rules.Query, changed bool) (ending, error) {
	command, failed, err := c.start(st, query, changed)
	if err != nil || failed.err != nil {
		return failed, err
	}
	c.traces.overwritten(st.verb)
	return c.relay(command)
}

// start sends the statement, as query if it has changed. It returns the command
// whose reply is to be read, or else the error with which the server failed to prepare it.
func (c *conn) start(st *statement, query rules.Query, changed bool) (command byte, failed ending, err error) {
	switch {
	case !changed && st.command != nil && st.prepared != nil:
		return mysql.COM_STMT_EXECUTE, ending{}, c.executeOwn(st)
	case !changed && st.command != nil:
		return st.command[0], ending{}, c.send(st.command)
	case !changed && st.prepared != nil:
		if err := c.bind(st); err != nil {
			return 0, ending{}, err
		}
		query = rules.Query{Text: st.text}
		for i := range st.execute.Params {
			query.Args = append(query.Args, rules.QueryArg{Param: i})
		}
	case !changed:
		query = rules.Query{Text: st.text}
	}
	if st.prepared != nil {
		failed, err = c.executeSubstitute(st, query)
		return mysql.COM_STMT_EXECUTE, failed, err
	}
	c.packet = append(append(c.packet[:0], mysql.COM_QUERY), query.Text...)
	return mysql.COM_QUERY, ending{}, c.send(c.packet)
}

// kill relays KILL. If the server allows it, a victim that waits in this proxy stops waiting.
func (c *conn) kill(st *statement) (ending, error) {
	end, err := c.forward(st)
	if err != nil || end.err != nil {
		return end, err
	}
	parsed := sqltext.Parse(st.sql(), c.settings.dialect)
	last := parsed.All().To - 1
	// The end of a killed connection shows on its backend leg.
	if !parsed.Is(last-1, "query") {
		return end, nil
	}
	victim := parsed.Text(last)
	switch kind := parsed.Kind(last); {
	case kind == sqltext.Param && st.prepared != nil && st.inner == nil && c.bind(st) == nil:
		victim = st.execute.Params[len(st.execute.Params)-1].Text()
	case kind == sqltext.Variable:
		end = end.clone()
		result, err := c.ask(st, "SELECT "+string(victim)+" LIMIT 1")
		if err != nil || result.end.err != nil {
			return end, err
		}
		victim, c.traces.rowCount = result.rows[0][0], end.rowCount()
	}
	if id, err := strconv.ParseUint(string(bytes.Trim(victim, `'"`)), 10, 32); err == nil {
		c.server.interrupt(uint32(id))
	}
	return end, nil
}
