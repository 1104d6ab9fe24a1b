package request_test

import (
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"stockgate/internal/common/number"
	"stockgate/internal/engine/internal/request"
	"stockgate/rules"
)

const counter, hold = "shop.stock.qty", time.Second

var rule = &rules.Rule{Hold: hold, Remember: time.Minute}

func row(id int) rules.Row { return rules.Row{Counter: counter, Key: rules.NewKey(strconv.Itoa(id))} }

// conn calls a Log as a session does.
type conn struct {
	*request.Log
	inTransaction bool
}

func connect(remembered *atomic.Int64) *conn {
	c := &conn{}
	c.Log = request.New(remembered, 0, func() bool { return c.inTransaction })
	return c
}

// command is something that the app does on a connection.
type command func(*conn)

func run(commands ...command) *conn {
	c := connect(new(atomic.Int64))
	for _, command := range commands {
		c.BeginCommand(false)
		command(c)
	}
	return c
}

func read(id int, value int64) command {
	return func(c *conn) {
		seen := rules.RowRead{Rule: rule, Row: row(id), Value: number.Int(value)}
		c.Read(seen, request.PlainRead, false)
		c.Saw(seen)
	}
}

func pause(d time.Duration) command {
	return func(c *conn) {
		c.EndCommand()
		time.Sleep(d)
		c.BeginCommand(false)
		c.EndCommand()
	}
}

func ping(c *conn)  { c.BeginCommand(true) }
func begin(c *conn) { c.inTransaction = true }

func commit(c *conn) {
	c.EndTransaction()
	c.inTransaction = false
}

func TestWhereARequestEnds(t *testing.T) {
	for name, test := range map[string]struct {
		commands []command
		goesOn   bool
	}{
		"a pause of hold does not end it":              {[]command{read(1, 10), pause(hold)}, true},
		"short pauses do not add up":                   {[]command{read(1, 10), pause(hold), pause(hold)}, true},
		"a longer pause ends it":                       {[]command{read(1, 10), pause(hold + 1)}, false},
		"a ping ends it":                               {[]command{read(1, 10), ping}, false},
		"it ends with the transaction that has read":   {[]command{begin, read(1, 10), commit}, false},
		"a transaction after the read is a part of it": {[]command{read(1, 10), begin, commit}, true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := run(test.commands...)
				if facts := c.Facts(row(1), false); facts.InRequest != test.goesOn || facts.Value != number.Int(10) {
					t.Errorf("in the request: %v, with %v; want %v, with the latest read of 10", facts.InRequest, facts.Value, test.goesOn)
				}
				read(1, 9)(c)
				if earlier := c.Facts(row(1), false).Earlier; slices.Contains(earlier, number.Int(10)) != test.goesOn {
					t.Errorf("after another read, the request's earlier ones are %v", earlier)
				}
			})
		})
	}
}

func TestAPoolsReadOutsideTheTransactionWasAnotherRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		facts := run(read(1, 10), begin, read(1, 9), read(1, 8)).Facts(row(1), true)
		if want := []number.Number{number.Int(9)}; !facts.InTransaction || !slices.Equal(facts.Earlier, want) {
			t.Errorf("in the transaction: %v, after %v; want true, after %v", facts.InTransaction, facts.Earlier, want)
		}
	})
}
