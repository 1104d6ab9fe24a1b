// Package monitor counts what the proxy does.
package monitor

import (
	"github.com/prometheus/client_golang/prometheus"

	"stockgate/internal/audit"
)

// Monitor is safe for concurrent use.
type Monitor struct {
	unlocked    *prometheus.CounterVec
	records     *prometheus.CounterVec
	storeErrors prometheus.Counter
}

// New returns a Monitor with every count at zero.
func New() *Monitor {
	return &Monitor{
		unlocked: prometheus.NewCounterVec(prometheus.CounterOpts{Name: "stockgate_unlocked_reads_total",
			Help: "Reads in lock mode that went on without their lock."}, []string{"rule", "reason"}),
		records: prometheus.NewCounterVec(prometheus.CounterOpts{Name: "stockgate_audit_records_total",
			Help: "Audit records."}, []string{"rule", "kind"}),
		storeErrors: prometheus.NewCounter(prometheus.CounterOpts{Name: "stockgate_store_errors_total",
			Help: "Calls to the lock store that failed."}),
	}
}

// Record counts an audit record.
func (m *Monitor) Record(r *audit.Record) { m.records.WithLabelValues(r.Rule, string(r.Kind)).Inc() }

// UnlockedRead counts a read that went on without its lock, for one of these
// reasons: browsing, wait, cycle, queue_full, store_down.
func (m *Monitor) UnlockedRead(rule, reason string) { m.unlocked.WithLabelValues(rule, reason).Inc() }

// StoreError counts a failed call to the lock store.
func (m *Monitor) StoreError() { m.storeErrors.Inc() }
