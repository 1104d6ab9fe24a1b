package redisproxy

import (
	"slices"
	"sync/atomic"

	"stockgate/internal/common/audit"
	"stockgate/redisproxy/internal/resp"
)

var execAborted = resp.Error("EXECABORT Transaction discarded because of previous errors.")

// mostQueued is the most bytes of one transaction's commands.
const mostQueued = 1 << 30

// transaction is the client's, from WATCH or MULTI on.
//
// Protected writes are checked at EXEC, under a WATCH of the proxy's own, which must come before MULTI. So the
// server's MULTI is discarded and sent again then. That would end the app's own WATCH, so under one it is held back.
type transaction struct {
	// watched has the keys under WATCH, and for each whether the app has read it since.
	watched map[string]bool
	// queuing is set from MULTI on, and held if the server has not seen that.
	queuing, held bool
	commands      []command
	size          int
	// rejected is set once the proxy has not queued a command, and rejectedByServer once Redis has not. Either fails the whole.
	rejected         bool
	rejectedByServer *atomic.Bool
	// refusal is the answer to EXEC, if that is known before.
	refusal resp.Reply
}

func (t *transaction) active() bool { return t.queuing || t.watched != nil }

func (t *transaction) noteRead(key string) {
	if _, found := t.watched[key]; found {
		t.watched[key] = true
	}
}

// steer runs MULTI, WATCH and UNWATCH, outside MULTI.
func (c *conn) steer(cmd command) error {
	t := &c.txn
	switch bare := len(cmd.Args) == 1; {
	case cmd.name == "MULTI" && bare:
		t.rejectedByServer = new(atomic.Bool)
		if t.queuing, t.held = true, t.watched != nil || !c.link.Counts(); t.held {
			return c.link.Answer(resp.OK)
		} else if !c.mayQueue {
			replies, err := c.link.Ask(cmd.Raw)
			if err != nil {
				return err
			}
			c.mayQueue = !replies[0].IsError("")
			t.queuing = c.mayQueue
			return c.link.Answer(replies[0])
		}
	case cmd.name == "UNWATCH" && bare:
		return c.endTransaction(cmd.Raw)
	case cmd.name == "WATCH" && !bare:
		if t.watched == nil {
			t.watched = map[string]bool{}
		}
		for _, key := range cmd.Args[1:] {
			if slices.ContainsFunc(c.rules.all, func(r *keyRule) bool { return r.covers(key) }) {
				t.watched[string(key)] = t.watched[string(key)]
			}
		}
	}
	c.link.Send(cmd.Raw)
	return nil
}

// endTransaction sends the request that ends a transaction in which nothing protected was written.
func (c *conn) endTransaction(request []byte) error {
	if c.open {
		if err := c.link.Settle(); err != nil {
			return err
		}
		c.session.EndTxn(audit.RolledBack)
		c.open = false
	}
	if c.txn = (transaction{}); request != nil {
		c.link.Send(request)
	}
	return nil
}

// reject answers a command with an error of the proxy's. As in Redis, that dooms a transaction.
func (c *conn) reject(reply resp.Reply) error {
	if c.txn.queuing {
		c.txn.rejected = true
	}
	return c.link.Answer(reply)
}

// queue takes a command between MULTI and EXEC.
func (c *conn) queue(cmd command) error {
	t := &c.txn
	switch bare := len(cmd.Args) == 1; {
	case cmd.name == "EXEC" && bare:
		return c.exec(cmd)
	case cmd.name == "DISCARD" && bare && t.held:
		return c.endTransaction(resp.Encode("UNWATCH"))
	case cmd.name == "DISCARD" && bare:
		return c.endTransaction(cmd.Raw)
	case cmd.name == "RESET" || cmd.name == "QUIT":
		return c.control(cmd)
	case cmd.name == "MULTI" && bare:
		return c.link.Answer(resp.Error("ERR MULTI calls can not be nested"))
	case cmd.name == "WATCH" && !bare:
		return c.link.Answer(resp.Error("ERR WATCH inside MULTI is not allowed"))
	case cmd.name == "EXEC" || cmd.name == "SYNC" || cmd.name == "PSYNC" || cmd.name == "CLIENT" && cmd.is(1, "REPLY"):
		return c.reject(ownError("stockgate: this form of " + cmd.name + " cannot be relayed inside MULTI"))
	case cmd.writes() && slices.ContainsFunc(t.commands, func(queued command) bool { return queued.name == "SELECT" }):
		if cmd.enforced() {
			t.refusal = ownError("stockgate: a protected write cannot be checked after a SELECT in the same transaction")
		} else {
			cmd.slots = nil // they are another database's
		}
	}
	return c.enqueue(cmd)
}

// enqueue adds a command to the transaction, with the probes that stand in for its reply.
func (c *conn) enqueue(cmd command) error {
	t := &c.txn
	probes := c.probesFor(cmd)
	for _, queued := range append([]command{cmd}, probes...) {
		if t.size += len(queued.Raw); t.size > mostQueued {
			return resp.ProtocolError("a transaction holds more than 1 GiB")
		}
		t.commands = append(t.commands, queued.kept())
	}
	if t.held || cmd.writes() {
		return c.link.Answer(resp.Queued)
	}
	rejected := t.rejectedByServer // the tap may outlast the transaction
	c.link.Tap(cmd.Raw, func(reply resp.Reply) {
		if reply.IsError("") {
			rejected.Store(true)
		}
	})
	for _, probe := range probes {
		c.link.Drop(probe.Raw)
	}
	return nil
}

func (c *conn) exec(cmd command) error {
	t := c.txn
	if !t.held && !t.rejected && !slices.ContainsFunc(t.commands, func(q command) bool { return q.slots != nil || q.effect == controls }) {
		return c.endTransaction(cmd.Raw)
	}
	if err := c.begin(); err != nil {
		return err
	}
	writes := slices.ContainsFunc(t.commands, command.writes)
	reply, err := c.execute(writes)
	if err != nil {
		return err
	}
	c.session.EndTxn(audit.RolledBack) // unless a write has ended it
	c.txn, c.open = transaction{}, false
	c.session.EndCommand()
	results := reply.Elements()
	c.followResults(t.commands, results, writes)
	switch {
	case len(results) == len(t.commands) && slices.ContainsFunc(t.commands, func(q command) bool { return q.isProbe }):
		reply = t.replyOf(results)
	case writes && reply.IsError("") && !reply.IsError("EXECABORT") && c.id.Driver == unnamedDriver:
		// phpredis, which gives no name, reads a result for each command whatever EXEC answers, and would wait for them.
		reply = t.replyOf(slices.Repeat([]resp.Reply{reply}, len(t.commands)))
	}
	return c.link.Answer(reply)
}

// replyOf returns the array of the results that belong to the app's own commands.
func (t *transaction) replyOf(results []resp.Reply) resp.Reply {
	var own []resp.Reply
	for i, queued := range t.commands {
		if !queued.isProbe {
			own = append(own, results[i])
		}
	}
	return resp.Array(own)
}

// followResults notes what a transaction's commands have changed of the connection, and what they have shown.
func (c *conn) followResults(commands []command, results []resp.Reply, writes bool) {
	for i, queued := range commands {
		switch {
		case queued.streams():
			c.link.LoseCount()
		case i >= len(results):
		case queued.effect == controls:
			c.follow(queued, results[i])
		case queued.removes && writes: // the value may be back
		case queued.showsValues(results[i]):
			c.startSession()
			c.learn(c.parse(queued.Request), results[i]) // the database may have changed since it was queued
		}
	}
}

// execute returns the reply to EXEC.
func (c *conn) execute(writes bool) (resp.Reply, error) {
	t := &c.txn
	switch {
	case t.rejected:
		return execAborted, c.abandon()
	case t.refusal != nil && !t.rejectedByServer.Load():
		return t.refusal, c.abandon()
	case t.held:
		return c.executeChecked()
	}
	ending := "EXEC"
	if writes {
		ending = "DISCARD"
	}
	replies, err := c.link.Ask(resp.Encode(ending))
	switch {
	case err != nil:
		return nil, err
	case !writes || replies[0].IsError(""): // after a MULTI that failed, the commands have run and must not run again
		return replies[0], nil
	case t.rejectedByServer.Load():
		return execAborted, nil
	}
	return c.executeChecked()
}

// abandon ends the server's part of a transaction that will not run.
func (c *conn) abandon() error {
	ending := "DISCARD"
	if c.txn.held {
		ending = "UNWATCH"
	}
	_, err := c.link.Ask(resp.Encode(ending))
	return err
}

// executeChecked sends a transaction that the server does not hold, with its writes checked.
func (c *conn) executeChecked() (resp.Reply, error) {
	e := &execution{conn: c, commands: c.txn.commands, byApp: true}
	reply, refusal, err := e.run()
	if err != nil || e.writings == nil {
		return reply, err
	}
	last := e.writings[len(e.writings)-1]
	if refusal != nil {
		return c.conclude(last, nil, refusal), nil
	}
	if results := reply.Elements(); e.lastAt < len(results) {
		c.conclude(last, results[e.lastAt], nil)
	}
	return reply, nil
}
