package monitor

import (
	"net"
	"slices"
	"time"

	"stockgate/internal/audit"
	"stockgate/rules"
)

// shownPools is how many pooled clients are kept for each rule.
const shownPools = 4

// Learnt is what the proxy has found out about the app behind a rule.
type Learnt struct {
	// Orders is the table that orders were seen to go to, or empty.
	Orders string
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
	switch r.Reason {
	case audit.LearntOrders:
		l.Orders = r.Orders
	case audit.LearntPool:
		found := Pool{Account: r.Account, Host: r.Client, Found: r.Time}
		if host, _, err := net.SplitHostPort(r.Client); err == nil {
			found.Host = host
		}
		others := slices.DeleteFunc(slices.Clone(l.Pools), func(p Pool) bool { return p.Account == found.Account && p.Host == found.Host })
		l.Pools = append([]Pool{found}, others[:min(len(others), shownPools-1)]...)
	}
}

// OrdersSource says how the proxy knows a rule's orders table.
type OrdersSource string

// The values of OrdersSource.
const (
	OrdersDeclared OrdersSource = "declared"
	OrdersLearnt   OrdersSource = "learnt"
)

// OrdersTable is the table whose INSERTs are claims under a rule.
type OrdersTable struct {
	Name   string
	Source OrdersSource
}

// OrdersOf returns nil if the rule has no orders table in force. A reload
// can declare a table or turn claims off, and what was learnt then does not count.
func (l Learnt) OrdersOf(rule rules.Rule) *OrdersTable {
	switch {
	case !isAuto(rule) || rule.Column == "" || rule.Orders.None:
		return nil
	case rule.Orders.Table.Name != "":
		return &OrdersTable{rule.Orders.Table.String(), OrdersDeclared}
	case l.Orders != "":
		return &OrdersTable{l.Orders, OrdersLearnt}
	}
	return nil
}

func isAuto(rule rules.Rule) bool { return rule.Policy().Turns == rules.ScarceRows }

// ordersTables lists each rule name's tables once, though several rules may share the name.
func (m *Monitor) ordersTables(inForce []rules.Rule) map[string][]OrdersTable {
	m.mu.Lock()
	defer m.mu.Unlock()
	tables := map[string][]OrdersTable{}
	for _, rule := range inForce {
		name := rule.Name()
		if table := m.stats(name).learnt.OrdersOf(rule); table != nil && !slices.Contains(tables[name], *table) {
			tables[name] = append(tables[name], *table)
		}
	}
	return tables
}
