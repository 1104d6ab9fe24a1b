package link

import (
	"bytes"
	"fmt"
	"runtime/debug"
	"slices"

	"stockgate/redisproxy/internal/resp"
)

const readSize = 16 << 10

// replies is the state of the goroutine that reads the server.
type replies struct {
	scanner  resp.Scanner
	progress progress
	taps     []tap
	hold     func(push []byte) bool
	// taken gathers the current reply if it is tapped or a push. Out has what goes to the client.
	taken, out     []byte
	tapped, isPush bool
}

// relay runs until either connection ends, and then closes both.
func (l *Link) relay() {
	defer close(l.ended)
	defer l.server.Close()
	defer l.client.Close()
	r := replies{hold: l.hold}
	input, midway := make([]byte, 0, readSize), false
	defer func() {
		if cause := recover(); cause != nil {
			l.panicked = fmt.Sprintf("%v\n%s", cause, debug.Stack())
		}
		if midway {
			l.writing.Unlock()
		}
	}()
	for {
		input = slices.Grow(input, readSize/4)
		n, err := l.server.Read(input[len(input):cap(input)])
		if input = input[:len(input)+n]; n == 0 && err != nil {
			return
		}
		l.mu.Lock()
		r.taps, l.taps = append(r.taps, l.taps...), l.taps[:0]
		l.mu.Unlock()
		if l.raw.Load() {
			r.out, input = append(r.out, input...), input[:0]
		} else {
			input = input[:copy(input, r.sort(input))]
		}
		// The caller may go on once the lock is held: whatever it answers then comes after these bytes.
		if len(r.out) > 0 && !midway {
			l.writing.Lock()
			midway = true
		}
		l.publish(r.progress)
		if len(r.out) > 0 {
			if _, err := l.client.Write(r.out); err != nil {
				return
			}
		}
		if r.out = emptied(r.out); midway && (r.scanner.Between() || r.tapped) {
			l.writing.Unlock()
			midway = false
		}
	}
}

func (l *Link) publish(p progress) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.progress = p; l.waiting {
		select {
		case l.advanced <- struct{}{}:
		default:
		}
	}
}

// hold reports whether it has kept a push for the next flush.
func (l *Link) hold(push []byte) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.holding {
		l.held = append(l.held, push...)
	}
	return l.holding
}

// sort moves input to the taps and to out. It returns the part of a line that is left.
func (r *replies) sort(input []byte) []byte {
	for len(input) > 0 {
		if r.scanner.Between() {
			r.isPush = input[0] == '>'
			r.tapped = r.isPush || len(r.taps) > 0 && r.taps[0].wants(input[0], r.progress.replies+1)
		}
		used, done := r.scanner.Advance(input)
		if r.tapped {
			r.taken = append(r.taken, input[:used]...)
		} else {
			r.out = append(r.out, input[:used]...)
		}
		if input = input[used:]; !done {
			break
		}
		r.finish()
	}
	return input
}

func (t tap) wants(kind byte, reply uint64) bool {
	if t.marker != "" {
		return kind == '-'
	}
	return reply >= t.request
}

func (r *replies) finish() {
	if !r.isPush {
		r.progress.replies++
	}
	if !r.tapped {
		return
	}
	relay := true
	if r.isPush {
		relay = !r.hold(r.taken)
	} else if t := r.taps[0]; bytes.Contains(r.taken, []byte(t.marker)) {
		r.taps, r.progress = r.taps[1:], progress{t.request, r.progress.taps + 1}
		relay = t.take(r.taken)
	}
	if relay {
		r.out = append(r.out, r.taken...)
	}
	r.taken, r.tapped = nil, false
}
