package audit

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// longestLine is more than any record that fits the queue takes as text.
const longestLine = 2 * queueBytes

// VersionError is a line in a format that this build does not know.
type VersionError struct {
	Line int
	// Version is 0 for a JSON object that names none.
	Version int
}

func (e *VersionError) Error() string {
	if e.Version == 0 {
		return fmt.Sprintf("line %d has no format version, so it is not an audit record", e.Line)
	}
	return fmt.Sprintf("line %d is in audit format version %d, and this stockgate reads version %d", e.Line, e.Version, Version)
}

// Reader streams the records of a log, holding one line at a time.
type Reader struct {
	in   *bufio.Reader
	text []byte
	line int
	torn int
}

// NewReader reads records from in.
func NewReader(in io.Reader) *Reader { return &Reader{in: bufio.NewReaderSize(in, 64<<10)} }

// Next returns the next record, or io.EOF after the last. It skips blank and
// torn lines. After a *VersionError, reading can go on with the next line.
func (r *Reader) Next() (Record, error) {
	for {
		text, err := r.readLine()
		if err != nil {
			return Record{}, err
		}
		if len(text) == 0 {
			continue
		}
		var record Record
		if err := json.Unmarshal(text, &record); err == nil && record.Version == Version {
			return record, nil
		}
		// Another version may give the fields other types, so only v is read here.
		var header struct {
			Version int `json:"v"`
		}
		if json.Unmarshal(text, &header) == nil && header.Version != Version {
			return Record{}, &VersionError{r.line, header.Version}
		}
		r.torn++
	}
}

// Torn counts the lines so far that were not whole records. A crash or a full disk leaves one.
func (r *Reader) Torn() int { return r.torn }

// readLine cuts short a line that is too long to be a record.
func (r *Reader) readLine() ([]byte, error) {
	r.text = r.text[:0]
	for {
		part, err := r.in.ReadSlice('\n')
		if len(r.text) < longestLine {
			r.text = append(r.text, part...)
		}
		switch {
		case errors.Is(err, bufio.ErrBufferFull):
		case err == nil, errors.Is(err, io.EOF) && len(r.text) > 0:
			r.line++
			return bytes.TrimSpace(bytes.TrimPrefix(r.text, []byte("\ufeff"))), nil
		default:
			return nil, err
		}
	}
}
