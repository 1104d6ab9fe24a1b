// Package monitor counts what the proxy does, for Prometheus and the live page.
//
// Nearly all of it derives from the audit records. Its memory grows with the
// number of rules, and never with the traffic, the rows or the length of a key.
package monitor

import (
	"sync"
	"time"

	"stockgate/internal/commands/auditquery"
	"stockgate/internal/common/audit"
	"stockgate/rules"
)

// Monitor is safe for concurrent use. No method waits for I/O.
type Monitor struct {
	metrics *metrics

	mu       sync.Mutex
	rules    map[string]*ruleStats
	rows     hotRows
	latest   recent
	refusals recent
	late     recent
	// staleRules is set while the latest reload has failed.
	staleRules bool
}

// ruleStats belongs to a rule's name.
type ruleStats struct {
	series ruleSeries
	// rises is set when a purchase raises the column, as with a coupon's uses.
	rises   bool
	oncePer bool
	state   bool
	// oneGroup is set for a total over the whole table, whose records have no key.
	oneGroup bool
	totals   Totals
	history  history
	learnt   Learnt
}

// New returns a Monitor with every count at zero.
func New() *Monitor {
	return &Monitor{metrics: newMetrics(), rules: map[string]*ruleStats{}, rows: hotRows{}}
}

// Declare tells of the rules that are in force. Their series start at zero, so
// that an alert sees the first event as an increase. Counts outlast a reload.
func (m *Monitor) Declare(inForce []rules.Rule) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, rule := range inForce {
		stats := m.stats(rule.Name())
		stats.rises, stats.oncePer, stats.state = rule.Direction() > 0, rule.OncePer, rule.State
		stats.oneGroup = rule.IsTotal() && len(rule.Per) == 0
	}
}

func (m *Monitor) stats(rule string) *ruleStats {
	stats := m.rules[rule]
	if stats == nil {
		stats = &ruleStats{series: m.metrics.declare(rule)}
		m.rules[rule] = stats
	}
	return stats
}

// Record counts an audit record, which must have its Time. The caller must not
// change the record's Key or its Observed afterwards.
func (m *Monitor) Record(r *audit.Record) {
	switch r.Kind {
	case audit.Learnt:
		m.learn(r)
	case audit.Late:
		m.countLate(r)
	default:
		m.count(r)
	}
}

func (m *Monitor) countLate(r *audit.Record) {
	m.metrics.lateRefusals.WithLabelValues(r.Rule).Inc()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stats(r.Rule).totals.Late++
	m.late.add(r)
}

func (m *Monitor) count(r *audit.Record) {
	m.mu.Lock()
	stats := m.stats(r.Rule)
	taken := stats.taken(r)
	tally := tallyOf(r, taken)
	stats.totals.add(r, tally)
	stats.totals.States += one(r.Outcome == audit.Committed && (stats.state || auditquery.IsState(r)))
	stats.history.add(r.Time, tally)
	if len(r.Key) > 0 || stats.oneGroup {
		m.rows.add(r, tally)
	}
	if r.Kind == audit.Refusal {
		m.refusals.add(r)
	} else {
		m.latest.add(r)
	}
	m.mu.Unlock()
	m.metrics.count(&stats.series, r, taken)
}

// learn takes in the record of a pool, which is about the app, and is no event on a row.
func (m *Monitor) learn(r *audit.Record) {
	m.metrics.poolsFound.WithLabelValues(r.Rule).Inc()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stats(r.Rule).learnt.add(r)
}

// taken is the units that a record took for good, or gave back if it is negative.
// A blind write or a restore sets the stock, and is neither a sale nor a return.
func (s *ruleStats) taken(r *audit.Record) float64 {
	meant := auditquery.Meant(r)
	switch {
	case r.Outcome != audit.Committed || r.Reason == string(rules.Blind) || r.Reason == audit.Restore:
		return 0
	case s.oncePer:
		return 1
	case meant.Sign() == 0:
		return 0
	}
	change := meant.Float()
	if s.rises {
		return change
	}
	return -change
}

// UnlockedRead counts a read that went on without its lock, for one of these
// reasons: browsing, wait, cycle, queue_full, store_down.
func (m *Monitor) UnlockedRead(rule, reason string) {
	m.metrics.unlocked.WithLabelValues(rule, reason).Inc()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stats(rule).totals.Unlocked++
}

// StoreError counts a failed call to the lock store.
func (m *Monitor) StoreError() { m.metrics.storeErrors.Inc() }

// Reloaded counts a reload that worked or failed.
func (m *Monitor) Reloaded(ok bool) {
	result, gauge := reloadFailed, 0.0
	if ok {
		result, gauge = reloadOK, 1
	}
	m.metrics.reloads.WithLabelValues(result).Inc()
	m.metrics.lastReload.Set(gauge)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.staleRules = !ok
}

// Snapshot is a copy of what the live page shows.
type Snapshot struct {
	// Rules is by the rule's name.
	Rules map[string]RuleSnapshot
	// Rows has the hottest rows, hottest first.
	Rows []Row
	// Latest has the latest sections and writes, Refusals the latest refusals, and Late the records of those that came too late, newest first.
	Latest, Refusals, Late []audit.Record
	// StaleRules is set while the latest reload has failed.
	StaleRules bool
}

// RuleSnapshot is a rule's counts since the start, and for each of the last
// whole seconds, oldest first.
type RuleSnapshot struct {
	Totals
	History [HistorySeconds]Tally
	Learnt  Learnt
}

// Snapshot joins the counts with the turns that are being taken now.
func (m *Monitor) Snapshot(now time.Time, turns []Turn) Snapshot {
	m.mu.Lock()
	snapshot := Snapshot{Rules: make(map[string]RuleSnapshot, len(m.rules)),
		Latest: m.latest.list(), Refusals: m.refusals.list(), Late: m.late.list(), StaleRules: m.staleRules}
	for name, stats := range m.rules {
		snapshot.Rules[name] = RuleSnapshot{stats.totals, stats.history.before(now), stats.learnt}
	}
	rows := m.rows.list(now)
	m.mu.Unlock()
	snapshot.Rows = hottest(rows, turns)
	return snapshot
}
