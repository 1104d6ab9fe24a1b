package config

import (
	"net"
	"net/netip"
	"strings"
	"time"

	"stockgate/rules"
)

// Load reads and checks a configuration file, and the certificates that it
// names. It does not consult the database. If the file has mistakes, the error
// is a Problems with all of them.
func Load(path string) (*Config, error) {
	text, err := ReadText(path)
	if err != nil {
		return nil, err
	}
	return Parse(path, text)
}

// Parse is Load for the text of a file.
func Parse(path, text string) (*Config, error) {
	l := newLoader(path)
	if !l.read(text, l.fields()) {
		return l.result()
	}
	l.cfg.TLS = l.clientTLS()
	if l.finishRedis(); l.cfg.ServesMySQL {
		l.checkAddresses()
		l.cfg.Backend.TLS = l.serverTLS("backend", l.backend, l.cfg.Backend.Address)
	}
	l.checkStoreURL()
	return l.result()
}

// LoadRules is Load for a reader of the audit log: it fills in only Rules, Audit
// and Source, so it needs none of the proxy's passwords or certificates.
func LoadRules(path string) (*Config, error) {
	text, err := ReadText(path)
	if err != nil {
		return nil, err
	}
	return onlyRules(path, text)
}

// ParseRules is LoadRules for text that is in no file.
func ParseRules(text string) (*Config, error) { return onlyRules("", text) }

func onlyRules(path, text string) (*Config, error) {
	l := newLoader(path)
	fields := l.fields()
	for i, f := range fields {
		if f.name != "protect" && f.name != "audit" {
			fields[i] = field{name: f.name, read: func(value) {}}
		}
	}
	l.read(text, fields)
	l.cfg = Config{Rules: l.cfg.AllRules(), Audit: l.cfg.Audit, Source: l.cfg.Source}
	return l.result()
}

// loader is a Config being read, with the keys that only go into making it.
type loader struct {
	report
	cfg            Config
	client         keyPair
	backend, redis backendSecurity
}

func newLoader(path string) *loader {
	return &loader{
		report: report{file: path},
		cfg: Config{
			Listen:  Address{"tcp", "127.0.0.1:3307"},
			Backend: Backend{Address: Address{"tcp", "127.0.0.1:3306"}, User: "stockgate"},
			Redis:   Redis{Listen: Address{"tcp", "127.0.0.1:6380"}, Backend: Backend{Address: Address{"tcp", "127.0.0.1:6379"}}},
			Locks: Locks{
				Store: "mysql",
				Table: rules.TableName{Schema: "stockgate", Name: "locks"},
				URL:   "redis://127.0.0.1:6379/0",
				Hold:  time.Second, Wait: 10 * time.Second, Lease: 800 * time.Millisecond,
			},
			Limits: Limits{
				Connections: 4000, OwnConnections: 8, Handshake: 10 * time.Second,
				StatementSize: 64 << 20, Nesting: 1000, Drain: 30 * time.Second,
			},
			Audit:  Audit{Path: "audit.jsonl", MaxSize: 256 << 20},
			Source: Source{File: path, keys: lines{}},
		},
	}
}

// read takes in the keys of a file. It reports false for text that is no YAML document.
func (l *loader) read(text string, fields []field) bool {
	root, line, cause := parseDocument(text)
	if root == nil {
		l.add(line, cause)
		return false
	}
	value{node: root, line: root.Line, lines: l.cfg.Source.keys, report: &l.report}.mapping(fields)
	l.finishRules()
	return true
}

func (l *loader) result() (*Config, error) {
	if err := l.problems.Err(); err != nil {
		return nil, err
	}
	return &l.cfg, nil
}

// fields lists every key of the file, except those of a rule.
func (l *loader) fields() []field {
	c := &l.cfg
	return []field{
		key("listen", &c.Listen, address),
		list("accounts", &c.Accounts, nonBlank),
		list("allow", &c.Allow, network),
		{name: "tls", keys: []field{
			key("cert", &l.client.cert, nonBlank),
			secret(key("key", &l.client.key, nonBlank)),
			key("require", &c.RequireTLS, boolean),
		}},
		{name: "backend", keys: []field{
			key("address", &c.Backend.Address, address),
			key("user", &c.Backend.User, nonBlank),
			secret(key("password", &c.Backend.Password, verbatim)),
			l.backend.field(),
		}},
		{name: "redis", keys: l.redisFields()},
		{name: "locks", keys: []field{
			key("store", &c.Locks.Store, oneOf("mysql", "redis", "zookeeper", "local")),
			key("table", &c.Locks.Table, tableName),
			secret(key("url", &c.Locks.URL, storeURL)),
			key("hold", &c.Locks.Hold, timeSpan),
			key("wait", &c.Locks.Wait, timeSpan),
			key("lease", &c.Locks.Lease, duration(100*time.Millisecond)),
		}},
		{name: "limits", keys: []field{
			key("connections", &c.Limits.Connections, integer(1, 1_000_000)),
			key("own_connections", &c.Limits.OwnConnections, integer(2, 1000)),
			key("handshake", &c.Limits.Handshake, timeSpan),
			key("statement_size", &c.Limits.StatementSize, size(1)),
			key("nesting", &c.Limits.Nesting, integer(1, 100_000)),
			key("drain", &c.Limits.Drain, duration(0)),
		}},
		{name: "audit", keys: []field{
			key("path", &c.Audit.Path, nonBlank),
			key("max_size", &c.Audit.MaxSize, size[int64](1024)),
			key("keep", &c.Audit.Keep, keepCount),
		}},
		{name: "admin", keys: []field{
			key("listen", &c.Admin, optionalHostPort),
		}},
		{name: "protect", read: l.readRules},
	}
}

// keepCount has no 0, which could mean either all or none.
func keepCount(v value, text string) int {
	switch strings.ToLower(text) {
	case "all":
	case "0":
		v.fail("write all to keep every rotated file, or a count of at least 1")
	default:
		return integer(1, 1_000_000)(v, text)
	}
	return 0
}

func (l *loader) has(key string) bool { return l.cfg.Source.keys.has(key) }

func (l *loader) failAt(key, cause string) { l.failIn(l.cfg.Source.keys, key, cause) }

// failIn reports a problem with a key of the file or of a rule.
func (l *loader) failIn(at lines, key, cause string) { l.add(at.of(key), key+": "+cause) }

func (l *loader) checkAddresses() {
	c := &l.cfg
	if !c.Listen.local() && !l.has("accounts") {
		l.failAt("listen", "the address is not on loopback, so accounts must list who may log in through the proxy: "+
			"the server sees every client as coming from the proxy's host")
	}
	if c.Listen.Network == "unix" && l.has("allow") {
		l.failAt("allow", "networks mean nothing when listen is a Unix socket; use the permissions of its folder")
	}
	if c.Listen == c.Backend.Address {
		l.failAt("listen", "the address is also backend.address, so the proxy would connect to itself")
	}
	if c.Listen.Address == c.Admin && !c.Listen.anyPort() {
		l.failAt("admin.listen", "the address is also listen; choose another port")
	}
}

// local reports whether only this machine can reach the address.
func (a Address) local() bool {
	if a.Network == "unix" || strings.EqualFold(a.host(), "localhost") {
		return true
	}
	ip, err := netip.ParseAddr(a.host())
	return err == nil && ip.IsLoopback()
}

func (a Address) anyPort() bool { return strings.HasSuffix(a.Address, ":0") }

// host is empty for a Unix socket.
func (a Address) host() string {
	if a.Network == "unix" {
		return ""
	}
	host, _, _ := net.SplitHostPort(a.Address)
	return host
}
