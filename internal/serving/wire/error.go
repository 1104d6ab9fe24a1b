package wire

import (
	"encoding/binary"
	"fmt"

	"github.com/go-mysql-org/go-mysql/mysql"
)

// Error codes that go-mysql does not name.
const (
	MariaDBKilled   = 1927
	MariaDBTimeout  = 1969
	MySQLTimeout    = 3024
	MySQLHookFailed = 3100
	MySQLIdledOut   = 4031
)

// Error is an ERR packet.
type Error struct {
	Code uint16
	// State is the SQLSTATE. An error sent in place of the greeting has none.
	State   string
	Message string
}

func (e *Error) Error() string { return fmt.Sprintf("error %d: %s", e.Code, e.Message) }

// Packet encodes e.
func (e *Error) Packet() []byte {
	packet := binary.LittleEndian.AppendUint16([]byte{mysql.ERR_HEADER}, e.Code)
	if e.State != "" {
		packet = append(append(packet, '#'), e.State...)
	}
	return append(packet, e.Message...)
}

// ParseError decodes an ERR packet.
func ParseError(packet []byte) (*Error, error) {
	r := NewReader(packet)
	r.Bytes(1)
	e := &Error{Code: uint16(r.Uint(2))}
	if rest := r.Rest(); len(rest) > 0 && rest[0] == '#' {
		r.Bytes(1)
		e.State = string(r.Bytes(5))
	}
	e.Message = string(r.Rest())
	return e, r.Err()
}
