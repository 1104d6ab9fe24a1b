package redisproxy

import (
	"bytes"
	"cmp"
	"slices"
	"strconv"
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

// showing is how a read's reply has its values.
type showing uint8

const (
	// inOrder is a value for each name.
	inOrder showing = iota
	// allPairs is each field with its value, somePairs a few of them, and aPage those after a cursor.
	allPairs
	somePairs
	aPage
	// unnamed is a reply in which the value cannot be found, so a probe goes right behind the command.
	unnamed
	// unknownKeys is a reply with the values of keys that the command does not name.
	unknownKeys
)

// layout says where a command names its values.
type layout struct {
	name   string
	effect effect
	// The names are the argument at first and, unless every is 0, each one that far on.
	// They are keys or, inHash, fields of the key in the first argument.
	first, every int
	inHash       bool
	// end, unless it is 0, is the place after the last name. Counted says that the names follow FIELDS and their number.
	end     int
	counted bool
	// value is how far a name's value or amount comes after it. Sign turns an amount into a change.
	value, sign int
	// anyField is for a command that concerns all the fields of a hash, and anyKey for all keys.
	anyField, anyKey bool
	ifAbsent         bool
	shows            showing
	// removes is for a read that deletes what it shows, and fromStart for a page that is the first of all the fields.
	removes, fromStart bool
}

var layouts = func() map[string]*layout {
	byName := map[string]*layout{}
	for names, l := range map[string]layout{
		"GET GETEX": {effect: reads, first: 1},
		"MGET":      {effect: reads, first: 1, every: 1},
		"HGET":      {effect: reads, first: 2, inHash: true},
		"HMGET":     {effect: reads, first: 2, every: 1, inHash: true},
		"HGETEX":    {effect: reads, counted: true, every: 1, inHash: true},
		"HGETDEL":   {effect: reads, counted: true, every: 1, inHash: true, removes: true},
		"GETDEL":    {effect: reads, first: 1, removes: true},

		"HGETALL":    {effect: reads, first: 1, anyField: true, inHash: true, shows: allPairs},
		"HRANDFIELD": {effect: reads, first: 1, anyField: true, inHash: true, shows: somePairs},
		"HSCAN":      {effect: reads, first: 1, anyField: true, inHash: true, shows: aPage},

		"HVALS":                              {effect: reads, first: 1, anyField: true, inHash: true, shows: unnamed},
		"DUMP":                               {effect: reads, first: 1, anyField: true, shows: unnamed},
		"GETRANGE SUBSTR GETBIT BITFIELD_RO": {effect: reads, first: 1, shows: unnamed},
		"LCS":                                {effect: reads, first: 1, every: 1, end: 3, shows: unnamed},
		"SORT SORT_RO":                       {effect: reads, shows: unknownKeys},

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

		"DEL UNLINK": {effect: deletes},
		"HDEL":       {effect: deletes, inHash: true},

		"PING ECHO": {}, // relayed, and named since they end a request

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
	return cmp.Or(layouts[string(upper[:len(name)])], other)
}

// with returns the layout for these arguments, on which that of a few commands depends.
func (l *layout) with(args [][]byte) *layout {
	switch {
	case l.counted:
		return l.withFields(args)
	case l.shows == somePairs && optionAt(args, "WITHVALUES") == 0, l.shows == aPage && optionAt(args, "NOVALUES") > 0:
		return other
	case l.shows == aPage && len(args) > 2:
		own := *l
		own.fromStart = string(args[2]) == "0" && optionAt(args, "MATCH") == 0
		return &own
	}
	return l
}

func (l *layout) withFields(args [][]byte) *layout {
	for at := 2; at+1 < len(args); at++ {
		if isWord(args[at], "FIELDS") {
			count, _ := strconv.Atoi(string(args[at+1])) // Redis rejects what is no number
			own := *l
			own.first, own.end = at+2, at+2+count
			return &own
		}
	}
	return other
}

// command is a request, with the protected values that it names.
type command struct {
	resp.Request
	*layout
	slots []*slot
	// isProbe marks one that the proxy has added to a transaction.
	isProbe bool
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
	args := request.Args
	cmd := command{Request: request, layout: layoutOf(args[0]).with(args)}
	if cmd.shows == unknownKeys {
		cmd.slots = c.sortedSlots(cmd)
	}
	if cmd.first == 0 {
		return cmd
	}
	end := min(cmp.Or(cmd.end, len(args)), len(args))
	for at := cmd.first; at < end; at += cmd.every {
		if at+cmd.value >= len(args) {
			return command{Request: request, layout: other}
		}
		cmd.slots = c.appendSlots(cmd.slots, cmd, at)
		if cmd.every == 0 {
			break
		}
	}
	return cmd
}

// appendSlots adds the protected values that the name at a place stands for.
func (c *conn) appendSlots(slots []*slot, cmd command, at int) []*slot {
	key, field := cmd.Args[at], []byte(nil)
	if cmd.anyField {
		for _, r := range c.rules.all {
			inHash := r.Field != ""
			if cmd.anyKey || (inHash || !cmd.inHash) && r == c.rules.find(key, inHash, []byte(r.Field)) {
				slots = append(slots, c.slot(r, key, at))
			}
		}
		return slots
	}
	if cmd.inHash {
		key, field = cmd.Args[1], cmd.Args[at]
	}
	if r := c.rules.find(key, cmd.inHash, field); r != nil {
		return append(slots, c.slot(r, key, at))
	}
	return slots
}

// sortedSlots has one for each rule whose values a GET pattern of SORT may show, as "item:*->qty" does.
func (c *conn) sortedSlots(cmd command) (slots []*slot) {
	for at := 3; at < len(cmd.Args); at++ {
		start, rest, isPattern := bytes.Cut(cmd.Args[at], []byte("*"))
		if !isPattern || !cmd.is(at-1, "GET") {
			continue
		}
		_, field, _ := bytes.Cut(rest, []byte("->"))
		for _, r := range c.rules.all {
			if r.Field == string(field) && (bytes.HasPrefix(start, r.prefix) || bytes.HasPrefix(r.prefix, start)) {
				slots = append(slots, c.slot(r, cmd.Args[at], at))
			}
		}
	}
	return slots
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

// optionAt returns the place of the last use of an option of SET, HSCAN or HRANDFIELD, or 0.
func optionAt(args [][]byte, option string) (found int) {
	for at := 3; at < len(args); at++ {
		if isWord(args[at], option) {
			found = at
		}
		if slices.ContainsFunc(optionsWithText, func(word string) bool { return isWord(args[at], word) }) {
			at++
		}
	}
	return found
}

// optionsWithText are followed by any text, which may look like an option.
var optionsWithText = []string{"IFEQ", "IFNE", "IFDEQ", "IFDNE", "MATCH"}

// hasOption looks for one of SET's options.
func (cmd command) hasOption(word string) bool {
	return cmd.name == "SET" && optionAt(cmd.Args, word) > 0
}

// probe is the request for a value.
func probe(rule *rules.Rule, key string) resp.Request {
	args := [][]byte{[]byte("GET"), []byte(key)}
	if rule.Field != "" {
		args = [][]byte{[]byte("HGET"), []byte(key), []byte(rule.Field)}
	}
	return resp.Request{Raw: resp.Encode(args...), Args: args}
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
