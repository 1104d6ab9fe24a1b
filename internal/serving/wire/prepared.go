package wire

import (
	"encoding/binary"

	"github.com/go-mysql-org/go-mysql/mysql"
)

// Prepared is the server's answer to COM_STMT_PREPARE.
type Prepared struct {
	ID              uint32
	Columns, Params int
	Warnings        int
}

// ParsePrepared decodes the first packet of that answer.
func ParsePrepared(packet []byte) (Prepared, error) {
	r := NewReader(packet)
	r.Uint(1)
	p := Prepared{ID: uint32(r.Uint(4)), Columns: int(r.Uint(2)), Params: int(r.Uint(2))}
	err := r.Err()
	r.Uint(1)
	p.Warnings = int(r.Uint(2)) // which a server may leave out
	return p, err
}

// Param is one parameter of COM_STMT_EXECUTE.
type Param struct {
	Type Type
	Null bool
	// Long marks a value that travels in COM_STMT_SEND_LONG_DATA instead.
	Long  bool
	Value []byte
}

// Text returns the value in text form; nil for NULL.
func (p Param) Text() []byte {
	switch {
	case p.Long:
		return p.Value
	case p.Null:
		return nil
	}
	return p.Type.text(p.Value)
}

// Execute is a COM_STMT_EXECUTE packet.
type Execute struct {
	ID     uint32
	Flags  byte
	Params []Param
}

const (
	// CursorFlag asks for a cursor.
	CursorFlag = 1
	// executeHeader is the command, the id, the flags and the iteration count.
	executeHeader = 10
	unsignedMark  = 0x80
)

// AsksForCursor takes a COM_STMT_EXECUTE.
func AsksForCursor(packet []byte) bool {
	r := NewReader(packet)
	r.Bytes(1 + 4)
	return r.Uint(1) != 0
}

// BoundTypes returns the types that an execution of a statement with count
// parameters sends. It is nil if the packet relies on those sent before.
func BoundTypes(packet []byte, count int) []byte {
	r := NewReader(packet)
	r.Bytes(executeHeader + uint64(count+7)/8)
	if count == 0 || r.Uint(1) == 0 {
		return nil
	}
	return r.Bytes(2 * uint64(count))
}

// ParseExecute decodes a packet, given the latest BoundTypes and the long data by parameter.
func ParseExecute(packet []byte, count int, types []byte, long map[int][]byte) (Execute, error) {
	r := NewReader(packet)
	r.Uint(1)
	e := Execute{ID: uint32(r.Uint(4)), Flags: byte(r.Uint(1)), Params: make([]Param, count)}
	if r.Uint(4); count == 0 {
		return e, r.Err()
	}
	nulls := r.Bytes(uint64(count+7) / 8)
	if r.Uint(1) != 0 {
		r.Bytes(2 * uint64(count))
	}
	if r.Err() != nil {
		return e, ErrMalformed
	}
	for i := range e.Params {
		p := &e.Params[i]
		if len(types) == 0 && bit(nulls, i) { // some drivers send no types while every value is NULL
			p.Type.Code, p.Null = mysql.MYSQL_TYPE_NULL, true
			continue
		}
		if len(types) != 2*count {
			return e, ErrMalformed
		}
		p.Type = Type{Code: types[2*i], Unsigned: types[2*i+1]&unsignedMark != 0}
		if p.Value, p.Long = long[i]; p.Long {
			continue
		}
		if p.Null = bit(nulls, i) || p.Type.Code == mysql.MYSQL_TYPE_NULL; !p.Null {
			p.Value = r.value(p.Type)
		}
	}
	return e, r.Err()
}

// Append encodes the packet, with its types.
func (e *Execute) Append(packet []byte) []byte {
	packet = append(Command(packet, mysql.COM_STMT_EXECUTE, e.ID), e.Flags, 1, 0, 0, 0)
	if len(e.Params) == 0 {
		return packet
	}
	nulls := len(packet)
	packet = append(append(packet, make([]byte, (len(e.Params)+7)/8)...), 1)
	for i, p := range e.Params {
		if p.Null {
			packet[nulls+i/8] |= 1 << (i % 8)
		}
	}
	packet = e.AppendTypes(packet)
	for _, p := range e.Params {
		if p.Null || p.Long {
			continue
		}
		if p.Type.fixedSize() == 0 {
			packet = mysql.AppendLengthEncodedInteger(packet, uint64(len(p.Value)))
		}
		packet = append(packet, p.Value...)
	}
	return packet
}

// AppendTypes encodes the types, as BoundTypes returns them.
func (e *Execute) AppendTypes(types []byte) []byte {
	for _, p := range e.Params {
		if types = append(types, p.Type.Code, 0); p.Type.Unsigned {
			types[len(types)-1] = unsignedMark
		}
	}
	return types
}

// LongData encodes COM_STMT_SEND_LONG_DATA.
func LongData(buf []byte, statement uint32, param int, data []byte) []byte {
	buf = binary.LittleEndian.AppendUint16(Command(buf, mysql.COM_STMT_SEND_LONG_DATA, statement), uint16(param))
	return append(buf, data...)
}
