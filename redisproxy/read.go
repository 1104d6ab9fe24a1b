package redisproxy

import (
	"slices"

	"stockgate/internal/common/audit"
	"stockgate/internal/common/number"
	"stockgate/internal/engine"
	"stockgate/redisproxy/internal/resp"
	"stockgate/rules"
)

// read runs a command that shows protected values. Only one that its client waits for, alone, takes a turn.
// One under WATCH does not either, since the app has a check of its own.
func (c *conn) read(cmd command) error {
	alone := c.link.Alone()
	if !alone && c.link.Counts() && !c.txn.active() && cmd.shows != unnamed {
		c.tap(cmd)
		return nil
	}
	if err := c.begin(); err != nil {
		return err
	}
	defer c.session.EndCommand()
	if cmd.shows == unknownKeys {
		c.doubt(cmd)
		c.link.Send(cmd.Raw)
		return nil
	}
	mayWait := alone && !c.open && !cmd.removes && len(cmd.slots) <= rules.FewRows
	read := c.session.Read(engine.Query{Shape: c.shape(cmd), MayWait: mayWait, MayRepeat: !cmd.removes})
	var rows []rules.RowRead
	for _, s := range cmd.slots {
		rows = append(rows, rules.RowRead{Rule: s.rule.Rule, Row: s.row})
		c.txn.noteRead(s.key)
	}
	queue(read, rows)
	for {
		read.Sending()
		reply, rows, err := c.look(cmd)
		if err != nil {
			return err
		}
		if !queue(read, rows) {
			c.remember(read, rows)
			return c.link.Answer(reply)
		}
	}
}

// tap sends a read that is part of a pipeline, and learns from the reply as that passes.
func (c *conn) tap(cmd command) {
	c.startSession()
	pinged := c.pinged
	c.pinged = false
	c.link.Tap(cmd.Raw, func(reply resp.Reply) {
		c.session.BeginCommand(pinged)
		defer c.session.EndCommand()
		c.learn(cmd, reply)
	})
}

// look runs a read, and returns its reply and the protected numbers that it shows.
func (c *conn) look(cmd command) (resp.Reply, []rules.RowRead, error) {
	// Redis runs what arrives together in one go, so the probes see what the command saw.
	requests, probes := [][]byte{cmd.Raw}, c.probesFor(cmd)
	for _, probe := range probes {
		requests = append(requests, probe.Raw)
	}
	replies, err := c.link.Ask(requests...)
	if err != nil {
		return nil, nil, err
	}
	if replies[0].IsError("") {
		return replies[0], nil, nil
	}
	rows := cmd.rowsIn(replies[0])
	for i, probe := range probes {
		rows = append(rows, probe.rowsIn(replies[1+i])...)
	}
	return replies[0], rows, nil
}

// probesFor returns a read of each value that a command shows without naming it.
func (c *conn) probesFor(cmd command) (probes []command) {
	if cmd.shows != unnamed {
		return nil
	}
	for _, s := range cmd.slots {
		own := c.parse(probe(s.rule.Rule, s.key))
		own.isProbe = true
		probes = append(probes, own)
	}
	return probes
}

// doubt tells the engine of values that the app has seen and the proxy has not, so that a write from one is refused.
func (c *conn) doubt(cmd command) {
	for _, s := range cmd.slots {
		c.session.Doubt([]rules.HiddenRead{{Rule: s.rule.Rule, Likely: true}})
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
	if cmd.shows == unknownKeys {
		c.doubt(cmd)
		return
	}
	read := c.session.Read(engine.Query{Shape: c.shape(cmd)})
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
	read.End(rows)
}

// showsValues reports whether a reply tells what protected keys now hold. A write that changes nothing may be sent for that.
func (cmd command) showsValues(reply resp.Reply) bool {
	switch {
	case cmd.slots == nil:
		return false
	case cmd.effect == adds && cmd.value > 0:
		return valueOf(string(cmd.Args[cmd.first+cmd.value])) == number.Zero
	case cmd.effect == sets:
		return cmd.hasOption("GET") && cmd.outcome(reply) == audit.NoMatch
	}
	return cmd.effect == reads && cmd.shows != unnamed
}

// rowsIn returns the protected numbers in a reply. A missing one is NULL. It does not use the command's arguments.
func (cmd command) rowsIn(reply resp.Reply) (rows []rules.RowRead) {
	if reply.IsError("") {
		return nil
	}
	elements := reply.Elements()
	for _, s := range cmd.slots {
		shown := cmd.shownOf(s, reply, elements)
		if shown == nil || shown.IsError("") {
			continue
		}
		if value := valueIn(shown); !value.IsWord() {
			room := s.rule.room(value)
			rows = append(rows, rules.RowRead{Rule: s.rule.Rule, Row: s.row, Value: value, Room: room, Spent: room <= 0})
		}
	}
	return rows
}

// shownOf returns the part of a reply that says what a slot now holds, or nil if none does.
func (cmd command) shownOf(s *slot, reply resp.Reply, elements []resp.Reply) resp.Reply {
	switch at := s.at - cmd.first; {
	case cmd.removes: // a write that puts the value back is right only while nobody else has
		return resp.Nil
	case cmd.shows == allPairs:
		return fieldIn(elements, s.rule.Field, true)
	case cmd.shows == somePairs:
		return fieldIn(flattened(elements), s.rule.Field, false)
	case cmd.shows == aPage && len(elements) == 2:
		return fieldIn(elements[1].Elements(), s.rule.Field, cmd.fromStart && elements[0].Text() == "0")
	case cmd.shows != inOrder:
		return nil
	case cmd.every > 0 && at < len(elements):
		return elements[at]
	}
	return reply
}

// fieldIn returns the value after a field's name. If the pairs are all that the hash has, a field that they lack is missing.
func fieldIn(pairs []resp.Reply, field string, all bool) resp.Reply {
	for pair := range slices.Chunk(pairs, 2) {
		if len(pair) == 2 && pair[0].Text() == field {
			return pair[1]
		}
	}
	if all {
		return resp.Nil
	}
	return nil
}

// flattened undoes RESP3's array around each pair.
func flattened(elements []resp.Reply) (flat []resp.Reply) {
	for _, element := range elements {
		if pair := element.Elements(); pair != nil {
			flat = append(flat, pair...)
		} else {
			flat = append(flat, element)
		}
	}
	return flat
}
