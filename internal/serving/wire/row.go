package wire

import (
	"encoding/binary"
	"fmt"
	"math"
	"strconv"

	"github.com/go-mysql-org/go-mysql/mysql"
)

// Type is a value's type in the binary protocol.
type Type struct {
	Code     byte
	Unsigned bool
}

// Column is what the proxy needs of a column's definition.
type Column struct {
	// Name is the column's name in the result, and Origin its name in its table, if it has one.
	Name, Origin string
	// Table is the alias of that table in the statement.
	Table string
	Type  Type
	// Binary is set for values that have no character set.
	Binary bool
}

// ParseColumn decodes a column's definition.
func ParseColumn(packet []byte) (Column, error) {
	const binaryCollation, fixedFields = 63, 13
	r := NewReader(packet)
	r.VarBytes() // catalog
	r.VarBytes() // schema
	// The names are parts of one string.
	all := string(packet)
	name := func() string {
		length, end := len(r.VarBytes()), len(packet)-len(r.Rest())
		return all[end-length : end]
	}
	c := Column{Table: name()}
	r.VarBytes() // the table's own name
	c.Name, c.Origin = name(), name()
	if len(r.Rest()) > fixedFields {
		r.VarBytes() // MariaDB's extended metadata
	}
	r.VarUint()
	c.Binary = r.Uint(2) == binaryCollation
	r.Uint(4)
	c.Type = Type{Code: byte(r.Uint(1)), Unsigned: r.Uint(2)&mysql.UNSIGNED_FLAG != 0}
	return c, r.Err()
}

// IsNumber reports whether the type's text form is a number.
func (t Type) IsNumber() bool {
	return t.fixedSize() > 0 || t.Code == mysql.MYSQL_TYPE_NEWDECIMAL || t.Code == mysql.MYSQL_TYPE_DECIMAL
}

func (t Type) fixedSize() uint64 {
	switch t.Code {
	case mysql.MYSQL_TYPE_TINY:
		return 1
	case mysql.MYSQL_TYPE_SHORT, mysql.MYSQL_TYPE_YEAR:
		return 2
	case mysql.MYSQL_TYPE_LONG, mysql.MYSQL_TYPE_INT24, mysql.MYSQL_TYPE_FLOAT:
		return 4
	case mysql.MYSQL_TYPE_LONGLONG, mysql.MYSQL_TYPE_DOUBLE:
		return 8
	}
	return 0
}

// value takes one binary value, without its length.
func (r *Reader) value(t Type) []byte {
	if size := t.fixedSize(); size > 0 {
		return r.Bytes(size)
	}
	return r.VarBytes()
}

// text returns a binary value as the text protocol spells it. It is never nil.
func (t Type) text(value []byte) []byte {
	r := NewReader(value)
	switch size := t.fixedSize(); {
	case t.Code == mysql.MYSQL_TYPE_FLOAT:
		return strconv.AppendFloat(nil, float64(math.Float32frombits(uint32(r.Uint(4)))), 'f', -1, 32)
	case t.Code == mysql.MYSQL_TYPE_DOUBLE:
		return strconv.AppendFloat(nil, math.Float64frombits(r.Uint(8)), 'f', -1, 64)
	case size > 0 && t.Unsigned:
		return strconv.AppendUint(nil, r.Uint(size), 10)
	case size > 0:
		unused := 64 - 8*size
		return strconv.AppendInt(nil, int64(r.Uint(size)<<unused)>>unused, 10)
	case t.Code == mysql.MYSQL_TYPE_DATE:
		return fmt.Appendf(nil, "%04d-%02d-%02d", r.Uint(2), r.Uint(1), r.Uint(1))
	case t.Code == mysql.MYSQL_TYPE_DATETIME || t.Code == mysql.MYSQL_TYPE_TIMESTAMP:
		return r.clock(fmt.Appendf(nil, "%04d-%02d-%02d ", r.Uint(2), r.Uint(1), r.Uint(1)), 0)
	case t.Code == mysql.MYSQL_TYPE_TIME:
		sign := []byte("-")[:r.Uint(1)&1]
		return r.clock(sign, 24*r.Uint(4))
	case value == nil:
		return []byte{}
	}
	return value
}

// clock appends a time of day. The protocol leaves out fields at the end that are zero.
func (r *Reader) clock(text []byte, hours uint64) []byte {
	text = fmt.Appendf(text, "%02d:%02d:%02d", hours+r.Uint(1), r.Uint(1), r.Uint(1))
	if micros := r.Uint(4); micros > 0 {
		text = fmt.Appendf(text, ".%06d", micros)
	}
	return text
}

// Rows decodes the rows of one result set.
type Rows struct {
	Columns []Column
	Binary  bool
	// Keep is how many of the columns Decode leaves in the packet.
	Keep int
}

// Decode appends a row's values, in text form and nil for NULL, to cells. It
// also returns the row with only its first Keep columns, built in scratch if it must be.
func (s *Rows) Decode(packet []byte, cells [][]byte, scratch []byte) (values [][]byte, kept []byte, err error) {
	const null = 0xfb
	r := NewReader(packet)
	var bitmap []byte
	if s.Binary {
		r.Uint(1)
		bitmap = r.Bytes(bitmapSize(len(s.Columns)))
	}
	start, end := len(packet)-len(r.Rest()), len(packet)
	for i := 0; i < len(s.Columns) && r.Err() == nil; i++ {
		if i == s.Keep {
			end = len(packet) - len(r.Rest())
		}
		switch {
		case s.Binary && bit(bitmap, i+2):
			cells = append(cells, nil)
		case s.Binary:
			cells = append(cells, s.Columns[i].Type.text(r.value(s.Columns[i].Type)))
		case len(r.Rest()) > 0 && r.Rest()[0] == null:
			r.Uint(1)
			cells = append(cells, nil)
		default:
			cells = append(cells, r.VarBytes())
		}
	}
	if r.Err() != nil {
		return nil, nil, r.Err()
	}
	if !s.Binary || s.Keep >= len(s.Columns) {
		return cells, packet[:end], nil
	}
	kept = append(append(scratch[:0], packet[0]), bitmap[:bitmapSize(s.Keep)]...)
	if used := (s.Keep + 2) % 8; used > 0 {
		kept[len(kept)-1] &= 1<<used - 1
	}
	return cells, append(kept, packet[start:end]...), nil
}

// A row's bitmap of NULLs leaves its first two bits unused.
func bitmapSize(columns int) uint64 { return uint64(columns+2+7) / 8 }

func bit(bitmap []byte, i int) bool { return bitmap[i/8]>>(i%8)&1 == 1 }

// Command starts a packet for a command on a prepared statement.
func Command(buf []byte, command byte, statement uint32) []byte {
	return binary.LittleEndian.AppendUint32(append(buf, command), statement)
}
