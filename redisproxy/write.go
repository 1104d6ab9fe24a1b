package redisproxy

import (
	"slices"

	"stockgate/internal/common/audit"
	"stockgate/redisproxy/internal/resp"
	"stockgate/rules"
)

// write runs a command that writes protected values, outside MULTI.
func (c *conn) write(cmd command) error {
	alone := c.link.Alone()
	if err := c.begin(); err != nil {
		return err
	}
	defer c.session.EndCommand()
	c.open = false // the write stands at once, even under WATCH
	w := c.plan(cmd, alone)
	reply, refusal, err := c.run(w)
	if err != nil {
		return err
	}
	reply = c.conclude(w, reply, refusal)
	if cmd.showsValues(reply) {
		c.learn(cmd, reply)
	}
	return c.link.Answer(reply)
}

func (c *conn) run(w *writing) (resp.Reply, *rules.Refusal, error) {
	var held values
	if w.needsCurrent {
		// Redis runs what arrives together in one go, so an unchecked write goes right behind the look at what it overwrites.
		slots, requests := probesOf(w.command)
		if !w.enforced() {
			requests = append(requests, w.Raw)
		}
		replies, err := c.link.Ask(requests...)
		if err != nil {
			return nil, nil, err
		}
		var failed resp.Reply
		if held, failed = valuesIn(slots, replies); !w.enforced() {
			return replies[len(slots)], w.decide(held), nil
		} else if failed != nil {
			return failed, nil, nil
		}
	}
	if refusal := w.decide(held); refusal != nil {
		return nil, refusal, nil
	}
	if reply, refusal, err := c.runAtOnce(w); reply != nil || refusal != nil || err != nil {
		return reply, refusal, err
	}
	if c.txn.active() { // the proxy's own EXEC would end the app's WATCH
		return nil, w.targets[0].Refusal(rules.Unsupported, "under WATCH, this write can be checked only between MULTI and EXEC"), nil
	}
	e := &execution{conn: c, commands: []command{w.command}, writings: []*writing{w}}
	reply, refusal, err := e.run()
	if reply != nil && len(reply.Elements()) == 1 {
		reply = reply.Elements()[0]
	}
	return reply, refusal, err
}

// conclude tells the engine how a transaction's last write, and with it the transaction, has ended. It returns the client's reply.
func (c *conn) conclude(w *writing, reply resp.Reply, refusal *rules.Refusal) resp.Reply {
	if refusal != nil {
		w.decisions.Refused(refusal, func() { c.session.EndTxn(audit.RolledBack) })
		return ownError(refusal.Error())
	}
	w.decisions.Done(w.result(w.outcome(reply)))
	c.session.EndTxn(audit.Committed)
	return reply
}

// ownError has a prefix of its own, since phpredis throws nothing for one that starts with ERR.
func ownError(text string) resp.Reply { return resp.Error("STOCKGATE " + text) }

// probesOf returns each value that the commands write, once, and the requests for them.
func probesOf(commands ...command) (slots []*slot, requests [][]byte) {
	seen := map[rules.Row]bool{}
	for _, cmd := range commands {
		for _, s := range cmd.slots {
			if !seen[s.row] && cmd.writes() {
				seen[s.row], slots, requests = true, append(slots, s), append(requests, probe(s.rule.Rule, s.key).Raw)
			}
		}
	}
	return slots, requests
}

// valuesIn reads the replies to probes. Failed is the first that shows no value.
func valuesIn(slots []*slot, replies []resp.Reply) (held values, failed resp.Reply) {
	held = values{}
	for i, s := range slots {
		if !replies[i].IsError("") || replies[i].IsError("WRONGTYPE") {
			held[s.row] = storedIn(replies[i])
		} else if failed == nil && s.rule.Enforced() {
			failed = replies[i]
		}
	}
	return held, failed
}

func firstError(replies []resp.Reply) resp.Reply {
	if i := slices.IndexFunc(replies, func(r resp.Reply) bool { return r.IsError("") }); i >= 0 {
		return replies[i]
	}
	return nil
}
