// Package resp finds the ends of Redis requests and replies, so that their bytes can be relayed as they are.
// Client libraries decode into values, and so lose the bytes, and server libraries know no RESP3.
package resp

import (
	"bytes"
	"io"
	"regexp"
	"slices"
	"strconv"
)

// These are Redis's own default limits.
const (
	longestLine     = 64 << 10
	longestArgument = 512 << 20
	longestInput    = 1 << 30
	mostArguments   = 1 << 24
	// A guest is a client that has not logged in.
	longestGuestArgument = 16 << 10
	mostGuestArguments   = 10
)

const (
	leastRead  = 4 << 10
	keptBuffer = 1 << 20
)

// ProtocolError is input that is malformed or too large. The connection cannot go on after it.
type ProtocolError string

func (e ProtocolError) Error() string { return "Protocol error: " + string(e) }

// These are for a request that only a client that has logged in may send. After a login, Next can go on with it.
const (
	ErrGuestArguments ProtocolError = "unauthenticated multibulk length"
	ErrGuestLength    ProtocolError = "unauthenticated bulk length"
)

// Request is one command. Its slices last until the next call of Next.
type Request struct {
	Raw  []byte
	Args [][]byte
}

// Requests reads a client's commands. Memory grows with the bytes that arrive, and not with those announced.
type Requests struct {
	buffer []byte
	// start is where the current request begins. Its first parsed bytes hold the arguments in spans, and left are to come.
	start, parsed, left int
	spans               [][2]int
	args                [][]byte
}

// Buffered counts the bytes that Next has not returned yet.
func (r *Requests) Buffered() int { return len(r.buffer) - r.start }

// Recycle lets Fill overwrite the requests that Next has returned.
func (r *Requests) Recycle() {
	switch {
	case r.Buffered() == 0 && cap(r.buffer) > keptBuffer:
		*r = Requests{}
	case r.start > 0:
		r.buffer, r.start = r.buffer[:copy(r.buffer, r.buffer[r.start:])], 0
	}
}

// Fill reads from the client once.
func (r *Requests) Fill(client io.Reader) error {
	if r.Buffered() > longestInput {
		return ProtocolError("more than 1 GiB of commands are waiting")
	}
	if cap(r.buffer)-len(r.buffer) < leastRead {
		r.buffer = slices.Grow(r.buffer, max(4*leastRead, len(r.buffer)))
	}
	n, err := client.Read(r.buffer[len(r.buffer):cap(r.buffer)])
	if r.buffer = r.buffer[:len(r.buffer)+n]; n > 0 {
		return nil
	}
	return err
}

// Next returns a request with no Args if no whole one is buffered. A guest gets Redis's limits for one.
func (r *Requests) Next(guest bool) (Request, error) {
	for r.Buffered() > 0 {
		request, size, err := r.parse(r.buffer[r.start:], guest)
		if r.start += size; size == 0 || request.Args != nil { // Redis skips empty requests too
			return request, err
		}
	}
	return Request{}, nil
}

func (r *Requests) parse(input []byte, guest bool) (_ Request, size int, err error) {
	if input[0] != '*' {
		return r.inline(input)
	}
	if r.parsed == 0 {
		count, size, err := header(input, mostArguments, "invalid multibulk length")
		if size == 0 {
			return Request{}, 0, err
		} else if guest && count > mostGuestArguments {
			return Request{}, 0, ErrGuestArguments
		}
		r.left, r.parsed, r.spans = count, size, r.spans[:0]
	}
	for ; r.left > 0; r.left-- {
		if whole, err := r.argument(input[r.parsed:], guest); !whole {
			return Request{}, 0, err
		}
	}
	if size, r.parsed, r.args = r.parsed, 0, r.args[:0]; len(r.spans) == 0 {
		return Request{}, size, nil
	}
	for _, span := range r.spans {
		r.args = append(r.args, input[span[0]:span[1]])
	}
	return Request{input[:size], r.args}, size, nil
}

// argument adds the one that input starts with to the spans, if all of it has arrived.
func (r *Requests) argument(input []byte, guest bool) (whole bool, _ error) {
	if len(input) > 0 && input[0] != '$' {
		return false, ProtocolError("expected '$', got " + strconv.QuoteRune(rune(input[0])))
	}
	length, from, err := header(input, longestArgument, "invalid bulk length")
	to := from + length
	switch {
	case length < 0:
		return false, ProtocolError("invalid bulk length")
	case guest && length > longestGuestArgument:
		return false, ErrGuestLength
	case from == 0 || len(input) < to+2:
		return false, err
	case input[to] != '\r' || input[to+1] != '\n':
		return false, ProtocolError("an argument is longer than its length")
	}
	r.spans = append(r.spans, [2]int{r.parsed + from, r.parsed + to})
	r.parsed += to + 2
	return true, nil
}

// header reads a line such as $5. Size is 0 if it is not whole.
func header(input []byte, most int, invalid ProtocolError) (n, size int, err error) {
	const longest = 24
	end := bytes.IndexByte(input[:min(len(input), longest)], '\n')
	switch {
	case end < 0 && len(input) < longest:
		return 0, 0, nil
	case end < 2 || input[end-1] != '\r':
		return 0, 0, invalid
	}
	if n, err = strconv.Atoi(string(input[1 : end-1])); err != nil || n > most {
		return 0, 0, invalid
	}
	return n, end + 1, nil
}

var (
	inlineWord = regexp.MustCompile(`^\s*([^\s"']*)(?:"((?:[^"\\]|\\.)*)"|'((?:\\'|[^'])*)')?(?:\s+|$)`)
	escape     = regexp.MustCompile(`\\x[[:xdigit:]]{2}|\\.`)
)

// inline reads a line of words. It is relayed as an array, so that Redis sees the words that the proxy saw.
func (r *Requests) inline(input []byte) (request Request, size int, err error) {
	line, _, whole := bytes.Cut(input, []byte{'\n'})
	if len(line) > longestLine {
		return Request{}, 0, ProtocolError("too big inline request")
	} else if !whole {
		return Request{}, 0, nil
	}
	for rest := bytes.TrimSpace(line); len(rest) > 0; {
		parts := inlineWord.FindSubmatch(rest)
		if parts == nil {
			return Request{}, 0, ProtocolError("unbalanced quotes in request")
		}
		word := slices.Concat(parts[1], escape.ReplaceAllFunc(parts[2], unescape), bytes.ReplaceAll(parts[3], []byte(`\'`), []byte{'\''}))
		request.Args, rest = append(request.Args, word), rest[len(parts[0]):]
	}
	request.Raw = Encode(request.Args...)
	return request, len(line) + 1, nil
}

func unescape(sequence []byte) []byte {
	if c, _, _, err := strconv.UnquoteChar(string(sequence), '"'); err == nil && bytes.ContainsAny(sequence[1:2], "xnrtba") {
		return []byte{byte(c)}
	}
	return sequence[1:]
}

// Encode returns the request for a command.
func Encode[T string | []byte](args ...T) []byte {
	size := 16
	for _, arg := range args {
		size += len(arg) + 16
	}
	request := append(strconv.AppendInt(append(make([]byte, 0, size), '*'), int64(len(args)), 10), "\r\n"...)
	for _, arg := range args {
		request = append(strconv.AppendInt(append(request, '$'), int64(len(arg)), 10), "\r\n"...)
		request = append(append(request, arg...), "\r\n"...)
	}
	return request
}
