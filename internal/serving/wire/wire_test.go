package wire_test

import (
	"bytes"
	"errors"
	"io"
	"net"
	"reflect"
	"slices"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/serving/wire"
)

// tape is a connection that reads back what was written to it.
type tape struct {
	net.Conn
	data bytes.Buffer
}

func (t *tape) Read(p []byte) (int, error)  { return t.data.Read(p) }
func (t *tape) Write(p []byte) (int, error) { return t.data.Write(p) }

func playing(data []byte) *wire.Conn {
	return wire.NewConn(&tape{data: *bytes.NewBuffer(slices.Clone(data))})
}

func TestPacketsAreSplitCopiedAndJoined(t *testing.T) {
	for size, frames := range map[int]byte{0: 1, 9000: 1, wire.MaxFrame - 1: 1, wire.MaxFrame: 2, wire.MaxFrame + 1: 2, 2 * wire.MaxFrame: 3} {
		packet := bytes.Repeat([]byte("abcdefg"), size/7+1)[:size]
		from, to := playing(nil), playing(nil)
		if err := from.Send(packet); err != nil || from.Seq != frames {
			t.Fatalf("%d bytes went in %d frames; %v", size, from.Seq, err)
		}
		if length, head, err := from.Peek(); err != nil || length != min(size, wire.MaxFrame) || !bytes.HasPrefix(packet, head) {
			t.Fatalf("%d bytes: Peek gave the length %d; %v", size, length, err)
		}
		to.Seq = 255
		err := errors.Join(from.CopyPacket(to), to.Flush())
		to.Seq = 0
		got, readErr := to.ReadPacket(nil, size)
		if err != nil || readErr != nil || !bytes.Equal(got, packet) || to.Seq != frames-1 || to.Await(1) == nil {
			t.Errorf("%d bytes came back as %d, before frame %d; %v, %v", size, len(got), to.Seq, err, readErr)
		}
	}
}

func TestReadPacketFailures(t *testing.T) {
	for stream, want := range map[string]error{"\x01\x00": io.EOF, "\x03\x00\x00\x00ab": io.ErrUnexpectedEOF, "\x05\x00\x00\x00abcde": wire.ErrTooLarge} {
		if _, err := playing([]byte(stream)).ReadPacket(nil, 4); !errors.Is(err, want) {
			t.Errorf("%q: got %v, want %v", stream, err, want)
		}
	}
}

const (
	column   = "\x03def\x04shop\x01s\x05stock\x01q\x03qty\x0c\x3f\x00\x0b\x00\x00\x00\x03\x21\x00\x00\x00\x00"
	updated  = "\x00\x01\x00\x02\x00\x00\x00\x28Rows matched: 3  Changed: 1  Warnings: 0"
	prepared = "\x00\x07\x00\x00\x00\x01\x00\x01\x00\x00\x00\x00"
	failed   = "\xff\x6c\x06#45000no"
)

func eof(status uint16) string { return string(wire.EndOfRows(0, status)) }

func okEOF(status uint16) string { return string(wire.EndOfRows(mysql.CLIENT_DEPRECATE_EOF, status)) }

const (
	more   = mysql.SERVER_MORE_RESULTS_EXISTS
	cursor = mysql.SERVER_STATUS_CURSOR_EXISTS
)

// replies has a letter for each packet's part: the count, a column, the end of
// columns, a row, the end, an error, a file and the answer to a PREPARE.
var replies = map[string]struct {
	command byte
	noEOF   bool
	packets []string
	parts   string
}{
	"OK":                  {mysql.COM_QUERY, false, []string{updated}, "."},
	"rows":                {mysql.COM_QUERY, false, []string{"\x01", column, eof(0), "\x00", "\xfb", eof(0)}, "nc-rr."},
	"rows without EOF":    {mysql.COM_QUERY, true, []string{"\x01", column, "\x00", okEOF(more), updated}, "ncr.."},
	"error among rows":    {mysql.COM_QUERY, true, []string{"\x01", column, "\x011", failed}, "ncr!"},
	"file":                {mysql.COM_QUERY, false, []string{"\xfbrows", updated}, "f."},
	"cursor":              {mysql.COM_STMT_EXECUTE, false, []string{"\x01", column, eof(cursor)}, "nc-"},
	"procedure's cursor":  {mysql.COM_STMT_EXECUTE, false, []string{"\x01", column, eof(cursor | more), "\x00\x04", eof(more), updated}, "nc-r.."},
	"OUT parameters":      {mysql.COM_STMT_EXECUTE, false, []string{"\x01", column, eof(mysql.SERVER_PS_OUT_PARAMS | more), "\x00\x04", eof(0), updated}, "nc-r.."},
	"fetch":               {mysql.COM_STMT_FETCH, false, []string{"\x00\x04", eof(cursor)}, "r."},
	"prepare":             {mysql.COM_STMT_PREPARE, false, []string{prepared, column, eof(0), column, eof(0)}, "pcccc"},
	"prepare without EOF": {mysql.COM_STMT_PREPARE, true, []string{prepared, column, column}, "pcc"},
	"field list":          {mysql.COM_FIELD_LIST, false, []string{column, eof(0)}, "r."},
	"statistics":          {mysql.COM_STATISTICS, false, []string{"Uptime: 1"}, "r"},
}

func newReply(command byte, noEOF bool) wire.Reply {
	if noEOF {
		return wire.NewReply(command, mysql.CLIENT_DEPRECATE_EOF)
	}
	return wire.NewReply(command, 0)
}

func TestReplyEndsAtItsLastPacket(t *testing.T) {
	for name, c := range replies {
		reply := newReply(c.command, c.noEOF)
		for i, packet := range c.packets {
			part, err := reply.Step(len(packet), []byte(packet))
			if got := "nc-r.!fp"[part]; err != nil || got != c.parts[i] || reply.Done != (i == len(c.packets)-1) {
				t.Errorf("%s: packet %d is %c, done %t; %v", name, i, got, reply.Done, err)
			}
		}
	}
	reply := newReply(mysql.COM_STMT_FETCH, true)
	if part, _ := reply.Step(wire.MaxFrame, []byte(okEOF(0))); part != wire.PartRow {
		t.Error("a full frame that starts with 0xFE ended the rows")
	}
}

func TestOK(t *testing.T) {
	packet, reply := []byte(updated), newReply(mysql.COM_QUERY, true)
	_, _ = reply.Step(len(packet), packet)
	if matched, changed := reply.OK.Matched(packet); matched != 3 || changed != 1 {
		t.Errorf("matched %d and changed %d", matched, changed)
	}
	if reply.OK.SetStatus(packet, 0x0109); string(packet) != updated[:3]+"\x09\x01"+updated[5:] {
		t.Errorf("SetStatus made %q", packet)
	}
}

func TestErrorAndColumn(t *testing.T) {
	if got, err := wire.ParseError([]byte(failed)); err != nil || *got != (wire.Error{Code: 1644, State: "45000", Message: "no"}) {
		t.Errorf("got %#v, %v", got, err)
	}
	want := wire.Column{Name: "q", Origin: "qty", Table: "s", Type: wire.Type{Code: mysql.MYSQL_TYPE_LONG, Unsigned: true}, Binary: true}
	for _, extended := range []string{"", "\x00", "\x06\x01\x04json"} {
		fixed := len(column) - 13
		if got, err := wire.ParseColumn([]byte(column[:fixed] + extended + column[fixed:])); err != nil || got != want {
			t.Errorf("with %q: got %+v, %v", extended, got, err)
		}
	}
}

func TestValuesAsText(t *testing.T) {
	for _, c := range []struct {
		code        byte
		unsigned    bool
		value, want string
	}{
		{mysql.MYSQL_TYPE_TINY, false, "\xff", "-1"},
		{mysql.MYSQL_TYPE_TINY, true, "\xff", "255"},
		{mysql.MYSQL_TYPE_INT24, false, "\xfe\xff\xff\xff", "-2"},
		{mysql.MYSQL_TYPE_LONGLONG, true, "\xff\xff\xff\xff\xff\xff\xff\xff", "18446744073709551615"},
		{mysql.MYSQL_TYPE_FLOAT, false, "\xcd\xcc\xcc\x3d", "0.1"},
		{mysql.MYSQL_TYPE_DOUBLE, false, "\x00\x00\x00\x00\x00\x00\xf8\x3f", "1.5"},
		{mysql.MYSQL_TYPE_DATE, false, "\xe8\x07\x02\x1d", "2024-02-29"},
		{mysql.MYSQL_TYPE_DATETIME, false, "\xe8\x07\x02\x1d", "2024-02-29 00:00:00"},
		{mysql.MYSQL_TYPE_TIME, false, "\x01\x01\x00\x00\x00\x02\x03\x04\x05\x00\x00\x00", "-26:03:04.000005"},
		{mysql.MYSQL_TYPE_NEWDECIMAL, false, "1.50", "1.50"},
	} {
		if got := (wire.Param{Type: wire.Type{Code: c.code, Unsigned: c.unsigned}, Value: []byte(c.value)}).Text(); string(got) != c.want {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
}

func rowsOf(types []byte, binary bool, keep int) *wire.Rows {
	rows := &wire.Rows{Binary: binary, Keep: keep}
	for _, code := range types {
		rows.Columns = append(rows.Columns, wire.Column{Type: wire.Type{Code: code}})
	}
	return rows
}

var sevenTinies = bytes.Repeat([]byte{mysql.MYSQL_TYPE_TINY}, 7)

func TestRowsLoseTheirHiddenColumns(t *testing.T) {
	for _, c := range []struct {
		binary       bool
		keep         int
		packet, kept string
	}{
		{false, 2, "\x011\xfb\xfb\x014\x015\x016\xfb", "\x011\xfb"},
		{true, 2, "\x00\x18\x01\x01\x04\x05\x06", "\x00\x08\x01"},
		{true, 6, "\x00\x18\x01\x01\x04\x05\x06", "\x00\x18\x01\x04\x05\x06"},
	} {
		cells, kept, err := rowsOf(sevenTinies, c.binary, c.keep).Decode([]byte(c.packet), nil, nil)
		if want := [][]byte{{'1'}, nil, nil, {'4'}, {'5'}, {'6'}, nil}; err != nil || !reflect.DeepEqual(cells, want) || string(kept) != c.kept {
			t.Errorf("%q gave %q and kept %q; %v", c.packet, cells, kept, err)
		}
	}
}

// execution has a TINY UNSIGNED, a NULL and a string.
const execution = "\x17\x07\x00\x00\x00\x01\x01\x00\x00\x00\x02\x01\x01\x80\x03\x00\xfe\x00\xff\x03tea"

func TestExecuteWithoutTypesAndWithLongData(t *testing.T) {
	types, bare := wire.BoundTypes([]byte(execution), 3), []byte(execution[:11]+"\x00\xff")
	if wire.BoundTypes(bare, 3) != nil {
		t.Error("types were found where there are none")
	}
	if _, err := wire.ParseExecute(bare, 3, nil, nil); err == nil {
		t.Error("a first execution without types was read")
	}
	e, err := wire.ParseExecute(bare, 3, types, map[int][]byte{2: []byte("long")})
	if err != nil || string(e.Params[0].Text()) != "255" || e.Params[1].Text() != nil || string(e.Params[2].Text()) != "long" {
		t.Fatalf("got %+v, %v", e, err)
	}
	if got := string(e.Append(nil)); got != execution[:19] {
		t.Errorf("encoded as %q", got)
	}
}
