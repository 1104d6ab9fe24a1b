package proxy

import (
	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/wire"
)

// ending is the last packet of a reply. It is held back until the proxy has
// acted on it, and may be replaced by a refusal. Unless it is cloned, it is
// valid until the next reply is read.
type ending struct {
	packet []byte
	wire.OK
	err *wire.Error
	// own marks an error of the proxy's, which tells nothing of the server's state.
	own bool
	// rows is set when the reply had a result set.
	rows bool
}

func failure(code uint16, state, message string) ending {
	err := &wire.Error{Code: code, State: state, Message: message}
	return ending{packet: err.Packet(), err: err, own: true}
}

func (e ending) clone() ending {
	e.packet = append([]byte(nil), e.packet...)
	return e
}

func (e ending) failedWith(codes ...uint16) bool {
	for _, code := range codes {
		if e.err != nil && e.err.Code == code {
			return true
		}
	}
	return false
}

func (c *conn) deliver(end ending) { c.Client.WritePacket(end.packet) }

// post buffers a command for the server, and send sends it.
func (c *conn) post(command []byte) {
	c.Backend.Seq = 0
	c.Backend.WritePacket(command)
}

func (c *conn) send(command []byte) error {
	c.post(command)
	err := c.Backend.Flush()
	if err != nil && c.Backend.Await(1) == nil {
		return nil // the server has said why it hung up, as for a packet too large
	}
	return err
}

// exchange sends a command and relays its reply, but for the last packet.
func (c *conn) exchange(command []byte) (ending, error) {
	if err := c.send(command); err != nil {
		return ending{}, err
	}
	return c.relay(command[0])
}

// relay streams a reply to the client. Rows pass undecoded and are never held whole.
func (c *conn) relay(command byte) (ending, error) {
	reply := wire.NewReply(command, c.Capabilities)
	endless := command == mysql.COM_BINLOG_DUMP || command == mysql.COM_BINLOG_DUMP_GTID
	for {
		part, err := c.step(&reply)
		if err != nil {
			return ending{}, err
		}
		if reply.Done {
			return c.readEnding(part, &reply)
		}
		if err := c.Backend.CopyPacket(c.Client); err != nil {
			return ending{}, err
		}
		switch {
		case part == wire.PartFile:
			err = c.relayFile()
		case (part == wire.PartEnd || endless) && c.Backend.Buffered() == 0: // the next result may be long in coming
			err = c.Client.Flush()
		default:
			err = c.Client.WriteErr()
		}
		if err != nil {
			return ending{}, err
		}
	}
}

func (c *conn) step(reply *wire.Reply) (wire.Part, error) {
	length, head, err := c.Backend.Peek()
	if err != nil {
		return 0, err
	}
	return reply.Step(length, head)
}

func (c *conn) readEnding(part wire.Part, reply *wire.Reply) (end ending, err error) {
	if c.last, err = c.Backend.ReadPacket(c.last[:0], wire.MaxPacket); err != nil {
		return ending{}, err
	}
	end = ending{packet: c.last, rows: reply.Columns > 0}
	if part == wire.PartError {
		end.err, err = wire.ParseError(c.last)
	} else {
		end.OK = reply.OK
	}
	return end, err
}

// relayFile passes the client's side of LOAD DATA LOCAL, which an empty packet ends.
func (c *conn) relayFile() error {
	if err := c.Client.Flush(); err != nil {
		return err
	}
	for {
		length, _, err := c.Client.Peek()
		if err == nil {
			err = c.Client.CopyPacket(c.Backend)
		}
		if err != nil {
			return err
		}
		if length == 0 {
			return c.Backend.Flush()
		}
	}
}

// consume reads a reply for the proxy's own use, and hands each packet but the last to take.
func (c *conn) consume(command byte, take func(part wire.Part, packet []byte) error) (ending, error) {
	reply := wire.NewReply(command, c.Capabilities)
	for {
		part, err := c.step(&reply)
		if err != nil {
			return ending{}, err
		}
		if reply.Done {
			return c.readEnding(part, &reply)
		}
		if c.packet, err = c.Backend.ReadPacket(c.packet[:0], wire.MaxPacket); err != nil {
			return ending{}, err
		}
		if err := take(part, c.packet); err != nil {
			return ending{}, err
		}
	}
}

// discard sends a command of the proxy's own and keeps only the end of its reply.
func (c *conn) discard(command []byte) (ending, error) {
	if err := c.send(command); err != nil {
		return ending{}, err
	}
	return c.consume(command[0], func(wire.Part, []byte) error { return nil })
}

func textCommand(sql string) []byte { return append([]byte{mysql.COM_QUERY}, sql...) }
