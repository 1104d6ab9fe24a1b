package monitor

import (
	"slices"

	"stockgate/rules"
)

// Source is a running proxy. Its methods are called from any goroutine, and do no I/O.
type Source interface {
	Status() Status
	// Turns lists the open sections and the queues. A row has an entry for each holder, and one for its queue.
	Turns() []Turn
}

// Status is the state of a proxy at one moment.
type Status struct {
	Rules                []rules.Rule
	Draining, DatabaseUp bool
	// Store names the lock store. It is empty until a rule has needed one.
	Store   string
	StoreUp bool
	// Peers is set while other proxies are known to use the store.
	Peers                        bool
	Connections, ConnectionLimit int
	// OwnConnections are those that the proxy has open to MySQL for itself.
	OwnConnections, OwnConnectionLimit int
	AuditLost                          uint64
}

// KnowsPeers reports whether Peers means anything. Only a proxy with a rule in auto mode
// looks for others, and it needs the store for that.
func (s Status) KnowsPeers() bool {
	return s.StoreUp && slices.ContainsFunc(s.Rules, func(rule rules.Rule) bool { return rule.ByRoom() })
}
