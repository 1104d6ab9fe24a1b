package monitor

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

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
func (s Status) KnowsPeers() bool { return s.StoreUp && slices.ContainsFunc(s.Rules, isAuto) }

func isAuto(rule rules.Rule) bool { return rule.ByRoom() }

// Gatherer returns every metric: the monitor's, the source's and the Go process's.
func (m *Monitor) Gatherer(source Source) prometheus.Gatherer {
	scraped := prometheus.NewRegistry()
	scraped.MustRegister(statusCollector{source}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return prometheus.Gatherers{m.metrics.registry, scraped}
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

var (
	ruleInfo           = describe("stockgate_rules", "1 for each rule in force.", "rule", "mode")
	openSections       = describe("stockgate_open_sections", "Sections that hold a lock now.", "rule")
	waitingReads       = describe("stockgate_waiting_reads", "Reads that queue for a lock now.", "rule")
	ordersTable        = describe("stockgate_orders_table_info", "1 for the table whose INSERTs are claims under a rule.", "rule", "table", "source")
	hasPeers           = describe("stockgate_has_peers", "1 while other proxies use the lock store, 0 while this one is alone. Absent while that is not known.")
	draining           = describe("stockgate_draining", "1 once the proxy has begun to shut down.")
	databaseUp         = describe("stockgate_database_up", "1 if the latest look at the database worked.")
	storeUp            = describe("stockgate_store_up", "1 while the lock store works. Absent until a rule has needed it.")
	connections        = describe("stockgate_connections", "Open client connections.")
	connectionLimit    = describe("stockgate_connections_limit", "The value of limits.connections.")
	ownConnections     = describe("stockgate_own_connections", "Connections that the proxy has open to the database for itself.")
	ownConnectionLimit = describe("stockgate_own_connections_limit", "The value of limits.own_connections.")
	auditLost          = describe("stockgate_audit_records_lost_total", "Audit records that did not reach the file.")
)

type statusCollector struct{ source Source }

// Describe names nothing, which is how a collector says that its series come and go.
func (statusCollector) Describe(chan<- *prometheus.Desc) {}

func (c statusCollector) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value uint64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	}
	status := c.source.Status()
	gauge(draining, one(status.Draining))
	gauge(databaseUp, one(status.DatabaseUp))
	if status.Store != "" {
		gauge(storeUp, one(status.StoreUp))
	}
	if status.KnowsPeers() {
		gauge(hasPeers, one(status.Peers))
	}
	gauge(connections, uint64(status.Connections))
	gauge(connectionLimit, uint64(status.ConnectionLimit))
	gauge(ownConnections, uint64(status.OwnConnections))
	gauge(ownConnectionLimit, uint64(status.OwnConnectionLimit))
	out <- prometheus.MustNewConstMetric(auditLost, prometheus.CounterValue, float64(status.AuditLost))

	open, waiting := map[string]uint64{}, map[string]uint64{}
	for _, rule := range status.Rules {
		if rule.Claims() {
			gauge(ordersTable, 1, rule.Name(), rule.Orders.String(), "declared")
		}
		gauge(ruleInfo, 1, rule.Name(), string(rule.Mode))
		open[rule.Name()] = 0
	}
	for _, turn := range c.source.Turns() {
		open[turn.Rule] += one(turn.Holder != nil)
		waiting[turn.Rule] += uint64(turn.Waiters)
	}
	for rule, count := range open {
		gauge(openSections, count, rule)
		gauge(waitingReads, waiting[rule], rule)
	}
}
