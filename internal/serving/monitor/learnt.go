package monitor

import (
	"net"
	"slices"
	"time"

	"stockgate/internal/common/audit"
)

// shownPools is how many pooled clients are kept for each rule.
const shownPools = 4

// Learnt is what the proxy has found out about the app behind a rule.
type Learnt struct {
	// Pools has the latest clients that were found to have a pool, newest first.
	Pools []Pool
}

// Pool is an account that, from one host, reads on one connection and writes on another.
type Pool struct {
	Account, Host string
	Found         time.Time
}

// add replaces Pools and never changes it in place, so a copy of l may be read without a lock.
func (l *Learnt) add(r *audit.Record) {
	found := Pool{Account: r.Account, Host: r.Client, Found: r.Time}
	if host, _, err := net.SplitHostPort(r.Client); err == nil {
		found.Host = host
	}
	others := slices.DeleteFunc(slices.Clone(l.Pools), func(p Pool) bool { return p.Account == found.Account && p.Host == found.Host })
	l.Pools = append([]Pool{found}, others[:min(len(others), shownPools-1)]...)
}
