package redisproxy

import (
	"slices"

	"stockgate/internal/engine"
	"stockgate/redisproxy/internal/resp"
	"stockgate/rules"
)

// read runs a command that shows protected values. Only one that its client waits for, alone, takes a turn.
// One under WATCH does not either, since the app has a check of its own.
func (c *conn) read(cmd command) error {
	alone := c.link.Alone()
	if !alone && c.link.Counts() && !c.txn.active() {
		c.startSession()
		c.link.Tap(cmd.Raw, func(reply resp.Reply) { c.learn(cmd, reply) })
		return nil
	}
	if err := c.begin(); err != nil {
		return err
	}
	defer c.session.EndCommand()
	mayWait := alone && !c.open && len(cmd.slots) <= rules.FewRows
	read := c.session.BeforeRead(engine.Query{Shape: c.shape(cmd), MayWait: mayWait, MayRepeat: true})
	var rows []rules.RowRead
	for _, s := range cmd.slots {
		rows = append(rows, rules.RowRead{Rule: s.rule.Rule, Row: s.row})
		c.txn.noteRead(s.key)
	}
	queue(read, rows)
	for {
		read.Sending()
		replies, err := c.link.Ask(cmd.Raw)
		if err != nil {
			return err
		}
		if rows = cmd.rowsIn(replies[0]); !queue(read, rows) {
			c.remember(read, rows)
			return c.link.Answer(replies[0])
		}
	}
}

// queue waits for the rows' turns, and reports whether the read must run again.
func queue(read *engine.Read, rows []rules.RowRead) bool {
	if !read.MayWait {
		return false
	}
	again, interrupted := read.Queue(rows)
	read.MayWait = read.MayWait && interrupted == nil
	return again || interrupted != nil
}

// learn takes in a read that had no turn.
func (c *conn) learn(cmd command, reply resp.Reply) {
	read := c.session.BeforeRead(engine.Query{Shape: c.shape(cmd)})
	read.Sending()
	c.remember(read, cmd.rowsIn(reply))
}

func (c *conn) remember(read *engine.Read, rows []rules.RowRead) {
	for _, row := range rows {
		read.Remember(row)
	}
	if len(rows) > rules.FewRows {
		rows = nil
	}
	c.session.AfterRead(read, rows)
}

// rowsIn returns the protected numbers in a reply. A missing one is NULL. It does not use the command's arguments.
func (cmd command) rowsIn(reply resp.Reply) (rows []rules.RowRead) {
	elements := reply.Elements()
	for _, s := range cmd.slots {
		shown := reply
		switch at := s.at - cmd.first; {
		case cmd.anyField && !reply.IsError(""):
			shown = resp.Reply("_\r\n")
			for pair := range slices.Chunk(elements, 2) {
				if len(pair) == 2 && pair[0].Text() == s.rule.Field {
					shown = pair[1]
				}
			}
		case cmd.every > 0 && at < len(elements):
			shown = elements[at]
		}
		if value := valueIn(shown); !value.IsWord() && !shown.IsError("") {
			room := s.rule.room(value)
			rows = append(rows, rules.RowRead{Rule: s.rule.Rule, Row: s.row, Value: value, Room: room, Spent: room <= 0})
		}
	}
	return rows
}
