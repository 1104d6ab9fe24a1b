package login

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/serving/wire"
)

const (
	// maxPacket bounds what either peer may send during a login. Attributes
	// and Kerberos tickets, the largest things in one, stop at 64 KiB each.
	maxPacket = 128 << 10
	// headSize is the fixed start of a handshake response, and the whole of an SSLRequest.
	headSize  = 32
	nonceSize = 20

	multiFactor uint32 = 1 << 28
	// extendedMetadata is the one of MariaDB's extended capabilities that is relayed. Drivers know a JSON column by it.
	extendedMetadata = 1 << 3

	// relayed lists what may be agreed, so that a capability which a later
	// server adds stays off until the command phase can decode it.
	relayed = mysql.CLIENT_LONG_PASSWORD | mysql.CLIENT_FOUND_ROWS | mysql.CLIENT_LONG_FLAG |
		mysql.CLIENT_CONNECT_WITH_DB | mysql.CLIENT_NO_SCHEMA | mysql.CLIENT_ODBC | mysql.CLIENT_LOCAL_FILES |
		mysql.CLIENT_IGNORE_SPACE | mysql.CLIENT_PROTOCOL_41 | mysql.CLIENT_INTERACTIVE |
		mysql.CLIENT_IGNORE_SIGPIPE | mysql.CLIENT_TRANSACTIONS | mysql.CLIENT_RESERVED |
		mysql.CLIENT_SECURE_CONNECTION | mysql.CLIENT_MULTI_STATEMENTS | mysql.CLIENT_MULTI_RESULTS |
		mysql.CLIENT_PS_MULTI_RESULTS | mysql.CLIENT_PLUGIN_AUTH | mysql.CLIENT_CONNECT_ATTRS |
		mysql.CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA | mysql.CLIENT_CAN_HANDLE_EXPIRED_PASSWORDS |
		mysql.CLIENT_SESSION_TRACK | mysql.CLIENT_DEPRECATE_EOF | multiFactor
)

// greeting is the server's first packet.
type greeting struct {
	packet       []byte
	version      string
	id           uint32
	capabilities uint32
	nonce        []byte
	// flagsAt is the offset of the capabilities' lower half.
	flagsAt int
}

func parseGreeting(packet []byte) (*greeting, error) {
	r := wire.NewReader(packet)
	protocol := r.Uint(1)
	g := &greeting{packet: packet, version: string(r.Terminated()), id: uint32(r.Uint(4))}
	nonce := r.Bytes(8)
	r.Bytes(1)
	g.flagsAt = len(packet) - len(r.Rest())
	g.capabilities = uint32(r.Uint(2))
	r.Bytes(1 + 2) // collation, status
	g.capabilities |= uint32(r.Uint(2)) << 16
	r.Bytes(1 + 6 + 4) // length of the nonce, filler, MariaDB's capabilities
	g.nonce = slices.Concat(nonce, r.Bytes(nonceSize-8))
	if protocol != uint64(mysql.ClassicProtocolVersion) || g.capabilities&mysql.CLIENT_PROTOCOL_41 == 0 {
		return nil, wire.ErrMalformed
	}
	return g, r.Err()
}

// offering returns the greeting with other capabilities.
func (g *greeting) offering(capabilities uint32) []byte {
	packet := slices.Clone(g.packet)
	flags := packet[g.flagsAt:]
	binary.LittleEndian.PutUint16(flags, uint16(capabilities))
	binary.LittleEndian.PutUint16(flags[5:], uint16(capabilities>>16))
	flags[14] &= extendedMetadata
	clear(flags[15:18])
	return packet
}

// request asks to log in: a handshake response or a COM_CHANGE_USER. The
// server gets it encoded afresh, so it cannot read fields other than those checked.
type request struct {
	capabilities uint32
	extended     byte
	maxPacket    uint32
	collation    uint16 // 0 if a COM_CHANGE_USER has none
	user         []byte
	proof        []byte
	schema       []byte
	plugin       string
	attributes   []byte
}

// parseResponse decodes a handshake response. Clients announce trailing
// fields that they then leave out, and servers put up with it.
func parseResponse(packet []byte) (*request, error) {
	r := wire.NewReader(packet)
	q := &request{capabilities: uint32(r.Uint(4)), maxPacket: uint32(r.Uint(4)), collation: uint16(r.Uint(1))}
	r.Bytes(headSize - 9 - 4)
	q.extended = byte(r.Uint(4)) & extendedMetadata
	q.user = r.Terminated()
	if q.has(mysql.CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA) {
		q.proof = r.VarBytes()
	} else {
		q.proof = r.Bytes(r.Uint(1))
	}
	if q.has(mysql.CLIENT_CONNECT_WITH_DB) {
		q.schema = trailingText(&r)
	}
	q.parseTail(&r)
	return q, r.Err()
}

func parseChangeUser(packet []byte, capabilities uint32) (*request, error) {
	r := wire.NewReader(packet)
	r.Bytes(1)
	q := &request{capabilities: capabilities, user: r.Terminated()}
	q.proof = r.Bytes(r.Uint(1))
	q.schema = r.Terminated()
	if len(r.Rest()) > 0 {
		q.collation = uint16(r.Uint(2))
	}
	q.parseTail(&r)
	return q, r.Err()
}

func (q *request) parseTail(r *wire.Reader) {
	q.plugin = pluginNative
	if q.has(mysql.CLIENT_PLUGIN_AUTH) {
		q.plugin = string(trailingText(r))
	}
	if q.has(mysql.CLIENT_CONNECT_ATTRS) && len(r.Rest()) > 0 {
		q.attributes = r.VarBytes()
	}
}

// trailingText takes a string that ends with a zero byte or with the packet.
func trailingText(r *wire.Reader) []byte {
	if bytes.IndexByte(r.Rest(), 0) < 0 {
		return r.Bytes(uint64(len(r.Rest())))
	}
	return r.Terminated()
}

func (q *request) has(capability uint32) bool { return q.capabilities&capability != 0 }

// head encodes the fixed start of a handshake response.
func (q *request) head(secure bool) []byte {
	capabilities := q.capabilities
	if secure {
		capabilities |= mysql.CLIENT_SSL
	}
	packet := make([]byte, headSize)
	binary.LittleEndian.PutUint32(packet, capabilities)
	binary.LittleEndian.PutUint32(packet[4:], q.maxPacket)
	packet[8], packet[headSize-4] = byte(q.collation), q.extended
	return packet
}

func (q *request) response(secure bool) []byte {
	packet := appendText(q.head(secure), q.user)
	if q.has(mysql.CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA) {
		packet = mysql.AppendLengthEncodedInteger(packet, uint64(len(q.proof)))
	} else {
		packet = append(packet, byte(len(q.proof)))
	}
	packet = append(packet, q.proof...)
	if q.has(mysql.CLIENT_CONNECT_WITH_DB) {
		packet = appendText(packet, q.schema)
	}
	return q.appendTail(packet)
}

func (q *request) changeUser() []byte {
	packet := appendText([]byte{mysql.COM_CHANGE_USER}, q.user)
	packet = append(append(packet, byte(len(q.proof))), q.proof...)
	packet = appendText(packet, q.schema)
	return q.appendTail(binary.LittleEndian.AppendUint16(packet, q.collation))
}

func (q *request) appendTail(packet []byte) []byte {
	if q.has(mysql.CLIENT_PLUGIN_AUTH) {
		packet = appendText(packet, []byte(q.plugin))
	}
	if q.has(mysql.CLIENT_CONNECT_ATTRS) {
		packet = append(mysql.AppendLengthEncodedInteger(packet, uint64(len(q.attributes))), q.attributes...)
	}
	return packet
}

func appendText(packet, text []byte) []byte { return append(append(packet, text...), 0) }

// driver returns the _client_name attribute, or nothing. One that the app adds after its driver's own counts.
func (q *request) driver() (driver string) {
	for r := wire.NewReader(q.attributes); len(r.Rest()) > 0; {
		if name, value := r.VarBytes(), r.VarBytes(); string(name) == "_client_name" {
			driver = string(value)
		}
	}
	return driver
}

// parseSwitch decodes an AuthSwitchRequest or an AuthNextFactor.
func parseSwitch(packet []byte) (plugin string, data []byte) {
	r := wire.NewReader(packet)
	r.Bytes(1)
	plugin = string(trailingText(&r))
	return plugin, r.Rest()
}

// parseStatus returns the status flags of an OK packet.
func parseStatus(packet []byte) (uint16, error) {
	r := wire.NewReader(packet)
	header := r.Uint(1)
	r.VarUint()
	r.VarUint()
	status := uint16(r.Uint(2))
	if header != uint64(mysql.OK_HEADER) || r.Err() != nil {
		return 0, backendLost(wire.ErrMalformed)
	}
	return status, nil
}
