package wire

import (
	"bytes"
	"errors"
)

// ErrMalformed reports a packet that ends early or cannot be what it claims.
var ErrMalformed = errors.New("malformed packet")

// Reader takes fields off the front of a packet. After it runs out of bytes
// every field is zero and Err says so. Slices alias the packet.
type Reader struct {
	rest  []byte
	short bool
}

// NewReader starts at the first byte of packet.
func NewReader(packet []byte) Reader { return Reader{rest: packet} }

// Err is ErrMalformed if any field was cut short.
func (r *Reader) Err() error {
	if r.short {
		return ErrMalformed
	}
	return nil
}

// Rest returns the bytes not yet taken.
func (r *Reader) Rest() []byte { return r.rest }

// Bytes takes n bytes.
func (r *Reader) Bytes(n uint64) []byte {
	if n > uint64(len(r.rest)) {
		r.rest, r.short = nil, true
		return nil
	}
	taken := r.rest[:n:n]
	r.rest = r.rest[n:]
	return taken
}

// Uint takes a little-endian integer of size bytes.
func (r *Reader) Uint(size uint64) uint64 {
	var n uint64
	for i, b := range r.Bytes(size) {
		n |= uint64(b) << (8 * i)
	}
	return n
}

// VarUint takes a length-encoded integer.
func (r *Reader) VarUint() uint64 {
	switch first := r.Uint(1); first {
	case 0xfc:
		return r.Uint(2)
	case 0xfd:
		return r.Uint(3)
	case 0xfe:
		return r.Uint(8)
	default:
		return first
	}
}

// VarBytes takes a length-encoded string.
func (r *Reader) VarBytes() []byte { return r.Bytes(r.VarUint()) }

// Terminated takes a string and the zero byte that ends it.
func (r *Reader) Terminated() []byte {
	taken, rest, found := bytes.Cut(r.rest, []byte{0})
	if r.rest = rest; !found {
		r.short = true
		return nil
	}
	return taken
}
