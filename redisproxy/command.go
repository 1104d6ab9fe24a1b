package redisproxy

import (
	"bytes"
	"slices"
	"strings"

	"stockgate/internal/common/number"
	"stockgate/redisproxy/internal/resp"
	"stockgate/rules"
)

// effect is what a command does that the proxy must know of.
type effect uint8

const (
	reads effect = iota + 1
	sets
	adds
	// alters changes a value in a way that cannot be checked.
	alters
	// deletes is allowed, and matters only to later writes in its transaction.
	deletes
	// controls changes the state of the connection.
	controls
)

// layout says where a command names its values.
type layout struct {
	name   string
	effect effect
	// The names are the argument at first and, unless every is 0, each one that far on.
	// They are keys or, inHash, fields of the key in the first argument.
	first, every int
	inHash       bool
	// value is how far a name's value or amount comes after it. Sign turns an amount into a change.
	value, sign int
	// anyField is for a command that concerns all the fields of a hash, and anyKey for all keys.
	anyField, anyKey bool
	ifAbsent         bool
}

var layouts = func() map[string]*layout {
	byName := map[string]*layout{}
	for names, l := range map[string]layout{
		"GET GETEX": {effect: reads, first: 1},
		"MGET":      {effect: reads, first: 1, every: 1},
		"HGET":      {effect: reads, first: 2, inHash: true},
		"HMGET":     {effect: reads, first: 2, every: 1, inHash: true},
		"HGETALL":   {effect: reads, first: 1, anyField: true, inHash: true},

		"SET GETSET":   {effect: sets, first: 1, value: 1},
		"SETNX":        {effect: sets, first: 1, value: 1, ifAbsent: true},
		"SETEX PSETEX": {effect: sets, first: 1, value: 2},
		"MSET":         {effect: sets, first: 1, every: 2, value: 1},
		"MSETNX":       {effect: sets, first: 1, every: 2, value: 1, ifAbsent: true},
		"HSET HMSET":   {effect: sets, first: 2, every: 2, value: 1, inHash: true},
		"HSETNX":       {effect: sets, first: 2, value: 1, inHash: true, ifAbsent: true},

		"INCR":                 {effect: adds, first: 1, sign: 1},
		"DECR":                 {effect: adds, first: 1, sign: -1},
		"INCRBY INCRBYFLOAT":   {effect: adds, first: 1, value: 1, sign: 1},
		"DECRBY":               {effect: adds, first: 1, value: 1, sign: -1},
		"HINCRBY HINCRBYFLOAT": {effect: adds, first: 2, value: 1, sign: 1, inHash: true},

		"APPEND SETRANGE SETBIT BITFIELD INCREX": {effect: alters, first: 1},
		"BITOP":                                  {effect: alters, first: 2},
		"MSETEX":                                 {effect: alters, first: 2, every: 2},
		"HSETEX":                                 {effect: alters, first: 2, every: 1, inHash: true},
		"RESTORE RESTORE-ASKING MOVE":            {effect: alters, first: 1, anyField: true},
		"RENAME RENAMENX COPY":                   {effect: alters, first: 2, anyField: true},
		"SWAPDB":                                 {effect: alters, first: 1, anyField: true, anyKey: true},

		"DEL UNLINK GETDEL": {effect: deletes},
		"HDEL":              {effect: deletes, inHash: true},

		"AUTH HELLO SELECT RESET CLIENT QUIT MULTI EXEC DISCARD WATCH UNWATCH SYNC PSYNC":        {effect: controls},
		"SUBSCRIBE PSUBSCRIBE SSUBSCRIBE UNSUBSCRIBE PUNSUBSCRIBE SUNSUBSCRIBE MONITOR REPLCONF": {effect: controls},
	} {
		for name := range strings.FieldsSeq(names) {
			own := l
			own.name, byName[name] = name, &own
		}
	}
	return byName
}()

// other is the layout of the commands that are only relayed.
var other = &layout{}

func layoutOf(name []byte) *layout {
	var upper [16]byte
	if len(name) > len(upper) {
		return other
	}
	for i, c := range name {
		if upper[i] = c; 'a' <= c && c <= 'z' {
			upper[i] -= 'a' - 'A'
		}
	}
	if l := layouts[string(upper[:len(name)])]; l != nil {
		return l
	}
	return other
}

// command is a request, with the protected values that it names.
type command struct {
	resp.Request
	*layout
	slots []*slot
}

// slot is one protected value in a command.
type slot struct {
	rule *keyRule
	row  rules.Row
	key  string
	// at is the place of its name among the arguments.
	at int
}

// parse finds a request's protected values. It finds none in one that lacks arguments, which Redis rejects.
func (c *conn) parse(request resp.Request) command {
	cmd, args := command{Request: request, layout: layoutOf(request.Args[0])}, request.Args
	if cmd.first == 0 {
		return cmd
	}
	for at := cmd.first; at < len(args); at += cmd.every {
		switch {
		case at+cmd.value >= len(args):
			return command{Request: request, layout: other}
		case cmd.anyField:
			for _, r := range c.rules.all {
				if (cmd.anyKey || r.covers(args[at])) && (!cmd.inHash || r == c.rules.find(args[at], true, []byte(r.Field))) {
					cmd.slots = append(cmd.slots, c.slot(r, args[at], at))
				}
			}
		case cmd.inHash:
			if r := c.rules.find(args[1], true, args[at]); r != nil {
				cmd.slots = append(cmd.slots, c.slot(r, args[1], at))
			}
		default:
			if r := c.rules.find(args[at], false, nil); r != nil {
				cmd.slots = append(cmd.slots, c.slot(r, args[at], at))
			}
		}
		if cmd.every == 0 {
			break
		}
	}
	return cmd
}

func (c *conn) slot(r *keyRule, key []byte, at int) *slot {
	s := &slot{rule: r.as(c.id.Account), key: string(key), at: at}
	if s.row = (rules.Row{Counter: r.name, Key: rules.NewKey(s.key)}); c.database != "0" {
		s.row.Key = rules.NewKey(s.key, "db"+c.database)
	}
	return s
}

// kept returns a command that outlasts the next request.
func (cmd command) kept() command {
	if cmd.Raw = bytes.Clone(cmd.Raw); cmd.layout == other {
		cmd.Args = nil
		return cmd
	}
	cmd.Args = slices.Clone(cmd.Args)
	for i, arg := range cmd.Args {
		cmd.Args[i] = bytes.Clone(arg)
	}
	return cmd
}

func (cmd command) writes() bool { return len(cmd.slots) > 0 && cmd.effect != reads }

func (cmd command) enforced() bool {
	return slices.ContainsFunc(cmd.slots, func(s *slot) bool { return s.rule.Enforced() })
}

// is reports whether the argument at a place is the given word.
func (cmd command) is(at int, word string) bool {
	return at < len(cmd.Args) && isWord(cmd.Args[at], word)
}

// isWord compares as Redis does, which stops at a zero byte.
func isWord(arg []byte, word string) bool {
	arg, _, _ = bytes.Cut(arg, []byte{0})
	return len(arg) == len(word) && strings.EqualFold(string(arg), word)
}

// hasOption looks for one of SET's options.
func (cmd command) hasOption(word string) bool {
	return cmd.name == "SET" && slices.ContainsFunc(cmd.Args[3:], func(arg []byte) bool { return isWord(arg, word) })
}

// probe is the request for a value.
func probe(rule *rules.Rule, key string) []byte {
	if rule.Field != "" {
		return resp.Encode("HGET", key, rule.Field)
	}
	return resp.Encode("GET", key)
}

// valueIn is NULL for a missing value, and a word for text or a key of another type.
func valueIn(reply resp.Reply) number.Number {
	if reply.IsNil() {
		return number.Number{}
	}
	return valueOf(reply.Text())
}

func valueOf(text string) number.Number {
	if n, ok := number.Parse(text); ok && !n.IsNull() {
		return n
	}
	return number.Word(text)
}
