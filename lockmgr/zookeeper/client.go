package zookeeper

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"

	"stockgate/internal/common/config"
	"stockgate/lockmgr"
)

// sessionTimeout is what the store asks for. A silent server is left after two thirds of it.
const sessionTimeout = 6 * time.Second

// client adds contexts, a login and readable errors to the library.
type client struct {
	ensemble config.ZooKeeper

	mu      sync.Mutex
	current *connection
	closed  bool
}

// connection moves from server to server, and opens a new session when one expires.
type connection struct {
	*zk.Conn
	loggedIn atomic.Bool
	clock    atomic.Pointer[clockSample]
	// lostAt is when it last had a session, and nil while it has one.
	lostAt atomic.Pointer[time.Time]
	// failure says why the last server could not be used.
	failure atomic.Pointer[error]
}

// do returns when work does or ctx ends. Work may then still run, so its results are valid only after nil.
func (cl *client) do(ctx context.Context, work func(*connection) error) error {
	c, err := cl.connection()
	if err != nil {
		return fmt.Errorf("zookeeper: %w", err)
	}
	done := make(chan error, 1)
	go func() {
		err := c.logIn(cl.ensemble)
		if err == nil {
			err = work(c)
		}
		done <- err
	}()
	select {
	case err = <-done:
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	switch failure := c.failure.Load(); {
	case err == nil:
		return nil
	case errors.Is(err, zk.ErrNoAuth):
		return fmt.Errorf("zookeeper: %w; the node's ACL does not allow it, so check the user and password in locks.url", err)
	case failure != nil:
		return fmt.Errorf("zookeeper: %w: %w", err, *failure)
	}
	return fmt.Errorf("zookeeper: %w", err)
}

// connection replaces one whose session must have expired. The library would offer the last
// transaction ID that it saw for ever, and a server that has lost its data refuses that.
func (cl *client) connection() (*connection, error) {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	if cl.closed {
		return nil, zk.ErrClosing
	}
	if old := cl.current; old != nil {
		if lostAt := old.lostAt.Load(); lostAt == nil || time.Since(*lostAt) < sessionTimeout {
			return old, nil
		}
		go old.Close() // which waits a second for an answer
	}
	c := &connection{}
	c.lostAt.Store(new(time.Now()))
	var err error
	c.Conn, _, err = zk.Connect(cl.ensemble.Servers, sessionTimeout, zk.WithHostProvider(&hosts{}),
		zk.WithDialer(c.dial), zk.WithEventCallback(c.noteEvent), zk.WithLogger(noLog{}))
	if err != nil {
		return nil, err
	}
	cl.current = c
	return c, nil
}

func (cl *client) close() {
	cl.mu.Lock()
	c := cl.current
	cl.closed = true
	cl.mu.Unlock()
	if c != nil {
		c.Close()
	}
}

// logIn is needed once: the library repeats it on each new server.
func (c *connection) logIn(ensemble config.ZooKeeper) error {
	if ensemble.User == "" || c.loggedIn.Load() {
		return nil
	}
	if err := c.AddAuth("digest", []byte(ensemble.User+":"+ensemble.Password)); err != nil {
		return err
	}
	c.loggedIn.Store(true)
	return nil
}

func (c *connection) noteEvent(event zk.Event) {
	switch {
	case event.Type != zk.EventSession:
	case event.State == zk.StateHasSession:
		c.lostAt.Store(nil)
		c.failure.Store(nil)
	default:
		c.lostAt.CompareAndSwap(nil, new(time.Now()))
		c.clock.Store(nil) // there may be a new leader, with its own clock
	}
}

func (c *connection) dial(network, address string, timeout time.Duration) (net.Conn, error) {
	socket, err := net.DialTimeout(network, address, timeout)
	if err != nil {
		c.failure.Store(&err)
		return nil, err
	}
	c.failure.Store(new(fmt.Errorf("%s took the connection but gave no session: it is not ZooKeeper's client port, "+
		"or the server hangs, has no quorum or is at maxClientCnxns", address)))
	return handshakeLimit{socket, time.AfterFunc(lockmgr.StoreTimeout, func() { _ = socket.Close() })}, nil
}

// handshakeLimit closes a socket on which the server says nothing. The library would wait 40 s.
type handshakeLimit struct {
	net.Conn
	timer *time.Timer
}

func (h handshakeLimit) Read(buffer []byte) (int, error) {
	defer h.timer.Stop()
	return h.Conn.Read(buffer)
}

// hosts is a zk.HostProvider that leaves names to each dial. The library's own looks
// them up once, and fails if any is unknown then.
type hosts struct {
	servers     []string
	next, tried int
}

func (h *hosts) Init(servers []string) error {
	h.servers = servers
	return nil
}

func (h *hosts) Len() int { return len(h.servers) }

func (h *hosts) Next() (server string, allFailed bool) {
	if allFailed = h.tried == len(h.servers); allFailed {
		h.tried = 0
	}
	h.next, h.tried = (h.next+1)%len(h.servers), h.tried+1
	return h.servers[h.next], allFailed
}

func (h *hosts) Connected() { h.tried = 0 }

// noLog drops the library's line for every failed dial. The manager logs an outage once.
type noLog struct{}

func (noLog) Printf(string, ...any) {}
