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
	ctx, cancel := context.WithTimeout(s.drain.Accepting, s.cfg.Limits.Handshake)
	defer cancel()
	mode, err := s.anonymous.ConfigGet(ctx, "protected-mode").Result()
	if redis.HasErrorPrefix(err, "NOAUTH") || err == nil && mode["protected-mode"] == "no" {
		return nil
	} else if _, answered := errors.AsType[redis.Error](err); err != nil && !answered {
		return fmt.Errorf("redis cannot be reached: %w", err)
	}
	return errors.New("redis has no password for its default account, and may be in protected mode, so it takes no clients from other hosts")
}

// denied returns the reply to a command that the client may not send as who it is, or nil.
// So a guest starts no transaction, learns no rule, and uses up no read of the default account's pool.
func (c *conn) denied(cmd command) (resp.Reply, error) {
	account, logsIn := cmd.account()
	switch {
	case logsIn && !c.server.lists(account):
		return resp.Error("WRONGPASS stockgate: the account is not listed under redis.accounts"), nil
	case logsIn && cmd.name == "HELLO" && cmd.count("AUTH") > 1 && len(c.server.cfg.Redis.Accounts) > 0:
		return ownError("stockgate: HELLO may name one account"), nil
	case logsIn || cmd.name == "QUIT":
		return nil, nil
	case (cmd.name == "HELLO" || cmd.name == "RESET") && c.server.lists(c.id.Account): // Redis answers these without a login
		return nil, nil
	}
	return c.demandsLogin()
}

// demandsLogin returns the error for a client that has yet to log in. If a guest needs no login, it ceases to be one.
func (c *conn) demandsLogin() (resp.Reply, error) {
	if !c.link.Guest {
		return nil, nil
	}
	if !c.server.lists(c.id.Account) {
		return resp.Error("NOAUTH stockgate: log in with an account that is listed under redis.accounts"), nil
	}
	replies, err := c.link.Ask(resp.Encode("PING"))
	if err != nil {
		return nil, err
	}
	if replies[0].IsError("NOAUTH") {
		return replies[0], nil
	}
	c.link.Guest = false
	return nil, nil
}

// lists reports whether redis.accounts lets an account in.
func (s *Server) lists(account string) bool {
	listed := s.cfg.Redis.Accounts
	return len(listed) == 0 || slices.Contains(listed, account)
}

func (cmd command) count(word string) (n int) {
	for at := range cmd.Args {
		if cmd.is(at, word) {
			n++
		}
	}
	return n
}
