// Package backend is the server's leg of a connection: it relays replies, and runs the proxy's own
// statements between the app's in such a way that the app cannot tell.
package backend

import (
	"cmp"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/serving/wire"
	"stockgate/internal/sqlsyntax"
	"stockgate/rules/schema"
)

// keptBuffer is the largest buffer that a connection keeps between commands.
const keptBuffer = 64 << 10

// Conn belongs to one goroutine. An error from the server is a Failure, and any other means that the connection is over.
type Conn struct {
	server, client *wire.Conn
	// Capabilities are those that the client and the server have agreed on.
	Capabilities uint32
	// Settings are the session's, as far as they are known.
	Settings
	diagnostics
	// substitutes are the proxy's own prepared statements, the latest used last.
	substitutes []substitute
	// sent is the latest command, whose reply is the one to read.
	sent byte
	// ahead has the commands whose replies come before that.
	ahead []early
	// packet and final are reused: a packet on its way, and a reply's last.
	packet, final []byte
}

// New returns the leg of a session that has just begun, or been reset.
func New(server, client *wire.Conn, capabilities uint32, flavor schema.Server) *Conn {
	return &Conn{server: server, client: client, Capabilities: capabilities,
		Settings: Settings{Dialect: sqlsyntax.Dialect{MariaDB: flavor.MariaDB, Version: flavor.Version}}}
}

// Reuse empties a buffer, and lets go of one that a large packet has grown.
func Reuse(buffer []byte) []byte {
	if cap(buffer) > keptBuffer {
		return nil
	}
	return buffer[:0]
}

// Close ends the connection at its next use of the server.
func (c *Conn) Close() { _ = c.server.Close() }

// EndCommand is called once the app's command has been answered.
func (c *Conn) EndCommand() { c.packet, c.final = Reuse(c.packet), Reuse(c.final) }

// Reply is the final packet of a reply. It is held back until the proxy has acted on it, and may be
// replaced by a refusal. Unless it is cloned, it is valid until the next reply is read. That of a Failure has only Rows.
type Reply struct {
	Packet []byte
	wire.OK
	// Rows is set when the reply had a result set.
	Rows bool
}

// Clone returns a reply that outlasts the next.
func (r Reply) Clone() Reply {
	r.Packet = slices.Clone(r.Packet)
	return r
}

// Post buffers a command that has no reply, to go with the next.
func (c *Conn) Post(command []byte) {
	c.server.Seq, c.sent = 0, command[0]
	c.server.WritePacket(command)
}

// Send sends a command, whose reply the caller must then read.
func (c *Conn) Send(command []byte) error {
	c.Post(command)
	err := c.server.Flush()
	if err != nil && c.server.Await(1) == nil {
		return nil // the server has said why it hung up, as for a packet too large
	}
	return err
}

// SendQuery sends a statement as text.
func (c *Conn) SendQuery(sql []byte) error {
	c.packet = append(append(c.packet[:0], mysql.COM_QUERY), sql...)
	return c.Send(c.packet)
}

// Exchange sends a command and relays its reply, but for the final packet.
func (c *Conn) Exchange(command []byte) (Reply, error) {
	if err := c.Send(command); err != nil {
		return Reply{}, err
	}
	return c.Relay()
}

// Relay streams a reply to the client. Rows pass undecoded and are never held whole.
func (c *Conn) Relay() (Reply, error) {
	endless := c.sent == mysql.COM_BINLOG_DUMP || c.sent == mysql.COM_BINLOG_DUMP_GTID
	return c.follow(func(part wire.Part) error {
		switch err := c.server.CopyPacket(c.client); {
		case err != nil:
			return err
		case part == wire.PartRow && !endless:
			c.RelayRows()
		case part == wire.PartFile:
			return c.relayFile()
		case (part == wire.PartEnd || endless) && c.server.Buffered() == 0: // the next result may be long in coming
			return c.client.Flush()
		}
		return c.client.WriteErr()
	})
}

// RelayRows passes on the rows that have arrived behind the one that has just been taken.
func (c *Conn) RelayRows() { c.server.CopyRows(c.client) }

// follow reads a reply. Take must move past each packet but the last.
func (c *Conn) follow(take func(wire.Part) error) (Reply, error) {
	if c.ahead != nil {
		if err := c.readAhead(); err != nil {
			return Reply{}, err
		}
	}
	reply := wire.NewReply(c.sent, c.Capabilities)
	for {
		length, head, err := c.server.Peek()
		if err != nil {
			return Reply{}, err
		}
		part, err := reply.Step(length, head)
		switch {
		case err != nil:
			return Reply{}, err
		case reply.Done:
			return c.readFinal(part, &reply)
		}
		if err := take(part); err != nil {
			return Reply{}, err
		}
	}
}

func (c *Conn) readFinal(part wire.Part, reply *wire.Reply) (final Reply, err error) {
	final.Rows = reply.Columns > 0
	if c.final, err = c.server.ReadPacket(c.final[:0], wire.MaxPacket); err != nil || part != wire.PartError {
		final.Packet, final.OK = c.final, reply.OK
		return final, err
	}
	failure, err := wire.ParseError(c.final)
	return final, cmp.Or[error](err, &Failure{errorPacket: *failure})
}

// relayFile passes the client's side of LOAD DATA LOCAL, which an empty packet ends.
func (c *Conn) relayFile() error {
	if err := c.client.Flush(); err != nil {
		return err
	}
	for {
		length, _, err := c.client.Peek()
		if err == nil {
			err = c.client.CopyPacket(c.server)
		}
		if err != nil {
			return err
		}
		if length == 0 {
			return c.server.Flush()
		}
	}
}

// Consume reads a reply for the proxy's own use, and hands each packet but the last to take.
func (c *Conn) Consume(take func(part wire.Part, packet []byte) error) (Reply, error) {
	return c.follow(func(part wire.Part) (err error) {
		if c.packet, err = c.server.ReadPacket(c.packet[:0], wire.MaxPacket); err != nil {
			return err
		}
		return take(part, c.packet)
	})
}
