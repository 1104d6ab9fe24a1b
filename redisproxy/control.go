package redisproxy

import (
	"cmp"
	"io"
	"strconv"
	"strings"

	"stockgate/redisproxy/internal/resp"
)

const (
	defaultAccount = "default"
	// unnamedDriver is a client that has not given its name, as phpredis and redis-cli do not.
	unnamedDriver = "redis"
)

// control runs a command that changes the state of the connection, outside MULTI.
func (c *conn) control(cmd command) error {
	switch cmd.name {
	case "MULTI", "WATCH", "UNWATCH":
		return c.steer(cmd)
	case "AUTH", "HELLO", "SELECT", "RESET":
		replies, err := c.link.Ask(cmd.Raw)
		if err != nil {
			return err
		}
		c.follow(cmd, replies[0])
		return c.link.Answer(replies[0])
	case "CLIENT":
		return c.clientCommand(cmd)
	case "QUIT":
		c.link.Send(cmd.Raw)
		return cmp.Or(c.link.Settle(), io.EOF)
	case "SYNC", "PSYNC":
		if err := c.link.LoseFraming(); err != nil {
			return err
		}
	}
	if cmd.streams() {
		c.link.Stream(cmd.Raw)
	} else {
		c.link.Send(cmd.Raw)
	}
	return nil
}

// streams reports whether a command may get any number of replies.
func (cmd command) streams() bool {
	return cmd.name == "MONITOR" || cmd.name == "REPLCONF" || strings.HasSuffix(cmd.name, "SUBSCRIBE")
}

// follow notes the change that a command has made, given its reply.
func (c *conn) follow(cmd command, reply resp.Reply) {
	if reply.IsError("") {
		return
	}
	switch account, logsIn := cmd.account(); {
	case logsIn:
		c.id.Account, c.link.Guest, c.mayQueue = account, false, false
		c.resetSession()
	case cmd.name == "SELECT":
		n, _ := strconv.Atoi(string(cmd.Args[1])) // Redis has taken it
		c.database = strconv.Itoa(n)
	case cmd.name == "RESET":
		c.id.Account, c.link.Guest, c.mayQueue = defaultAccount, true, false
		c.resetSession()
		c.database, c.txn, c.open, c.link.Muted = "0", transaction{}, false, false
	}
}

// account returns whom a command logs in as. HELLO may name several, of which the last counts.
func (cmd command) account() (name string, logsIn bool) {
	switch {
	case cmd.name == "AUTH" && len(cmd.Args) == 3:
		return string(cmd.Args[1]), true
	case cmd.name == "AUTH":
		return defaultAccount, true
	}
	for at := 2; cmd.name == "HELLO" && at+2 < len(cmd.Args); at += 2 {
		if cmd.is(at, "AUTH") {
			name, logsIn, at = string(cmd.Args[at+1]), true, at+1
		}
	}
	return name, logsIn
}

// clientCommand carries out CLIENT REPLY in the proxy, which needs the replies that the client does not want.
func (c *conn) clientCommand(cmd command) error {
	switch reply := cmd.is(1, "REPLY") && len(cmd.Args) == 3; {
	case reply && cmd.is(2, "OFF"):
		c.link.Muted = true
		return nil
	case reply && cmd.is(2, "SKIP"):
		c.skipNext = !c.link.Muted
		return nil
	case reply && cmd.is(2, "ON"):
		c.link.Muted = false
	case cmd.is(1, "SETINFO") && cmd.is(2, "LIB-NAME") && len(cmd.Args) == 4:
		if err := c.link.Settle(); err != nil {
			return err
		}
		const longest = 40
		name, _, _ := strings.Cut(strings.ToLower(string(cmd.Args[3][:min(len(cmd.Args[3]), longest)])), "(")
		c.id.Driver = name
		c.resetSession()
	}
	c.link.Send(cmd.Raw)
	return nil
}
