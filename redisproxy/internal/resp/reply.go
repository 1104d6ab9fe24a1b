package resp

import (
	"bytes"
	"strconv"
	"strings"
)

// Scanner finds the ends of replies in a stream that comes in pieces.
type Scanner struct {
	// elements are still to begin in the current reply, after skip more bytes.
	elements, skip int
}

// Between reports whether the next byte starts a reply.
func (s *Scanner) Between() bool { return s.elements == 0 && s.skip == 0 }

// Advance consumes input up to the end of the current reply. It leaves a line that is not whole.
func (s *Scanner) Advance(input []byte) (used int, done bool) {
	for {
		skipped := min(s.skip, len(input)-used)
		if used, s.skip = used+skipped, s.skip-skipped; used > 0 && s.Between() {
			return used, true
		}
		end := bytes.IndexByte(input[used:], '\n')
		if end < 0 {
			return used, false
		}
		line := input[used : used+end+1]
		used, s.elements = used+len(line), max(s.elements, 1)-1
		switch line[0] {
		case '$', '!', '=':
			if n := lengthIn(line); n >= 0 {
				s.skip = n + 2
			}
		case '*', '~', '>':
			s.elements += max(lengthIn(line), 0)
		case '%':
			s.elements += 2 * lengthIn(line)
		case '|': // attributes come before the value that they are about
			s.elements += 2*lengthIn(line) + 1
		}
	}
}

func lengthIn(line []byte) int {
	n, _ := strconv.Atoi(string(line[1:max(len(line)-2, 1)])) // Redis writes a number
	return n
}

// Reply is one whole reply, as it was sent.
type Reply []byte

// The replies that the proxy gives in Redis's place.
var (
	OK     = Reply("+OK\r\n")
	Nil    = Reply("_\r\n")
	Queued = Reply("+QUEUED\r\n")
)

var oneLine = strings.NewReplacer("\r", " ", "\n", " ")

// Error returns an error reply.
func Error(text string) Reply { return Reply("-" + oneLine.Replace(text) + "\r\n") }

// Array returns the reply that has these elements.
func Array(elements []Reply) Reply {
	array := Reply("*" + strconv.Itoa(len(elements)) + "\r\n")
	for _, element := range elements {
		array = append(array, element...)
	}
	return array
}

// IsError reports whether it is an error whose text starts with prefix.
func (r Reply) IsError(prefix string) bool {
	return (r[0] == '-' || r[0] == '!') && strings.HasPrefix(r.Text(), prefix)
}

// IsNil covers the nils of both versions of the protocol.
func (r Reply) IsNil() bool { return r[0] == '_' || (r[0] == '$' || r[0] == '*') && r[1] == '-' }

// Text is the content of a string, a number or an error.
func (r Reply) Text() string {
	line, rest, _ := bytes.Cut(r, []byte("\r\n"))
	if len(rest) > 0 {
		return string(rest[:len(rest)-2])
	}
	return string(line[1:])
}

// Elements returns those of an array, or a map's keys and values in turn.
func (r Reply) Elements() (elements []Reply) {
	if r[0] != '*' && r[0] != '%' {
		return nil
	}
	for _, rest, _ := bytes.Cut(r, []byte{'\n'}); len(rest) > 0; {
		size, _ := new(Scanner).Advance(rest)
		elements, rest = append(elements, rest[:size]), rest[size:]
	}
	return elements
}
