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
	root, err := parseDocument(path, text)
	if err != nil {
		return nil, err
	}
	l := newLoader(path)
	value{node: root, line: root.Line, lines: l.cfg.Source.keys, report: &l.report}.mapping(l.fields())
	l.finishRules()
	l.cfg.TLS = l.clientTLS()
	if l.finishRedis(); l.cfg.ServesMySQL {
		l.checkAddresses()
		l.cfg.Backend.TLS = l.serverTLS("backend", l.backend, l.cfg.Backend.Address)
	}
	l.checkStoreURL()
	if err := l.problems.Err(); err != nil {
		return nil, err
	}
	return &l.cfg, nil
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
	root, err := parseDocument(path, text)
	if err != nil {
		return nil, err
	}
	l := newLoader(path)
	fields := l.fields()
	for i, f := range fields {
		if f.name != "protect" && f.name != "audit" {
			fields[i] = field{name: f.name, read: func(value) {}}
		}
	}
	value{node: root, line: root.Line, lines: l.cfg.Source.keys, report: &l.report}.mapping(fields)
	l.finishRules()
	if err := l.problems.Err(); err != nil {
		return nil, err
	}
	return &Config{Rules: l.cfg.AllRules(), Audit: l.cfg.Audit, Source: l.cfg.Source}, nil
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

// fields lists every key of the file, except those of a rule.
func (l *loader) fields() []field {
	c := &l.cfg
	return []field{
		{name: "listen", read: address(&c.Listen)},
		{name: "accounts", read: list(&c.Accounts, nonBlank)},
		{name: "allow", read: list(&c.Allow, network)},
		{name: "tls", keys: []field{
			{name: "cert", read: nonBlank(&l.client.cert)},
			{name: "key", read: nonBlank(&l.client.key), secret: true},
			{name: "require", read: boolean(&c.RequireTLS)},
		}},
		{name: "backend", keys: []field{
			{name: "address", read: address(&c.Backend.Address)},
			{name: "user", read: nonBlank(&c.Backend.User)},
			{name: "password", read: verbatim(&c.Backend.Password), secret: true},
			l.backend.field(),
		}},
		{name: "redis", keys: l.redisFields()},
		{name: "locks", keys: []field{
			{name: "store", read: oneOf(&c.Locks.Store, "mysql", "redis", "zookeeper", "local")},
			{name: "table", read: tableName(&c.Locks.Table)},
			{name: "url", read: storeURL(&c.Locks.URL), secret: true},
			{name: "hold", read: duration(&c.Locks.Hold, time.Millisecond)},
			{name: "wait", read: duration(&c.Locks.Wait, time.Millisecond)},
			{name: "lease", read: duration(&c.Locks.Lease, 100*time.Millisecond)},
		}},
		{name: "limits", keys: []field{
			{name: "connections", read: integer(&c.Limits.Connections, 1, 1_000_000)},
			{name: "own_connections", read: integer(&c.Limits.OwnConnections, 2, 1000)},
			{name: "handshake", read: duration(&c.Limits.Handshake, time.Millisecond)},
			{name: "statement_size", read: size(&c.Limits.StatementSize, 1)},
			{name: "nesting", read: integer(&c.Limits.Nesting, 1, 100_000)},
			{name: "drain", read: duration(&c.Limits.Drain, 0)},
		}},
		{name: "audit", keys: []field{
			{name: "path", read: nonBlank(&c.Audit.Path)},
			{name: "max_size", read: size(&c.Audit.MaxSize, 1024)},
			{name: "keep", read: keepCount(&c.Audit.Keep)},
		}},
		{name: "admin", keys: []field{
			{name: "listen", read: optionalHostPort(&c.Admin)},
		}},
		{name: "protect", read: l.readRules},
	}
}

// keepCount has no 0, which could mean either all or none.
func keepCount(to *int) func(value) {
	return scalar(func(v value, text string) {
		switch strings.ToLower(text) {
		case "all":
			*to = 0
		case "0":
			v.fail("write all to keep every rotated file, or a count of at least 1")
		default:
			integer(to, 1, 1_000_000)(v)
		}
	})
}

func (l *loader) has(key string) bool { return l.cfg.Source.keys.has(key) }

func (l *loader) failAt(key, cause string) { l.add(l.cfg.Source.keys.of(key), key+": "+cause) }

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
