package wire

import (
	"encoding/binary"

	"github.com/go-mysql-org/go-mysql/mysql"
)

// Part is a packet's place in a reply.
type Part uint8

// The parts of a reply.
const (
	PartCount      Part = iota // the number of columns, which opens a result set
	PartColumn                 // a column's or a parameter's definition
	PartColumnsEnd             // the EOF after definitions
	PartRow
	PartEnd      // OK, or the EOF that ends rows
	PartError    // ERR
	PartFile     // the server asks for a local file
	PartPrepared // the first packet of the reply to COM_STMT_PREPARE
)

type replyState uint8

const (
	awaitResult replyState = iota
	awaitColumns
	awaitColumnsEnd
	awaitRows
	awaitPrepared
	awaitDefinitions
	awaitText
)

// OK is an OK or EOF packet.
type OK struct {
	Affected, InsertID uint64
	Status, Warnings   uint16
	// statusAt is where the status stands in the packet, and infoAt the text after it.
	statusAt, infoAt int
}

// SetStatus changes the status in packet, from which ok was read.
func (ok *OK) SetStatus(packet []byte, status uint16) {
	if ok.statusAt > 0 {
		ok.Status = status
		binary.LittleEndian.PutUint16(packet[ok.statusAt:], status)
	}
}

// Matched returns how many rows an UPDATE matched and changed. The packet's
// text gives both, in that order in every language.
func (ok *OK) Matched(packet []byte) (matched, changed uint64) {
	r := NewReader(packet[min(ok.infoAt, len(packet)):])
	counts := make([]uint64, 0, 3)
	inNumber := false
	for _, b := range r.VarBytes() {
		isDigit := '0' <= b && b <= '9'
		if isDigit && !inNumber {
			counts = append(counts, 0)
		}
		if inNumber = isDigit; isDigit {
			counts[len(counts)-1] = counts[len(counts)-1]*10 + uint64(b-'0')
		}
	}
	if len(counts) < 2 {
		return ok.Affected, ok.Affected
	}
	return counts[0], counts[1]
}

// Updated returns the reply to an UPDATE that has changed one row.
func Updated(status uint16) ([]byte, OK) {
	const info = "Rows matched: 1  Changed: 1  Warnings: 0"
	packet := append(binary.LittleEndian.AppendUint16([]byte{mysql.OK_HEADER, 1, 0}, status), 0, 0, byte(len(info)))
	return append(packet, info...), OK{Affected: 1, Status: status, statusAt: 3, infoAt: 7}
}

// EndOfRows returns the packet that ends a result set.
func EndOfRows(capabilities uint32, status uint16) []byte {
	packet := binary.LittleEndian.AppendUint16([]byte{mysql.EOF_HEADER, 0, 0}, status)
	if capabilities&mysql.CLIENT_DEPRECATE_EOF != 0 {
		packet = append(packet, 0, 0)
	}
	return packet
}

// Reply follows the packets that answer one command.
type Reply struct {
	// Done is set once the last packet has been stepped over.
	Done bool
	// OK is the latest PartEnd or PartColumnsEnd.
	OK OK
	// Columns is the width of the current result set.
	Columns int

	state replyState
	noEOF bool
	left  int
	// mayOpen is set for the one command that can open a cursor.
	mayOpen bool
	// outParams is set within the result that has a procedure's OUT parameters.
	outParams bool
}

// NewReply starts on the reply to a command.
func NewReply(command byte, capabilities uint32) Reply {
	r := Reply{noEOF: capabilities&mysql.CLIENT_DEPRECATE_EOF != 0, mayOpen: command == mysql.COM_STMT_EXECUTE}
	switch command {
	case mysql.COM_STMT_FETCH, mysql.COM_FIELD_LIST, mysql.COM_BINLOG_DUMP, mysql.COM_BINLOG_DUMP_GTID:
		r.state = awaitRows
	case mysql.COM_STMT_PREPARE:
		r.state = awaitPrepared
	case mysql.COM_STATISTICS:
		r.state = awaitText
	}
	return r
}

// Step takes the next packet, as Conn.Peek gives it, and says what it is.
func (r *Reply) Step(length int, head []byte) (Part, error) {
	if len(head) == 0 {
		return 0, ErrMalformed
	}
	// A row starts with 0xFE only if its first value fills a frame.
	isEOF := head[0] == mysql.EOF_HEADER && length < MaxFrame
	switch {
	case head[0] == mysql.ERR_HEADER:
		r.Done = true
		return PartError, nil
	case r.state == awaitText:
		r.Done = true
		return PartRow, nil
	case r.state == awaitRows && !isEOF:
		return PartRow, nil
	case r.state == awaitRows, r.state == awaitResult && (isEOF || head[0] == mysql.OK_HEADER):
		err := r.readOK(head)
		// The CALL's own OK follows its OUT parameters, though MySQL's EOF does not say so.
		r.Done = r.OK.Status&mysql.SERVER_MORE_RESULTS_EXISTS == 0 && !r.outParams
		r.state, r.outParams = awaitResult, false
		return PartEnd, err
	case r.state == awaitResult && head[0] == mysql.LocalInFile_HEADER:
		return PartFile, nil
	case r.state == awaitResult:
		count := NewReader(head)
		r.Columns = int(min(count.VarUint(), 1<<20))
		r.state, r.left = awaitColumns, r.Columns
		return PartCount, count.Err()
	case r.state == awaitColumns:
		if r.left--; r.left <= 0 && r.noEOF {
			r.state = awaitRows
		} else if r.left <= 0 {
			r.state = awaitColumnsEnd
		}
		return PartColumn, nil
	case r.state == awaitColumnsEnd:
		err := r.readOK(head)
		r.state, r.outParams = awaitRows, r.OK.Status&mysql.SERVER_PS_OUT_PARAMS != 0
		// A procedure's results carry the flag of its own open cursor, and their rows follow.
		const flags = mysql.SERVER_STATUS_CURSOR_EXISTS | mysql.SERVER_MORE_RESULTS_EXISTS
		r.Done = r.mayOpen && r.OK.Status&flags == mysql.SERVER_STATUS_CURSOR_EXISTS
		return PartColumnsEnd, err
	}
	return r.stepPrepared(head)
}

func (r *Reply) stepPrepared(head []byte) (Part, error) {
	if r.state == awaitDefinitions {
		r.left--
		r.Done = r.left == 0
		return PartColumn, nil
	}
	prepared, err := ParsePrepared(head)
	for _, count := range []int{prepared.Params, prepared.Columns} {
		if r.left += count; count > 0 && !r.noEOF {
			r.left++
		}
	}
	r.state, r.Done = awaitDefinitions, r.left == 0
	return PartPrepared, err
}

func (r *Reply) readOK(packet []byte) error {
	in := NewReader(packet)
	r.OK = OK{}
	if in.Uint(1) == uint64(mysql.EOF_HEADER) && !r.noEOF {
		r.OK = OK{Warnings: uint16(in.Uint(2)), Status: uint16(in.Uint(2)), statusAt: 3, infoAt: 5}
		return in.Err()
	}
	r.OK.Affected, r.OK.InsertID = in.VarUint(), in.VarUint()
	r.OK.statusAt = len(packet) - len(in.Rest())
	r.OK.Status, r.OK.Warnings, r.OK.infoAt = uint16(in.Uint(2)), uint16(in.Uint(2)), r.OK.statusAt+4
	return in.Err()
}
