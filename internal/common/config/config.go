// Package config reads the YAML file that an operator writes.
package config

import (
	"crypto/tls"
	"net/netip"
	"slices"
	"time"

	"stockgate/rules"
)

// Config is a checked configuration with its defaults filled in.
type Config struct {
	Listen Address
	// TLS is what clients are offered; nil offers none.
	TLS *tls.Config
	// RequireTLS turns away TCP clients that do not ask for TLS.
	RequireTLS bool
	// Accounts may log in through the proxy; empty admits all.
	Accounts []string
	// Allow lists the networks that may connect; empty admits all.
	Allow   []netip.Prefix
	Backend Backend
	Redis   Redis
	// ServesMySQL and ServesRedis say which listeners there are.
	ServesMySQL, ServesRedis bool
	Locks                    Locks
	Limits                   Limits
	Audit                    Audit
	// Admin is the admin listener's host:port; empty for none.
	Admin string
	// Rules are those on tables, and Keys those on Redis keys.
	Rules, Keys []rules.Rule
	// Source locates mistakes that only show later, against the database.
	Source Source
}

// AllRules returns the rules of both kinds.
func (c *Config) AllRules() []rules.Rule { return slices.Concat(c.Rules, c.Keys) }

// Allows reports whether a client at peer may connect. A client on a Unix
// socket has no address, and the socket file's permissions decide.
func (c *Config) Allows(peer netip.Addr) bool {
	return len(c.Allow) == 0 || !peer.IsValid() || slices.ContainsFunc(c.Allow, func(network netip.Prefix) bool { return network.Contains(peer) })
}

// Redis is the listener for an app that keeps its stock in Redis, and the server behind it.
type Redis struct {
	Backend
	Listen Address
	// Accounts may log in through the proxy; empty admits all.
	Accounts []string
}

// Address is what net.Dial and net.Listen take.
type Address struct {
	Network string // tcp or unix
	Address string
}

// Backend is the database server and the proxy's own account on it.
type Backend struct {
	Address  Address
	User     string
	Password string
	// TLS secures every connection to the server; nil leaves them plain.
	TLS *tls.Config
}

// Locks configures the lock store.
type Locks struct {
	Store             string // mysql, redis, zookeeper or local
	Table             rules.TableName
	URL               string
	Hold, Wait, Lease time.Duration
	// Server takes the place of URL when the store is the Redis that holds the stock.
	Server *Backend
}

// Limits bounds what clients may ask of the proxy.
type Limits struct {
	Connections int
	// OwnConnections bounds the connections that log in as backend.user, the lock store's included.
	OwnConnections int
	Handshake      time.Duration
	// StatementSize, in bytes, and Nesting bound a statement that must be parsed.
	StatementSize int
	Nesting       int
	// Drain is how long open transactions may go on after SIGTERM.
	Drain time.Duration
}

// Audit configures the audit log.
type Audit struct {
	Path string
	// MaxSize is the size in bytes at which the file is rotated.
	MaxSize int64
	// Keep is how many rotated files stay; 0 keeps all.
	Keep int
}
