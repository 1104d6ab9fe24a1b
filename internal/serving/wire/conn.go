// Package wire reads and writes packets of the MySQL client/server protocol.
// It knows nothing of rules. Its decoders check lengths and never panic.
package wire

import (
	"bufio"
	"errors"
	"io"
	"net"
	"slices"
	"sync"

	"github.com/go-mysql-org/go-mysql/mysql"
)

const (
	// MaxFrame is the longest frame. A packet goes on until a frame is shorter.
	MaxFrame = 1<<24 - 1
	// MaxPacket is the largest max_allowed_packet that a server can have.
	MaxPacket = 1 << 30

	headerSize = 4
	// A leg keeps its read buffer, and borrows the larger one for writing.
	bufferSize, writeBufferSize = 4 << 10, 32 << 10
	// growStep is the most that a header alone makes a buffer grow, since it may lie about its length.
	growStep = 1 << 20
)

// ErrTooLarge reports a packet over the caller's limit. The connection is then out of step.
var ErrTooLarge = errors.New("packet too large")

// Conn is one leg of a connection. One goroutine may read while another writes
// only if they leave Seq alone.
type Conn struct {
	net.Conn
	// Seq numbers the next frame written. Reading a frame sets it to the
	// number that a reply needs; a new command starts at 0.
	Seq byte

	r   *bufio.Reader
	out io.Writer
	// w is borrowed from writers until the next Flush, so that an idle leg has no write buffer.
	w *bufio.Writer
}

var writers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, writeBufferSize) }}

// NewConn buffers c.
func NewConn(c net.Conn) *Conn {
	leg := direct(c)
	return &Conn{Conn: c, r: bufio.NewReaderSize(leg, bufferSize), out: leg}
}

// Read reads through the buffer, so a Conn can carry TLS without losing bytes that came early.
func (c *Conn) Read(p []byte) (int, error) { return c.r.Read(p) }

// Buffered counts the bytes that can be read without blocking.
func (c *Conn) Buffered() int { return c.r.Buffered() }

// Await blocks until n bytes are buffered and consumes none, so it can be
// tried again after a deadline. It returns bufio.ErrBufferFull if n cannot fit.
func (c *Conn) Await(n int) error {
	_, err := c.r.Peek(n)
	return err
}

// Peek returns the length of the next packet's first frame and as much of its
// start as the buffer holds. The bytes are valid until the next read.
func (c *Conn) Peek() (length int, head []byte, err error) {
	header, err := c.r.Peek(headerSize)
	if err != nil {
		return 0, nil, err
	}
	length = frameLength(header)
	frame, err := c.r.Peek(min(headerSize+length, bufferSize))
	if err != nil {
		return 0, nil, err
	}
	return length, frame[headerSize:], nil
}

// ReadPacket appends the next packet, of at most limit bytes, to buf.
func (c *Conn) ReadPacket(buf []byte, limit int) ([]byte, error) {
	for {
		length, err := c.readHeader()
		if err != nil {
			return nil, err
		}
		if limit -= length; limit < 0 {
			return nil, ErrTooLarge
		}
		for left := length; left > 0; {
			step, start := min(left, max(growStep, 3*len(buf))), len(buf)
			buf = slices.Grow(buf, step)[:start+step]
			if _, err := io.ReadFull(c.r, buf[start:]); err != nil {
				return nil, err
			}
			left -= step
		}
		if length < MaxFrame {
			return buf, nil
		}
	}
}

// WritePacket buffers a packet, split into frames. Flush sends it.
// A failed write is reported by Flush.
func (c *Conn) WritePacket(packet []byte) {
	for {
		length := min(len(packet), MaxFrame)
		c.writeHeader(length)
		_, _ = c.w.Write(packet[:length])
		if packet = packet[length:]; length < MaxFrame {
			return
		}
	}
}

// Flush sends what is buffered, and reports any write that has failed.
func (c *Conn) Flush() error {
	if c.w == nil {
		return nil
	}
	if err := c.w.Flush(); err != nil {
		return err
	}
	c.w.Reset(nil)
	writers.Put(c.w)
	c.w = nil
	return nil
}

// WriteErr reports a write that has failed, without sending anything.
func (c *Conn) WriteErr() error {
	if c.w == nil {
		return nil
	}
	_, err := c.w.Write(nil)
	return err
}

// Send writes a packet and flushes.
func (c *Conn) Send(packet []byte) error {
	c.WritePacket(packet)
	return c.Flush()
}

// CopyPacket streams the next packet into dst's buffer, renumbered for dst.
// It returns only errors in reading; dst.Flush reports those in writing.
func (c *Conn) CopyPacket(dst *Conn) error {
	for {
		length, err := c.readHeader()
		if err != nil {
			return err
		}
		dst.writeHeader(length)
		for left := length; left > 0; {
			if err := c.Await(1); err != nil {
				return err
			}
			chunk, _ := c.r.Peek(min(left, c.r.Buffered()))
			_, _ = dst.w.Write(chunk)
			_, _ = c.r.Discard(len(chunk))
			left -= len(chunk)
		}
		if length < MaxFrame {
			return nil
		}
	}
}

// CopyRows is CopyPacket for all the rows that are next, and that are buffered whole. It never waits for more.
func (c *Conn) CopyRows(dst *Conn) {
	buffered, _ := c.r.Peek(c.r.Buffered())
	rest := buffered
	for len(rest) > headerSize && rest[headerSize] < mysql.EOF_HEADER {
		size := headerSize + frameLength(rest)
		if size == headerSize || size > len(rest) {
			break
		}
		c.Seq, rest[3] = rest[3]+1, dst.Seq
		dst.Seq++
		rest = rest[size:]
	}
	rows := buffered[:len(buffered)-len(rest)]
	_, _ = dst.writer().Write(rows)
	_, _ = c.r.Discard(len(rows))
}

func (c *Conn) readHeader() (int, error) {
	header, err := c.r.Peek(headerSize)
	if err != nil {
		return 0, err
	}
	c.Seq = header[3] + 1
	length := frameLength(header)
	_, err = c.r.Discard(headerSize)
	return length, err
}

func (c *Conn) writer() *bufio.Writer {
	if c.w == nil {
		c.w = writers.Get().(*bufio.Writer)
		c.w.Reset(c.out)
	}
	return c.w
}

func (c *Conn) writeHeader(length int) {
	w := c.writer()
	_, _ = w.Write(append(w.AvailableBuffer(), byte(length), byte(length>>8), byte(length>>16), c.Seq))
	c.Seq++
}

func frameLength(header []byte) int {
	return int(header[0]) | int(header[1])<<8 | int(header[2])<<16
}
