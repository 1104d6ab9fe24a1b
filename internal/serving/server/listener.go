package server

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"syscall"
	"time"

	"go.uber.org/zap"

	"stockgate/internal/common/config"
)

const acceptPause = 50 * time.Millisecond

// frontEnd speaks one protocol on the connections that it is given.
type frontEnd interface {
	// Serve relays a client until it leaves or the drain ends it, and TurnAway answers one that is over the limit.
	Serve(net.Conn)
	TurnAway(net.Conn)
	// Follow watches the server behind it until the drain begins, and Up reports whether that answers.
	Follow()
	Up() bool
}

// port is a front end with its listener, and what the log says of it.
type port struct {
	frontEnd
	net.Listener
	announcement string
	rules        int
}

func listen(address config.Address) (net.Listener, error) {
	if address.Network != "unix" {
		return net.Listen(address.Network, address.Address)
	}
	// A proxy that was killed leaves its socket behind.
	if info, err := os.Lstat(address.Address); err == nil && info.Mode().Type() == fs.ModeSocket {
		if live, err := net.Dial("unix", address.Address); err == nil {
			_ = live.Close()
		} else if errors.Is(err, syscall.ECONNREFUSED) {
			_ = os.Remove(address.Address) // Listen reports what is still in its way
		}
	}
	listener, err := net.Listen("unix", address.Address)
	if err != nil {
		return nil, err
	}
	// Open to every local user, like the server's own socket and like loopback.
	if err := os.Chmod(address.Address, 0o666); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

func (s *Server) accept(p port) {
	for {
		client, err := p.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil: // out of descriptors, most likely
			s.log.Warn("accepting a connection failed", zap.Error(err))
			time.Sleep(acceptPause)
		default:
			s.clients.Go(func() { s.admit(client, p) })
		}
	}
}

func (s *Server) admit(client net.Conn, front frontEnd) {
	defer func() {
		if cause := recover(); cause != nil {
			_ = client.Close()
			s.log.Error("a connection ended in a panic", zap.String("panic", fmt.Sprint(cause)), zap.Stack("stack"))
		}
	}()
	defer s.open.Add(-1)
	if int(s.open.Add(1)) > s.cfg.Limits.Connections {
		front.TurnAway(client)
	} else {
		front.Serve(client)
	}
}
