package monitor

import (
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	model "github.com/prometheus/client_model/go"
)

// secondsBuckets run from an uncontended lock to well past the default wait.
var secondsBuckets = []float64{.0001, .00025, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30}

func histogram(name, help string) *prometheus.HistogramVec {
	return prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: secondsBuckets}, []string{"rule"})
}

// Gatherer returns every metric: the monitor's, the source's and the Go process's.
func (m *Monitor) Gatherer(source Source) prometheus.Gatherer {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{m, source}, m.waits, m.holds, m.wouldRefuse,
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return prometheus.GathererFunc(func() ([]*model.MetricFamily, error) {
		m.lock()
		m.mu.Unlock()
		return registry.Gather()
	})
}

// collector has the series that are read at a scrape.
type collector struct {
	*Monitor
	source Source
}

// Describe names nothing, which is how a collector says that its series come and go.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	// A label is a name and then its value. One with no name is left out.
	send := func(name, help string, value float64, labels ...string) {
		kind, named := prometheus.GaugeValue, prometheus.Labels{}
		if strings.HasSuffix(name, "_total") {
			kind = prometheus.CounterValue
		}
		for label := range slices.Chunk(labels, 2) {
			named[label[0]] = label[1]
		}
		delete(named, "")
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, named), kind, value)
	}
	for rule, stats := range c.byRule(time.Now()) {
		for s, count := range stats.Counts {
			send(s.name, counters[s.name].help, count, "rule", rule, counters[s.name].label, s.value)
		}
	}
	const reloads = "Reloads of the configuration."
	send("stockgate_reloads_total", reloads, float64(c.reloads.Load()), "result", "ok")
	send("stockgate_reloads_total", reloads, float64(c.failedReloads.Load()), "result", "failed")
	send("stockgate_last_reload_successful", "0 from a failed reload until one works, else 1.", float64(one(!c.staleRules.Load())))
	send("stockgate_store_errors_total", "Calls to the lock store that failed.", float64(c.storeErrors.Load()))

	status := c.source.Status()
	send("stockgate_draining", "1 once the proxy has begun to shut down.", float64(one(status.Draining)))
	send("stockgate_database_up", "1 if the latest look at the database worked.", float64(one(status.DatabaseUp)))
	if status.Store != "" {
		send("stockgate_store_up", "1 while the lock store works. Absent until a rule has needed it.", float64(one(status.StoreUp)))
	}
	if status.KnowsPeers() {
		send("stockgate_has_peers", "1 while other proxies use the lock store, 0 while this one is alone. Absent while that is not known.", float64(one(status.Peers)))
	}
	send("stockgate_connections", "Open client connections.", float64(status.Connections))
	send("stockgate_connections_limit", "The value of limits.connections.", float64(status.ConnectionLimit))
	send("stockgate_own_connections", "Connections that the proxy has open to the database for itself.", float64(status.OwnConnections))
	send("stockgate_own_connections_limit", "The value of limits.own_connections.", float64(status.OwnConnectionLimit))
	send("stockgate_audit_records_lost_total", "Audit records that did not reach the file.", float64(status.AuditLost))

	open, waiting := map[string]uint64{}, map[string]int{}
	for _, rule := range status.Rules {
		if rule.Claims() {
			send("stockgate_orders_table_info", "1 for the table whose INSERTs are claims under a rule.", 1, "rule", rule.Name(), "table", rule.Orders.String(), "source", "declared")
		}
		send("stockgate_rules", "1 for each rule in force.", 1, "rule", rule.Name(), "mode", string(rule.Mode))
		open[rule.Name()] = 0
	}
	for _, turn := range c.source.Turns() {
		open[turn.Rule] += one(turn.Holder != nil)
		waiting[turn.Rule] += turn.Waiters
	}
	for rule, count := range open {
		send("stockgate_open_sections", "Sections that hold a lock now.", float64(count), "rule", rule)
		send("stockgate_waiting_reads", "Reads that queue for a lock now.", float64(waiting[rule]), "rule", rule)
	}
}
