package monitor

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"stockgate/internal/commands/auditquery"
	"stockgate/internal/common/audit"
	"stockgate/rules"
)

const (
	reloadOK, reloadFailed     = "ok", "failed"
	claimGranted, claimRefused = "granted", "refused"
)

// The label values whose series start at zero. Any other is counted from its first use.
var (
	writeOutcomes   = []audit.Outcome{audit.Committed, audit.RolledBack, audit.Unknown, audit.NoMatch, audit.Failed}
	refusalReasons  = []rules.Reason{rules.Conflict, rules.Bounds, rules.Ambiguous, rules.Unsupported, rules.Duplicate}
	unlockedReasons = []string{"browsing", "wait", "cycle", "queue_full", "store_down"}
)

// secondsBuckets run from an uncontended lock to well past the default wait.
var secondsBuckets = []float64{.0001, .00025, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30}

// metrics has the series that events move. Those that are read at a scrape are in status.go.
type metrics struct {
	registry *prometheus.Registry

	sections, writes, refusals, unlocked, wouldRefuse *prometheus.CounterVec
	taken, returned, blind, merged, leasesLost        *prometheus.CounterVec
	lostUpdates, crossedBounds, duplicates, reloads   *prometheus.CounterVec
	writesByRoom, claims, poolsFound, soldOutButWrote *prometheus.CounterVec
	lateRefusals, oversold                            *prometheus.CounterVec
	waits, holds                                      *prometheus.HistogramVec
	storeErrors                                       prometheus.Counter
	lastReload                                        prometheus.Gauge
}

func newMetrics() *metrics {
	registry := prometheus.NewRegistry()
	with := promauto.With(registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return with.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	seconds := func(name, help string) *prometheus.HistogramVec {
		return with.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: secondsBuckets}, []string{"rule"})
	}
	m := &metrics{
		registry:   registry,
		sections:   counter("stockgate_sections_total", "Sections that have ended.", "rule", "outcome"),
		waits:      seconds("stockgate_section_wait_seconds", "How long a section queued for its lock."),
		holds:      seconds("stockgate_section_hold_seconds", "How long a section held its lock."),
		writes:     counter("stockgate_writes_total", "Protected writes, counting those of one section as one.", "rule", "outcome"),
		refusals:   counter("stockgate_refusals_total", "Statements that were refused.", "rule", "reason"),
		unlocked:   counter("stockgate_unlocked_reads_total", "Reads that went on without the turn that their row called for.", "rule", "reason"),
		taken:      counter("stockgate_units_taken_total", "Units that committed writes took, or once_per keys that they used.", "rule"),
		returned:   counter("stockgate_units_returned_total", "Units that committed writes gave back.", "rule"),
		blind:      counter("stockgate_blind_writes_total", "Committed absolute writes with no read before them.", "rule"),
		merged:     counter("stockgate_merged_writes_total", "Writes that shared their commit with others.", "rule"),
		leasesLost: counter("stockgate_leases_lost_total", "Sections during which the lock store lost the lock.", "rule"),

		lateRefusals: counter("stockgate_late_refusals_total", "Refusals whose request had saved rows, or went on writing.", "rule"),
		oversold:     counter("stockgate_oversold_total", "Committed writes that on_oversell: allow has let past a bound.", "rule"),

		writesByRoom: counter("stockgate_writes_by_room_total", "Committed writes in auto mode, by whether their row was ample or scarce.", "rule", "room"),
		claims:       counter("stockgate_claims_total", "Claims that orders made on rows.", "rule", "result"),
		poolsFound:   counter("stockgate_pools_found_total", "Times that a client was found to have a connection pool.", "rule"),

		lostUpdates:     counter("stockgate_observed_lost_updates_total", "Committed writes that overwrote another's change.", "rule"),
		crossedBounds:   counter("stockgate_observed_crossed_bounds_total", "Committed writes that went outside a bound.", "rule"),
		duplicates:      counter("stockgate_observed_duplicates_total", "Committed inserts of a once_per key that was taken.", "rule"),
		soldOutButWrote: counter("stockgate_observed_sold_out_but_wrote_total", "Transactions that read that nothing was left, wrote other tables and took nothing.", "rule"),
		wouldRefuse:     counter("stockgate_observed_would_refuse_total", "Writes that another mode would have refused.", "rule", "mode", "reason"),

		reloads:     counter("stockgate_reloads_total", "Reloads of the configuration.", "result"),
		storeErrors: counter("stockgate_store_errors_total", "Calls to the lock store that failed.").WithLabelValues(),
		lastReload: with.NewGauge(prometheus.GaugeOpts{Name: "stockgate_last_reload_successful",
			Help: "0 from a failed reload until one works, else 1."}),
	}
	m.reloads.WithLabelValues(reloadOK)
	m.reloads.WithLabelValues(reloadFailed)
	m.lastReload.Set(1)
	return m
}

// ruleSeries spares the common records a look-up by labels.
type ruleSeries struct {
	committedSections, committedWrites, taken prometheus.Counter
	ampleWrites, scarceWrites                 prometheus.Counter
	waits, holds                              prometheus.Observer
}

func (m *metrics) declare(rule string) ruleSeries {
	for _, vec := range []*prometheus.CounterVec{m.returned, m.blind, m.merged, m.leasesLost, m.lostUpdates, m.crossedBounds, m.duplicates, m.poolsFound, m.soldOutButWrote} {
		vec.WithLabelValues(rule)
	}
	m.lateRefusals.WithLabelValues(rule)
	m.oversold.WithLabelValues(rule)
	m.claims.WithLabelValues(rule, claimGranted)
	m.claims.WithLabelValues(rule, claimRefused)
	m.sections.WithLabelValues(rule, string(audit.NoWrite))
	for _, outcome := range writeOutcomes {
		m.sections.WithLabelValues(rule, string(outcome))
		m.writes.WithLabelValues(rule, string(outcome))
	}
	for _, reason := range unlockedReasons {
		m.unlocked.WithLabelValues(rule, reason)
	}
	for _, reason := range refusalReasons {
		m.refusals.WithLabelValues(rule, string(reason))
		for _, mode := range rules.EnforcingModes {
			m.wouldRefuse.WithLabelValues(rule, string(mode), string(reason))
		}
	}
	return ruleSeries{
		committedSections: m.sections.WithLabelValues(rule, string(audit.Committed)),
		committedWrites:   m.writes.WithLabelValues(rule, string(audit.Committed)),
		ampleWrites:       m.writesByRoom.WithLabelValues(rule, string(audit.Ample)),
		scarceWrites:      m.writesByRoom.WithLabelValues(rule, string(audit.Scarce)),
		taken:             m.taken.WithLabelValues(rule),
		waits:             m.waits.WithLabelValues(rule),
		holds:             m.holds.WithLabelValues(rule),
	}
}

func (m *metrics) count(series *ruleSeries, r *audit.Record, taken float64) {
	if r.Kind == audit.Refusal {
		m.refusals.WithLabelValues(r.Rule, r.Reason).Inc()
		if auditquery.ClaimRefused(r) {
			m.claims.WithLabelValues(r.Rule, claimRefused).Inc()
		}
		return
	}
	if r.Kind == audit.Section {
		m.countSection(series, r)
	}
	if auditquery.ClaimGranted(r) {
		m.claims.WithLabelValues(r.Rule, claimGranted).Inc()
	}
	if r.Outcome == audit.Committed {
		series.committedWrites.Inc()
	} else if r.Outcome != audit.NoWrite {
		m.writes.WithLabelValues(r.Rule, string(r.Outcome)).Inc()
	}
	if wrote(r, audit.Ample) {
		series.ampleWrites.Inc()
	} else if wrote(r, audit.Scarce) {
		series.scarceWrites.Inc()
	}
	if taken > 0 {
		series.taken.Add(taken)
	} else if taken < 0 {
		m.returned.WithLabelValues(r.Rule).Add(-taken)
	}
	seen := happened(r)
	countIf(auditquery.SoldOutButWrote(r), m.soldOutButWrote, r.Rule)
	countIf(auditquery.Oversold(r), m.oversold, r.Rule)
	countIf(isBlind(r), m.blind, r.Rule)
	countIf(isMerged(r), m.merged, r.Rule)
	countIf(seen.LostUpdate, m.lostUpdates, r.Rule)
	countIf(seen.CrossedBound, m.crossedBounds, r.Rule)
	countIf(seen.Duplicate, m.duplicates, r.Rule)
	for mode, reason := range wouldRefuse(r) {
		m.wouldRefuse.WithLabelValues(r.Rule, mode, reason).Inc()
	}
}

func (m *metrics) countSection(series *ruleSeries, r *audit.Record) {
	if r.Outcome == audit.Committed {
		series.committedSections.Inc()
	} else {
		m.sections.WithLabelValues(r.Rule, string(r.Outcome)).Inc()
	}
	series.waits.Observe(r.WaitedMS / 1000)
	series.holds.Observe(r.HeldMS / 1000)
	countIf(r.LeaseLost, m.leasesLost, r.Rule)
}

func countIf(yes bool, vec *prometheus.CounterVec, rule string) {
	if yes {
		vec.WithLabelValues(rule).Inc()
	}
}
