package e2e

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/serving/wire"
)

const (
	rawPassword     = "secret"
	rawCollation    = 45 // utf8mb4_general_ci
	rawCapabilities = mysql.CLIENT_LONG_PASSWORD | mysql.CLIENT_LONG_FLAG | mysql.CLIENT_CONNECT_WITH_DB | mysql.CLIENT_LOCAL_FILES |
		mysql.CLIENT_PROTOCOL_41 | mysql.CLIENT_TRANSACTIONS | mysql.CLIENT_SECURE_CONNECTION | mysql.CLIENT_MULTI_STATEMENTS |
		mysql.CLIENT_MULTI_RESULTS | mysql.CLIENT_PS_MULTI_RESULTS | mysql.CLIENT_PLUGIN_AUTH | mysql.CLIENT_CONNECT_ATTRS
)

// rawClient sends commands packet by packet, and keeps every reply.
type rawClient struct {
	*wire.Conn
	t            *testing.T
	shop         *rawShop
	id           uint32
	offered      uint32
	capabilities uint32
	nonce        []byte
	// table replaces $t in SQL.
	table string
	// file is what LOAD DATA LOCAL gets.
	file []byte
	// unanswered has the commands whose replies are still to be read.
	unanswered []*rawReply
	replies    []*rawReply
	// cursor has the columns of the latest result, for COM_STMT_FETCH.
	cursor []wire.Column
}

// rawReply is a command and its reply.
type rawReply struct {
	t       *testing.T
	label   string
	command byte
	seq     byte
	packets [][]byte
	parts   []wire.Part
	// text is the reply in the words of a race script.
	text   string
	status uint16
}

// dialRaw connects, and reads nothing.
func dialRaw(t *testing.T, addr string) *rawClient {
	t.Helper()
	network := "tcp"
	if strings.HasPrefix(addr, "/") {
		network = "unix"
	}
	socket, err := net.Dial(network, addr)
	must(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	return &rawClient{Conn: wire.NewConn(socket), t: t}
}

// next returns the next packet, or nil if the other end has closed the connection.
func (c *rawClient) next() []byte {
	c.t.Helper()
	_ = c.SetDeadline(time.Now().Add(*scriptPatience))
	packet, err := c.ReadPacket([]byte{}, wire.MaxPacket)
	if timeout, ok := err.(net.Error); ok && timeout.Timeout() { //nolint:errorlint // not wrapped
		c.t.Fatal("no reply")
	}
	return packet
}

// logIn returns the last packet of the login.
func (c *rawClient) logIn(capabilities uint32) []byte {
	greeting := c.next()
	if len(greeting) == 0 || greeting[0] == mysql.ERR_HEADER {
		return greeting
	}
	r := wire.NewReader(greeting[1:])
	r.Terminated()
	c.id, c.nonce = uint32(r.Uint(4)), slices.Clone(r.Bytes(8))
	r.Bytes(1)
	c.offered = uint32(r.Uint(2))
	r.Bytes(3)
	c.offered |= uint32(r.Uint(2)) << 16
	r.Bytes(11)
	c.nonce, c.capabilities = append(c.nonce, r.Bytes(12)...), capabilities
	filler := make([]byte, 23)
	if capabilities&mysql.CLIENT_SESSION_TRACK != 0 { // such a client asks MariaDB for extended metadata too
		capabilities, filler[19] = capabilities&^mysql.CLIENT_LONG_PASSWORD, 1<<3
	}
	head := binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(nil, capabilities), wire.MaxPacket)
	return c.authenticate(slices.Concat(head, []byte{rawCollation}, filler, c.credentials(c.shop.name), rawLoginTail))
}

var rawLoginTail = []byte(mysql.AUTH_NATIVE_PASSWORD + "\x00\x16\x0c_client_name\x08libmysql")

func (c *rawClient) credentials(schema string) []byte {
	return slices.Concat([]byte(c.shop.account+"\x00\x14"), mysql.CalcNativePassword(c.nonce, []byte(rawPassword)), []byte(schema+"\x00"))
}

func (c *rawClient) authenticate(packet []byte) []byte {
	for {
		_ = c.Send(packet) // the reply tells
		reply := c.next()
		if len(reply) == 0 || reply[0] != mysql.EOF_HEADER {
			return reply
		}
		_, nonce, _ := bytes.Cut(reply, []byte{0})
		c.nonce = nonce[:20]
		packet = mysql.CalcNativePassword(c.nonce, []byte(rawPassword))
	}
}

func (c *rawClient) changeUser(schema string) {
	c.t.Helper()
	c.Seq = 0
	reply := c.authenticate(slices.Concat([]byte{mysql.COM_CHANGE_USER}, c.credentials(schema), []byte{rawCollation, 0}, rawLoginTail))
	if len(reply) == 0 || reply[0] != mysql.OK_HEADER {
		c.t.Fatalf("COM_CHANGE_USER: %q", reply)
	}
}

func (c *rawClient) expand(sql string) string {
	if !strings.Contains(sql, "$") {
		return sql
	}
	return strings.NewReplacer("$t", c.table, "$shop", c.shop.name, "$other", c.shop.other).Replace(sql)
}

// post buffers a command. The next call of reply or Flush sends it.
func (c *rawClient) post(command byte, argument []byte) {
	c.Seq = 0
	c.WritePacket(append([]byte{command}, argument...))
	if command != mysql.COM_STMT_CLOSE && command != mysql.COM_STMT_SEND_LONG_DATA {
		c.unanswered = append(c.unanswered, &rawReply{t: c.t, label: fmt.Sprintf("command %d %.120q", command, argument[:min(len(argument), 120)]), command: command, seq: c.Seq})
	}
}

func (c *rawClient) postQuery(sql string) { c.post(mysql.COM_QUERY, []byte(c.expand(sql))) }

func (c *rawClient) do(command byte, argument ...byte) *rawReply {
	c.t.Helper()
	c.post(command, argument)
	return c.reply()
}

func (c *rawClient) query(sql string) *rawReply {
	c.t.Helper()
	c.postQuery(sql)
	return c.reply()
}

// run sends statements that must succeed.
func (c *rawClient) run(statements ...string) {
	c.t.Helper()
	for _, sql := range statements {
		c.query(sql).want("")
	}
}

// reply reads the reply to the oldest command that has had none.
func (c *rawClient) reply() *rawReply {
	c.t.Helper()
	_ = c.SetDeadline(time.Now().Add(*scriptPatience))
	_ = c.Flush() // a closed connection shows in the reply
	r := c.unanswered[0]
	c.unanswered, c.replies = c.unanswered[1:], append(c.replies, r)
	for steps := wire.NewReply(r.command, c.capabilities); !steps.Done; {
		packet := c.next()
		if packet == nil {
			r.text = resultLost + " ()"
			return r
		}
		part, err := steps.Step(min(len(packet), wire.MaxFrame), packet)
		if r.seq += byte(1 + len(packet)/wire.MaxFrame); err != nil || c.Seq != r.seq {
			c.t.Fatalf("%s: packet %.60q is number %d, want %d; %v", r.label, packet, c.Seq-1, r.seq-1, err)
		}
		r.packets, r.parts, r.status = append(r.packets, packet), append(r.parts, part), steps.OK.Status
		if part == wire.PartFile {
			c.sendFile()
			r.seq = c.Seq
		}
	}
	r.text = c.describe(r)
	return r
}

func (c *rawClient) sendFile() {
	for chunk := range slices.Chunk(c.file, wire.MaxFrame) {
		c.WritePacket(chunk)
	}
	_ = c.Send(nil)
}

func (c *rawClient) describe(r *rawReply) string {
	if r.command == mysql.COM_STATISTICS || r.command == mysql.COM_FIELD_LIST && len(r.packets) > 1 {
		return string(bytes.Join(r.packets, nil))
	}
	var results, rows []string
	inRows := r.command == mysql.COM_STMT_FETCH
	for i, packet := range r.packets {
		switch r.parts[i] {
		case wire.PartCount:
			c.cursor, rows, inRows = nil, nil, true
		case wire.PartColumn:
			if column, err := wire.ParseColumn(packet); err == nil && inRows {
				c.cursor = append(c.cursor, column)
			}
		case wire.PartRow:
			rows = append(rows, c.describeRow(packet, r.command != mysql.COM_QUERY))
		case wire.PartError:
			failure, _ := wire.ParseError(packet)
			results = append(results, fmt.Sprintf("error %d (%s) %s", failure.Code, failure.State, failure.Message))
		case wire.PartEnd:
			if in := wire.NewReader(packet[1:]); inRows {
				results, inRows = append(results, cmp.Or(strings.Join(rows, "; "), "no rows")), false
			} else {
				results = append(results, fmt.Sprint("ok ", in.VarUint()))
			}
		}
	}
	return strings.Join(results, resultThen)
}

func (c *rawClient) describeRow(packet []byte, binary bool) string {
	rows := wire.Rows{Columns: c.cursor, Binary: binary, Keep: len(c.cursor)}
	cells, _, err := rows.Decode(packet, nil, nil)
	if err != nil {
		c.t.Fatalf("row %.60q: %v", packet, err)
	}
	values := make([]string, len(cells))
	for i, cell := range cells {
		switch {
		case cell == nil:
			values[i] = "NULL"
		case len(cell) > 200:
			values[i] = strconv.Itoa(len(cell)) + " bytes"
		default:
			values[i] = string(cell)
		}
	}
	return strings.Join(values, " | ")
}

// want checks the reply against a result as race scripts spell it.
func (r *rawReply) want(result string) *rawReply {
	r.t.Helper()
	if !scriptResultMatches(result, r.text) {
		r.t.Errorf("%s: got %q, want %q", r.label, r.text, result)
	}
	return r
}

// rawStatement is the id of a prepared statement.
type rawStatement struct {
	*rawClient
	id uint32
}

func (c *rawClient) prepare(sql string) rawStatement {
	c.t.Helper()
	r := c.do(mysql.COM_STMT_PREPARE, []byte(c.expand(sql))...)
	if len(r.parts) == 0 || r.parts[0] != wire.PartPrepared {
		c.t.Fatalf("%s: %s", r.label, r.text)
	}
	prepared, _ := wire.ParsePrepared(r.packets[0])
	return rawStatement{c, prepared.ID}
}

func rawInt(n int64) wire.Param {
	return wire.Param{Type: wire.Type{Code: mysql.MYSQL_TYPE_LONGLONG}, Value: binary.LittleEndian.AppendUint64(nil, uint64(n))}
}

func rawText(text string) wire.Param {
	return wire.Param{Type: wire.Type{Code: mysql.MYSQL_TYPE_STRING}, Value: []byte(text)}
}

var rawLong = wire.Param{Type: wire.Type{Code: mysql.MYSQL_TYPE_STRING}, Long: true}

// execution is COM_STMT_EXECUTE without its first byte.
func (s rawStatement) execution(flags byte, params ...wire.Param) []byte {
	return (&wire.Execute{ID: s.id, Flags: flags, Params: params}).Append(nil)[1:]
}

func (s rawStatement) execute(params ...wire.Param) *rawReply {
	s.t.Helper()
	return s.do(mysql.COM_STMT_EXECUTE, s.execution(0, params...)...)
}

// again executes without the parameters' types.
func (s rawStatement) again(params ...wire.Param) *rawReply {
	s.t.Helper()
	packet, bound := s.execution(0, params...), 9+(len(params)+7)/8
	return s.do(mysql.COM_STMT_EXECUTE, slices.Concat(packet[:bound], []byte{0}, packet[bound+1+2*len(params):])...)
}

func (s rawStatement) open(params ...wire.Param) *rawReply {
	s.t.Helper()
	return s.do(mysql.COM_STMT_EXECUTE, s.execution(wire.CursorFlag, params...)...)
}

func (s rawStatement) fetch(rows uint32) *rawReply {
	s.t.Helper()
	return s.do(mysql.COM_STMT_FETCH, binary.LittleEndian.AppendUint32(s.handle(), rows)...)
}

func (s rawStatement) longData(param int, data string) {
	s.post(mysql.COM_STMT_SEND_LONG_DATA, wire.LongData(nil, s.id, param, []byte(data))[1:])
}

func (s rawStatement) handle() []byte { return binary.LittleEndian.AppendUint32(nil, s.id) }
