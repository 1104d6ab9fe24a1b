package redisproxy

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"stockgate/redisproxy/internal/resp"
)

// Redis sees every client as coming from the proxy's host. This file makes up for that.

// admit checks where a client comes from, and returns its connection, with TLS if it starts that.
func (s *Server) admit(client net.Conn, peer netip.Addr) (net.Conn, error) {
	cfg := s.cfg
	if !cfg.Allows(peer) {
		return client, fmt.Errorf("%s is not in a network under allow", peer)
	}
	if cfg.TLS != nil {
		const handshakeRecord = 0x16
		peeked := peekedConn{client, bufio.NewReaderSize(client, 16)}
		if cfg.RequireTLS { // without it, a plain client may sit in a pool for hours before its first command
			_ = client.SetDeadline(time.Now().Add(cfg.Limits.Handshake))
		}
		first, err := peeked.reader.Peek(1)
		if err != nil {
			return client, err
		}
		if client = peeked; first[0] == handshakeRecord {
			secured := tls.Server(peeked, cfg.TLS)
			_ = client.SetDeadline(time.Now().Add(cfg.Limits.Handshake)) // a closed connection fails the handshake too
			if err := secured.Handshake(); err != nil {
				return client, err
			}
			client = secured
		} else if cfg.RequireTLS && peer.IsValid() {
			return client, errors.New("tls.require is set, and the client did not start TLS")
		}
		_ = client.SetDeadline(time.Time{})
	}
	if peer.IsValid() && !peer.IsLoopback() {
		return client, s.vetStranger()
	}
	return client, nil
}

type peekedConn struct {
	net.Conn
	reader *bufio.Reader
}

func (c peekedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

// vetStranger applies Redis's protected mode, which keeps other hosts out while the default account has no password.
func (s *Server) vetStranger() error {
	ctx, cancel := context.WithTimeout(s.draining, s.cfg.Limits.Handshake)
	defer cancel()
	mode, err := s.anonymous.ConfigGet(ctx, "protected-mode").Result()
	if redis.HasErrorPrefix(err, "NOAUTH") || err == nil && mode["protected-mode"] == "no" {
		return nil
	} else if _, answered := errors.AsType[redis.Error](err); err != nil && !answered {
		return fmt.Errorf("redis cannot be reached: %w", err)
	}
	return errors.New("redis has no password for its default account, and may be in protected mode, so it takes no clients from other hosts")
}

// denied returns the reply to a command from an account that redis.accounts does not list, or nil.
func (c *conn) denied(cmd command) resp.Reply {
	listed := c.server.cfg.Redis.Accounts
	if len(listed) == 0 {
		return nil
	}
	account, logsIn := cmd.account()
	switch {
	case logsIn && !slices.Contains(listed, account):
		return resp.Error("WRONGPASS stockgate: the account is not listed under redis.accounts")
	case logsIn && cmd.name == "HELLO" && cmd.count("AUTH") > 1:
		return resp.Error("ERR stockgate: HELLO may name one account")
	case !logsIn && cmd.name != "QUIT" && !slices.Contains(listed, c.id.Account):
		return resp.Error("NOAUTH stockgate: log in with an account that is listed under redis.accounts")
	}
	return nil
}

func (cmd command) count(word string) (n int) {
	for at := range cmd.Args {
		if cmd.is(at, word) {
			n++
		}
	}
	return n
}
