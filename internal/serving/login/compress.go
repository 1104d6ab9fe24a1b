package login

import (
	"bytes"
	"compress/zlib"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"

	"stockgate/internal/serving/wire"
)

// envelopeHeader has the body's length, a sequence number, and the length
// once inflated, which is 0 for a body that is sent as it is.
const envelopeHeader = 7

// enveloped speaks the compressed protocol to a client that uses it although
// it was not offered, as PHP's mysqlnd does. The layers above see plain
// packets. Replies are wrapped but not deflated, which the protocol allows.
type enveloped struct {
	net.Conn
	// arriving is the part of an envelope read so far, so a Read that times out can be tried again.
	arriving bytes.Buffer
	opened   bytes.Reader
	// seq numbers the next envelope written. A read and a write may run at once.
	seq atomic.Uint32
}

func (c *enveloped) Read(p []byte) (int, error) {
	for c.opened.Len() == 0 {
		c.opened.Reset(nil)
		if err := c.open(); err != nil {
			return 0, err
		}
	}
	return c.opened.Read(p)
}

func (c *enveloped) open() error {
	if err := c.fill(envelopeHeader); err != nil {
		return err
	}
	header := wire.NewReader(c.arriving.Bytes())
	length, seq, inflated := header.Uint(3), header.Uint(1), header.Uint(3)
	if err := c.fill(envelopeHeader + int(length)); err != nil {
		return err
	}
	body := c.arriving.Bytes()[envelopeHeader:]
	c.arriving = bytes.Buffer{}
	c.seq.Store(uint32(seq) + 1)
	if inflated > 0 {
		var err error
		if body, err = inflate(body, int(inflated)); err != nil {
			return err
		}
	}
	c.opened.Reset(body)
	return nil
}

func (c *enveloped) fill(size int) error {
	_, err := io.CopyN(&c.arriving, c.Conn, int64(max(0, size-c.arriving.Len())))
	return err
}

func inflate(body []byte, size int) ([]byte, error) {
	r, err := zlib.NewReader(bytes.NewReader(body))
	if err == nil {
		body, err = io.ReadAll(io.LimitReader(r, int64(size)+1))
	}
	if err == nil && len(body) != size {
		err = errors.New("an envelope's length is wrong")
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", wire.ErrMalformed, err)
	}
	return body, nil
}

func (c *enveloped) Write(p []byte) (written int, err error) {
	for written < len(p) {
		n := min(len(p)-written, wire.MaxFrame)
		header := []byte{byte(n), byte(n >> 8), byte(n >> 16), byte(c.seq.Add(1) - 1), 0, 0, 0}
		if _, err := c.Conn.Write(append(header, p[written:written+n]...)); err != nil {
			return written, err
		}
		written += n
	}
	return written, nil
}
