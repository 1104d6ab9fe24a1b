package locktest

import (
	"net"
	"sync"
	"testing"
)

// Relay stands between a store and its server, on loopback, and can hang.
type Relay struct {
	Addr string
	gate sync.RWMutex
}

// NewRelay relays to target until the test ends.
func NewRelay(t testing.TB, target string) *Relay {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	r := &Relay{Addr: listener.Addr().String()}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", target)
			if err != nil {
				_ = client.Close()
				continue
			}
			go r.copy(client, server)
			go r.copy(server, client)
		}
	}()
	return r
}

// Hang holds back all bytes, as a frozen server does, until resume delivers
// them late. resume may be called more than once.
func (r *Relay) Hang() (resume func()) {
	r.gate.Lock()
	return sync.OnceFunc(r.gate.Unlock)
}

func (r *Relay) copy(to, from net.Conn) {
	defer func() { _ = to.Close() }()
	buffer := make([]byte, 4096)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		r.gate.RLock()
		_, err = to.Write(buffer[:n])
		r.gate.RUnlock()
		if err != nil {
			return
		}
	}
}
