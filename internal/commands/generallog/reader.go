// Package generallog reads the general query log of MySQL 5.x, MySQL 8.x or
// MariaDB as a stream.
package generallog

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxStatement is the size in bytes above which a statement's text is left out.
const MaxStatement = 1 << 20

// maxPreamble is how far into a file its first entry may be. A piece of a log
// can start in the middle of a statement.
const maxPreamble = 64 << 20

// ErrNotALog is wrapped by the error for input that has no entry.
var ErrNotALog = errors.New("not a general query log")

// Command is what a connection did.
type Command uint8

// The commands. Entries with others are passed over, Prepare among them, since
// the server logs each Execute with its values filled in.
const (
	other     Command = iota
	Connect           // a login or a change of user; Argument is the database, if any
	InitDB            // Argument is the database
	Statement         // Query or Execute; Argument is the SQL, of one or more statements
	Oversized         // a Statement above MaxStatement; Argument is empty
	Reset
	Quit
)

// Entry is one command of one connection.
type Entry struct {
	// Line is where the entry starts, counted from 1.
	Line int
	// Time is the server's clock, to the second and with no regard to its zone.
	Time       time.Time
	Connection uint64
	Command    Command
	// Argument is valid until the callback returns.
	Argument []byte
}

// Read calls each for every entry, in order. Its memory does not grow with the input.
//
// A header between entries ends no connection: FLUSH LOGS writes one too, and
// after a restart every id comes with a new Connect.
func Read(input io.Reader, each func(Entry)) error {
	text := bufio.NewReaderSize(transform.NewReader(input, unicode.BOMOverride(transform.Nop)), MaxStatement+256)
	r := reader{each: each}
	for {
		line, size, err := readLine(text)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if size > 0 {
			r.take(line, size)
		}
		if err != nil || r.entry.Line == 0 && r.preamble > maxPreamble {
			break
		}
	}
	if r.entry.Line == 0 {
		return fmt.Errorf("%w: %s", ErrNotALog, diagnose(r.start))
	}
	r.flush()
	return nil
}

// readLine returns a line without its ending, and its size. Of a line that
// overflows the buffer it returns only the start.
func readLine(text *bufio.Reader) (line []byte, size int, err error) {
	line, err = text.ReadSlice('\n')
	size = len(line)
	if errors.Is(err, bufio.ErrBufferFull) {
		line = bytes.Clone(line[:256])
	}
	for errors.Is(err, bufio.ErrBufferFull) && size <= 1<<30 { // no packet is larger
		var rest []byte
		rest, err = text.ReadSlice('\n')
		size += len(rest)
	}
	if errors.Is(err, bufio.ErrBufferFull) {
		err = fmt.Errorf("%w: it has a line of more than 1 GiB", ErrNotALog)
	}
	return bytes.TrimRight(line, "\r\n"), size, err
}

type reader struct {
	each  func(Entry)
	lines int
	entry Entry
	stamp []byte
	// start is the beginning of what precedes the first entry, and preamble its whole size.
	start    []byte
	preamble int
}

func (r *reader) take(line []byte, size int) {
	r.lines++
	h, isHead := parseHead(line)
	switch {
	case isHead:
		r.flush()
		r.setTime(h.stamp)
		r.entry.Line, r.entry.Connection, r.entry.Command = r.lines, h.connection, h.command
		r.extend(h.argument, size)
	case r.entry.Line == 0:
		r.preamble += size
		r.start = append(r.start, line[:min(len(line), 4096-len(r.start))]...)
	case isBanner(line):
		r.flush()
	case r.entry.Command == Statement:
		r.entry.Argument = append(r.entry.Argument, '\n')
		r.extend(line, size)
	}
}

func (r *reader) extend(text []byte, lineSize int) {
	if r.entry.Command == Statement && max(lineSize, len(r.entry.Argument)+len(text)) > MaxStatement {
		r.entry.Command, r.entry.Argument = Oversized, r.entry.Argument[:0]
		return
	}
	r.entry.Argument = append(r.entry.Argument, text...)
}

func (r *reader) setTime(stamp []byte) {
	if len(stamp) == 0 || bytes.Equal(stamp, r.stamp) {
		return
	}
	r.stamp = append(r.stamp[:0], stamp...)
	layout := "060102 15:04:05"
	if len(stamp) == len(isoStamp) {
		layout = "2006-01-02T15:04:05"
	}
	if at, err := time.Parse(layout, string(stamp)); err == nil {
		r.entry.Time = at
	}
}

// flush hands over the entry in progress. Lines up to the next entry then belong to none.
func (r *reader) flush() {
	entry := r.entry
	entry.Argument = bytes.TrimSpace(entry.Argument)
	if entry.Command == Connect {
		entry.Argument = database(entry.Argument)
	}
	if entry.Command != other {
		r.each(entry)
	}
	r.entry.Command, r.entry.Argument = other, r.entry.Argument[:0]
}
