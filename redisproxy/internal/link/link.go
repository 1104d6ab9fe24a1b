// Package link joins a Redis client to its server connection.
//
// The caller's goroutine takes requests with Next and sends them on. A second goroutine relays whatever the server
// sends, so pipelines, blocking commands and pushes need no care. It counts replies, which lets the caller tap some.
package link

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"stockgate/internal/serving/wire"
	"stockgate/redisproxy/internal/resp"
)

const (
	// A client that sends a long pipeline may read no reply until it is done.
	// So when the caller has been blocked for this long, the rest of its requests are read into memory.
	readAheadAfter = 20 * time.Millisecond
	lastReplies    = time.Second
	keptBuffer     = 1 << 20
)

// ErrServerLeft reports the end of the server's connection, and ErrMoreRequests a client that does not wait for its reply.
var (
	ErrServerLeft   = errors.New("redis closed the connection")
	ErrMoreRequests = errors.New("the client has sent more")
)

// Link is a client's connection and its own to the server.
type Link struct {
	// Muted drops the replies to the requests that are sent or answered while it is set.
	Muted bool
	// Guest is set while the client is not known to have logged in. Its requests must be small, and nothing piles up for it:
	// if it reads no replies, no more of its requests are read.
	Guest bool

	client, server *wire.Paced
	requests       resp.Requests
	// unsent is for the server, and answers for the client.
	unsent, answers []byte
	// sent counts the requests, and tapped those with a tap. Asked is what sent was after the latest Ask.
	sent, tapped, asked uint64
	// marker is set once replies no longer match requests one to one.
	marker string

	// mu guards what the two goroutines tell each other.
	mu       sync.Mutex
	taps     []tap
	progress progress
	waiting  bool
	advanced chan struct{}
	// holding is set from a reply to Ask until the next flush. Pushes wait in held meanwhile,
	// or a cache would be told to drop a value before it is given that value.
	holding bool
	held    []byte
	// writing is held while a reply to the client is under way.
	writing sync.Mutex
	raw     atomic.Bool
	ended   chan struct{}
	// panicked is what ended the relay, with its stack. It is set before ended is closed.
	panicked string
}

// progress counts the replies that were relayed or taken, and the taps that have run.
type progress struct{ replies, taps uint64 }

type tap struct {
	// request counts from 1. A tap with a marker takes the error that quotes it, whatever the count.
	request uint64
	marker  string
	take    func(resp.Reply) (relay bool)
}

// New starts to relay replies. The caller must Close the link.
func New(client, server net.Conn) *Link {
	l := &Link{client: wire.NewPaced(client), server: wire.NewPaced(server), advanced: make(chan struct{}, 1), ended: make(chan struct{})}
	go l.relay()
	return l
}

// Next returns the next buffered request, or one with no Args.
func (l *Link) Next() (resp.Request, error) { return l.requests.Next(l.Guest) }

// Buffered counts the client's bytes that Next has not returned.
func (l *Link) Buffered() int { return l.requests.Buffered() }

// Fill sends what is pending, and waits for the client. It ends the life of the requests returned so far.
func (l *Link) Fill() error {
	had := l.Buffered()
	if err := l.flush(); err != nil || l.Buffered() > had { // a slow flush reads ahead
		return err
	}
	l.requests.Recycle()
	return l.requests.Fill(l.client)
}

// Send passes a request on. Its reply goes to the client.
func (l *Link) Send(request []byte) {
	if l.Muted {
		l.Drop(request)
		return
	}
	l.unsent = append(l.unsent, request...)
	l.sent++
}

// Drop is Send for a request whose reply nobody gets.
func (l *Link) Drop(request []byte) {
	l.mark()
	l.add(request, tap{take: func(resp.Reply) bool { return false }})
}

// Stream is Send for a command that may get any number of replies. They go to the client even if it is muted, as pushes do.
func (l *Link) Stream(request []byte) {
	l.LoseCount()
	l.unsent = append(l.unsent, request...)
	l.sent++
}

// Tap is Send, with a look at the reply before the client gets it. See runs on the other goroutine, until the next Settle.
func (l *Link) Tap(request []byte, see func(resp.Reply)) {
	relay := !l.Muted
	l.add(request, tap{take: func(reply resp.Reply) bool { see(reply); return relay }})
}

func (l *Link) add(request []byte, t tap) {
	l.unsent, l.sent, l.tapped = append(l.unsent, request...), l.sent+1, l.tapped+1
	t.request = l.sent
	l.mu.Lock()
	defer l.mu.Unlock()
	l.taps = append(l.taps, t)
}

// Ask sends requests of the proxy's own, and returns their replies once all earlier ones are out.
func (l *Link) Ask(requests ...[]byte) ([]resp.Reply, error) {
	l.mark()
	return l.AskMore(requests...)
}

// AskMore is Ask right after an Ask. It sends no marker, which would doom a transaction that the first has opened.
func (l *Link) AskMore(requests ...[]byte) ([]resp.Reply, error) {
	replies := make([]resp.Reply, len(requests))
	for i, request := range requests {
		l.add(request, tap{take: func(reply resp.Reply) bool {
			l.mu.Lock()
			defer l.mu.Unlock()
			replies[i], l.holding = reply, true
			return false
		}})
	}
	if err := l.await(); err != nil {
		return nil, err
	}
	l.asked = l.sent
	return replies, nil
}

// Answer gives the client a reply of the proxy's own, in its place among the others.
func (l *Link) Answer(reply resp.Reply) (err error) {
	if l.asked != l.sent { // a marker would let the held pushes out first
		err = l.Settle()
	}
	if !l.Muted {
		l.answers = append(l.answers, reply...)
	}
	if l.Guest && err == nil {
		return l.flush()
	}
	return err
}

// Settle waits for the replies to all that was sent.
func (l *Link) Settle() error {
	if l.Settled() {
		return nil
	}
	l.mark()
	return l.await()
}

// Settled reports whether Settle has surely nothing to wait for.
func (l *Link) Settled() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.marker == "" && l.caughtUp()
}

// Alone reports whether the latest request is the only one under way.
func (l *Link) Alone() bool { return l.Buffered() == 0 && l.Settled() }

func (l *Link) caughtUp() bool { return l.progress.replies >= l.sent && l.progress.taps == l.tapped }

// LoseCount says that replies no longer match requests. Tap must not be used after it.
func (l *Link) LoseCount() {
	if l.marker == "" {
		l.marker = "stockgate-" + rand.Text()
	}
}

// Counts reports whether each request still gets one reply.
func (l *Link) Counts() bool { return l.marker == "" }

// LoseFraming is for a command whose answer is not RESP. Only Send works after it.
func (l *Link) LoseFraming() error {
	err := l.Settle()
	l.LoseCount()
	l.raw.Store(true)
	return err
}

// mark finds the count again with an unknown command, which Redis quotes in any state and for any account.
func (l *Link) mark() {
	if l.marker != "" {
		l.add(resp.Encode(l.marker), tap{marker: l.marker, take: func(resp.Reply) bool { return false }})
	}
}

func (l *Link) await() error {
	if l.raw.Load() {
		return errors.New("the connection carries a replication stream")
	} else if err := l.flush(); err != nil {
		return err
	}
	defer l.readAhead(readAheadAfter, nil)()
	for {
		l.mu.Lock()
		done := l.caughtUp()
		l.waiting = !done
		if l.mu.Unlock(); done {
			return nil
		}
		select {
		case <-l.advanced:
		case <-l.ended:
			return ErrServerLeft
		}
	}
}

// flush sends the answers first, since they belong before the replies to what is unsent.
func (l *Link) flush() (err error) {
	l.mu.Lock()
	due := len(l.answers)+len(l.held) > 0
	l.holding = l.holding && due
	l.mu.Unlock()
	if due {
		stop := l.readAhead(readAheadAfter, nil)
		l.writing.Lock()
		l.mu.Lock()
		l.answers, l.held, l.holding = append(l.answers, l.held...), nil, false
		l.mu.Unlock()
		_, err = l.client.Write(l.answers)
		l.writing.Unlock()
		stop()
		l.answers = emptied(l.answers)
	}
	if len(l.unsent) > 0 && err == nil {
		_, err = l.server.Write(l.unsent)
		l.unsent = emptied(l.unsent)
	}
	return err
}

func emptied(buffer []byte) []byte {
	if cap(buffer) > keptBuffer {
		return nil
	}
	return buffer[:0]
}

// readAhead buffers the client's requests from a delay on, until stop. It tells arrived, if not nil, of each read.
func (l *Link) readAhead(delay time.Duration, arrived func()) (stop func()) {
	if l.Guest {
		return func() {}
	}
	done := make(chan struct{})
	var stopped atomic.Bool
	timer := time.AfterFunc(delay, func() {
		defer close(done)
		for !stopped.Load() {
			err := l.requests.Fill(l.client)
			if errors.Is(err, os.ErrDeadlineExceeded) { // the caller's deadlines are for its own reads
				_ = l.client.SetReadDeadline(time.Time{})
				continue
			} else if arrived != nil {
				arrived()
			}
			if err != nil { // a command that blocks must not outlast its client
				_ = l.server.SetReadDeadline(time.Now().Add(lastReplies))
				return
			}
		}
	})
	return func() {
		if !timer.Stop() {
			stopped.Store(true)
			_ = l.client.SetReadDeadline(time.Unix(1, 0)) // it fails only on a closed connection
			<-done
			_ = l.client.SetReadDeadline(time.Time{})
		}
	}
}

// Idle runs a call that blocks in the proxy, for as long as the client has nothing else to say.
// Where threads share a connection, the write that a read waits for may be right behind it.
func (l *Link) Idle(call func(context.Context)) error {
	if err := l.flush(); err != nil { // or earlier requests would wait for their answers too
		return err
	} else if l.Buffered() > 0 {
		return ErrMoreRequests
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	stop := l.readAhead(0, func() { cancel(ErrMoreRequests) })
	call(ctx)
	stop()
	return context.Cause(ctx)
}

// Close lets the server answer what it has, briefly, and ends both connections. No tap runs after it.
// If the relay or a tap has panicked, so does Close, on the goroutine whose owner can recover.
func (l *Link) Close() {
	deadline := time.Now().Add(lastReplies)
	_, _ = l.client.SetDeadline(deadline), l.server.SetDeadline(deadline) // either may be closed
	if half, ok := l.server.Conn.(interface{ CloseWrite() error }); l.flush() != nil || !ok || half.CloseWrite() != nil {
		_ = l.server.Close()
	}
	if <-l.ended; l.panicked != "" {
		panic(l.panicked)
	}
}
