// Package relay stands between two of a test's own processes on loopback, and
// delays, hangs, goes down, turns to another server, or breaks their connection at a chosen statement.
package relay

import (
	"bytes"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// Moment is the point in a statement's round trip at which its connection is cut.
type Moment string

// The moments, in order.
const (
	Before     Moment = "before it arrives"
	During     Moment = "while it runs"
	Unanswered Moment = "after it, before the reply"
	Answered   Moment = "after the reply"
)

// Moments lists them all.
var Moments = []Moment{Before, During, Unanswered, Answered}

// Trap acts once, on the first text query that contains all of Words.
type Trap struct {
	Words []string
	// Do, if set, runs while the query is held back.
	Do func()
	// Cut, if set, is when both ends of the query's connection are closed.
	Cut Moment

	sprung chan struct{}
}

// matches takes one read for one packet, which holds for short statements on loopback.
func (t *Trap) matches(packet []byte) bool {
	const header, comQuery = 4, 3
	if len(packet) <= header || packet[header] != comQuery {
		return false
	}
	for _, word := range t.Words {
		if !bytes.Contains(packet, []byte(word)) {
			return false
		}
	}
	return true
}

// Relay forwards TCP connections to one target.
type Relay struct {
	Addr string

	listener net.Listener
	target   atomic.Pointer[string]
	trap     atomic.Pointer[Trap]
	flowing  sync.RWMutex
	delay    atomic.Int64
	counted  atomic.Pointer[string]
	trips    atomic.Int64

	mu      sync.Mutex
	down    bool
	clients map[net.Conn]struct{}
}

// Start listens on a free loopback port.
func Start(target string) (*Relay, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	r := &Relay{Addr: listener.Addr().String(), listener: listener, clients: map[net.Conn]struct{}{}}
	r.PointAt(target)
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go r.serve(client, *r.target.Load())
		}
	}()
	return r, nil
}

// For starts a relay that is closed when the test ends.
func For(t testing.TB, target string) *Relay {
	t.Helper()
	r, err := Start(target)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = r.Close() })
	return r
}

// Close stops listening. Open connections last until either end closes them.
func (r *Relay) Close() error { return r.listener.Close() }

// PointAt sends new connections to another target. Open ones stay where they are.
func (r *Relay) PointAt(target string) { r.target.Store(&target) }

// SetDelay makes each round trip on a new connection take that much longer.
func (r *Relay) SetDelay(delay time.Duration) { r.delay.Store(int64(delay)) }

// CountOnly has the round trips counted on each connection that logs in to an account.
func (r *Relay) CountOnly(account string) { r.counted.Store(&account) }

// Trips returns that count. Commands that are sent together are one.
func (r *Relay) Trips() int { return int(r.trips.Load()) }

// Set replaces the relay's trap. The channel is closed once the trap has acted.
func (r *Relay) Set(trap Trap) <-chan struct{} {
	trap.sprung = make(chan struct{})
	r.trap.Store(&trap)
	return trap.sprung
}

// Hang holds back all bytes until resume delivers them late. resume may be called more than once.
func (r *Relay) Hang() (resume func()) {
	r.flowing.Lock()
	return sync.OnceFunc(r.flowing.Unlock)
}

// SetDown(true) cuts the open connections, and turns new ones away until SetDown(false).
func (r *Relay) SetDown(down bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.down = down; down {
		for client := range r.clients {
			_ = client.Close()
		}
	}
}

func (r *Relay) admit(client net.Conn) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.clients[client] = struct{}{}
	return !r.down
}

func (r *Relay) dismiss(client net.Conn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.clients, client)
	_ = client.Close()
}

// link is one relayed connection.
type link struct {
	relay          *Relay
	client, server net.Conn
	// atReply is a trap that waits for the server's answer.
	atReply atomic.Pointer[Trap]
	// asked is set from a request until the start of its reply, if the link's trips count.
	asked  atomic.Bool
	counts bool
}

func (r *Relay) serve(client net.Conn, target string) {
	defer r.dismiss(client)
	if !r.admit(client) {
		return
	}
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	l := &link{relay: r, client: client, server: server}
	go l.pump(server, l.reply)
	if delay := time.Duration(r.delay.Load()); delay > 0 {
		l.pumpLate(delay)
	} else {
		l.pump(client, l.request)
	}
}

// pumpLate goes on reading while requests are held back, as a network would.
func (l *link) pumpLate(delay time.Duration) {
	type request struct {
		data []byte
		due  time.Time
	}
	late := make(chan request, 64)
	go func() {
		defer close(late)
		read(l.client, func(data []byte) { late <- request{bytes.Clone(data), time.Now().Add(delay)} })
	}()
	for next := range late {
		time.Sleep(time.Until(next.due))
		l.request(next.data)
	}
	l.cut()
}

func (l *link) pump(from net.Conn, pass func([]byte)) {
	read(from, pass)
	l.cut()
}

func read(from net.Conn, pass func([]byte)) {
	buffer := make([]byte, 16<<10)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		pass(buffer[:n])
	}
}

func (l *link) request(packet []byte) {
	if account := l.relay.counted.Load(); account != nil {
		l.counts = l.counts || bytes.Contains(packet, []byte(*account+"\x00"))
		l.asked.Store(l.counts)
	}
	trap := l.relay.trap.Load()
	if trap == nil || !trap.matches(packet) || !l.relay.trap.CompareAndSwap(trap, nil) {
		l.send(l.server, packet)
		return
	}
	if trap.Do != nil {
		trap.Do()
	}
	switch trap.Cut {
	case Before:
		l.cut()
	case During:
		_ = l.client.Close() // first, so that not even the fastest reply gets through
		l.send(l.server, packet)
		l.cut()
	case Unanswered, Answered:
		l.atReply.Store(trap)
		l.send(l.server, packet)
		return
	default:
		l.send(l.server, packet)
	}
	close(trap.sprung)
}

func (l *link) reply(packet []byte) {
	if l.asked.Swap(false) {
		l.relay.trips.Add(1)
	}
	trap := l.atReply.Swap(nil)
	if trap == nil || trap.Cut == Answered {
		l.send(l.client, packet)
	}
	if trap != nil {
		l.cut()
		close(trap.sprung)
	}
}

func (l *link) send(to net.Conn, data []byte) {
	l.relay.flowing.RLock()
	defer l.relay.flowing.RUnlock()
	if _, err := to.Write(data); err != nil {
		l.cut()
	}
}

func (l *link) cut() {
	_ = l.client.Close()
	_ = l.server.Close()
}
