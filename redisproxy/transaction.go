package redisproxy

import (
	"slices"

	"stockgate/internal/common/audit"
	"stockgate/redisproxy/internal/resp"
)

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
	// rejected is the reply to a command that was not queued, which fails the whole.
	rejected resp.Reply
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
		c.txn.rejected = reply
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
		return c.reject(resp.Error("ERR stockgate: this form of " + cmd.name + " cannot be relayed inside MULTI"))
	case cmd.writes() && slices.ContainsFunc(t.commands, func(queued command) bool { return queued.name == "SELECT" }):
		if cmd.enforced() {
			return c.reject(resp.Error("ERR stockgate: a protected write cannot be checked after a SELECT in the same transaction"))
		}
		cmd.slots = nil // they are another database's
	}
	if t.size+len(cmd.Raw) > mostQueued {
		return resp.ProtocolError("a transaction holds more than 1 GiB")
	}
	if t.commands, t.size = append(t.commands, cmd.kept()), t.size+len(cmd.Raw); t.held || cmd.writes() {
		return c.link.Answer(resp.Queued)
	}
	c.link.Send(cmd.Raw)
	return nil
}

func (c *conn) exec(cmd command) error {
	t := c.txn
	writes := slices.ContainsFunc(t.commands, command.writes)
	if !t.held && t.rejected == nil && !slices.ContainsFunc(t.commands, func(q command) bool { return q.slots != nil || q.effect == controls }) {
		return c.endTransaction(cmd.Raw)
	}
	if err := c.begin(); err != nil {
		return err
	}
	reply, err := c.execute(writes)
	if err != nil {
		return err
	}
	c.session.EndTxn(audit.RolledBack) // unless a write has ended it
	c.txn, c.open = transaction{}, false
	c.session.EndCommand()
	results := reply.Elements()
	for i, queued := range t.commands {
		switch {
		case queued.streams():
			c.link.LoseCount()
		case i >= len(results):
		case queued.effect == controls:
			c.follow(queued, results[i])
		case queued.effect == reads && queued.slots != nil:
			c.startSession()
			c.learn(c.parse(queued.Request), results[i]) // the database may have changed since it was queued
		}
	}
	return c.link.Answer(reply)
}

// execute returns the reply to EXEC.
func (c *conn) execute(writes bool) (resp.Reply, error) {
	t, ending := &c.txn, "EXEC"
	switch {
	case t.rejected != nil && t.held:
		ending = "UNWATCH"
	case t.rejected != nil || writes:
		ending = "DISCARD"
	}
	if !t.held || t.rejected != nil {
		replies, err := c.link.Ask(resp.Encode(ending))
		switch {
		case err != nil:
			return nil, err
		case t.rejected != nil:
			return resp.Error("EXECABORT Transaction discarded because of previous errors."), nil
		case !writes || replies[0].IsError(""): // after a MULTI that failed, the commands have run and must not run again
			return replies[0], nil
		}
	}
	e := &execution{conn: c, commands: t.commands, byApp: true}
	reply, refusal, err := e.run()
	if err != nil || e.writings == nil {
		return reply, err
	}
	last := e.writings[len(e.writings)-1]
	if refusal != nil {
		return c.conclude(last, nil, refusal), nil
	}
	for i, result := range reply.Elements() {
		if i == e.lastAt {
			c.conclude(last, result, nil)
		}
	}
	return reply, nil
}
