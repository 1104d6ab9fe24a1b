// Package monitor counts what the proxy does, for Prometheus and the live page.
//
// Nearly all of it derives from the audit records. Its memory grows with the
// number of rules, and never with the traffic, the rows or the length of a key.
package monitor

import (
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"stockgate/internal/common/audit"
	"stockgate/internal/common/shard"
	"stockgate/rules"
)

// shownPools is how many pooled clients are kept for each rule.
const shownPools = 4

// pendingEvents is how many are counted together while nobody asks for the counts.
const pendingEvents = 64

// Monitor is safe for concurrent use. No method waits for I/O.
type Monitor struct {
	waits, holds *prometheus.HistogramVec
	wouldRefuse  *prometheus.CounterVec

	storeErrors, reloads, failedReloads atomic.Uint64
	staleRules                          atomic.Bool

	// pending has what is yet to be counted, so that no purchase waits for the mutex.
	pending shard.Inbox[event]

	mu                     sync.Mutex
	rules                  map[string]*ruleStats
	rows                   hotRows
	latest, refusals, late recent
}

// event is a record or, without one, a read that went on without its turn.
type event struct {
	record       *audit.Record
	rule, reason string
}

// ruleStats belongs to a rule's name.
type ruleStats struct {
	Totals
	rule rules.Rule
	// rises is set when a purchase raises the column, as with a coupon's uses.
	rises        bool
	waits, holds prometheus.Observer
	history      history
}

// Totals counts a rule's events since the proxy started.
type Totals struct {
	Tally
	Counts Counts
	// States counts the committed writes of a state, which take no units.
	States uint64
	// Pools has the latest clients that were found to have a pool, newest last.
	Pools []audit.Finding
}

// New returns a Monitor with every count at zero.
func New() *Monitor {
	return &Monitor{
		waits: histogram("stockgate_section_wait_seconds", "How long a section queued for its lock."),
		holds: histogram("stockgate_section_hold_seconds", "How long a section held its lock."),
		wouldRefuse: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "stockgate_observed_would_refuse_total", Help: "Writes that another mode would have refused.",
		}, []string{"rule", "mode", "reason"}),
		rules: map[string]*ruleStats{},
		rows:  hotRows{},
	}
}

// Declare tells of the rules that are in force. Their series start at zero, so
// that an alert sees the first event as an increase. Counts outlast a reload.
func (m *Monitor) Declare(inForce []rules.Rule) {
	m.lock()
	defer m.mu.Unlock()
	for _, rule := range inForce {
		stats := m.stats(rule.Name())
		stats.rule, stats.rises = rule, rule.Direction() > 0
	}
}

func (m *Monitor) stats(rule string) *ruleStats {
	stats := m.rules[rule]
	if stats != nil {
		return stats
	}
	for reason := range strings.FieldsSeq(refusalReasons) {
		for _, mode := range rules.EnforcingModes {
			m.wouldRefuse.WithLabelValues(rule, string(mode), reason)
		}
	}
	m.rules[rule] = &ruleStats{Totals: Totals{Counts: newCounts()}, waits: m.waits.WithLabelValues(rule), holds: m.holds.WithLabelValues(rule)}
	return m.rules[rule]
}

// Record counts an audit record, which must have its Time. The caller must not change it afterwards.
func (m *Monitor) Record(r *audit.Record) { m.post(event{record: r}) }

// UnlockedRead counts a read that went on without its lock, for one of these
// reasons: browsing, wait, cycle, queue_full, store_down.
func (m *Monitor) UnlockedRead(rule, reason string) { m.post(event{rule: rule, reason: reason}) }

func (m *Monitor) post(e event) {
	if m.pending.Put(e) >= pendingEvents && m.mu.TryLock() {
		defer m.mu.Unlock()
		m.countPending()
	}
}

// lock takes the mutex, and brings the counts up to date.
func (m *Monitor) lock() {
	m.mu.Lock()
	m.countPending()
}

func (m *Monitor) countPending() {
	for _, e := range m.pending.Take() {
		if e.record == nil {
			m.stats(e.rule).Counts[series{"stockgate_unlocked_reads_total", e.reason}]++
		} else {
			m.count(e.record)
		}
	}
}

func (m *Monitor) count(r *audit.Record) {
	stats := m.stats(r.Rule)
	if r.Kind == audit.Section {
		stats.waits.Observe(r.WaitedMS / 1000)
		stats.holds.Observe(r.HeldMS / 1000)
	}
	for mode, reason := range r.WouldRefuse() {
		m.wouldRefuse.WithLabelValues(r.Rule, mode, reason).Inc()
	}
	switch r.Kind {
	case audit.Learnt: // It is about the app, and is no event on a row.
		stats.Counts[series{name: "stockgate_pools_found_total"}]++
		stats.Pools = r.Learn(stats.Pools, shownPools)
		return
	case audit.Late:
		stats.Counts[series{name: "stockgate_late_refusals_total"}]++
		m.late.add(r)
		return
	case audit.Refusal:
		m.refusals.add(r)
	default:
		m.latest.add(r)
	}
	taken := stats.taken(r)
	tally := tallyOf(r, taken)
	stats.add(tally)
	stats.Counts.add(r, taken)
	stats.States += one(r.Outcome == audit.Committed && (stats.rule.State || r.IsState()))
	addTo(stats.history[:], r.Time.Unix(), tally)
	// A total over the whole table is one group, whose records have no key.
	if len(r.Key) > 0 || stats.rule.IsTotal() && len(stats.rule.Per) == 0 {
		m.rows.add(r, tally)
	}
}

// taken is the units that a record took for good, or gave back if it is negative.
// A blind write or a restore sets the stock, and is neither a sale nor a return.
func (s *ruleStats) taken(r *audit.Record) float64 {
	switch meant := r.Meant(); {
	case r.Outcome != audit.Committed || r.Reason == string(rules.Blind) || r.Reason == audit.Restore:
		return 0
	case s.rule.OncePer:
		return 1
	case meant.Sign() == 0:
		return 0
	case s.rises:
		return meant.Float()
	default:
		return -meant.Float()
	}
}

// StoreError counts a failed call to the lock store.
func (m *Monitor) StoreError() { m.storeErrors.Add(1) }

// Reloaded counts a reload that worked or failed.
func (m *Monitor) Reloaded(ok bool) {
	m.staleRules.Store(!ok)
	m.reloads.Add(one(ok))
	m.failedReloads.Add(one(!ok))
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
}

// Snapshot joins the counts with the turns that are being taken now.
func (m *Monitor) Snapshot(now time.Time, turns []Turn) Snapshot {
	snapshot := Snapshot{Rules: m.byRule(now), StaleRules: m.staleRules.Load()}
	m.lock()
	snapshot.Latest, snapshot.Refusals, snapshot.Late = m.latest.list(recentRecords), m.refusals.list(shownRefusals), m.late.list(shownRefusals)
	rows := m.rows.list(now)
	m.mu.Unlock()
	snapshot.Rows = hottest(rows, turns)
	return snapshot
}

func (m *Monitor) byRule(now time.Time) map[string]RuleSnapshot {
	m.lock()
	defer m.mu.Unlock()
	byName := map[string]RuleSnapshot{}
	for name, stats := range m.rules {
		totals := stats.Totals
		totals.Counts = maps.Clone(totals.Counts)
		byName[name] = RuleSnapshot{totals, stats.history.before(now)}
	}
	return byName
}
