package testbed

import (
	"cmp"
	"fmt"
	"strings"
)

// ProxyConfig describes a stockgate configuration file. Only Protect, and Database or
// Redis, are required. YAML text may have any indentation, in spaces.
type ProxyConfig struct {
	Database *Database
	// Backend, User and Password replace the Database's own address and account.
	Backend, User, Password string
	// BackendCA turns TLS to the database on, with this authority's file.
	BackendCA string
	// Redis is the address of a server that holds stock, and RedisKeys YAML with more keys for its section.
	Redis, RedisKeys string
	// Listen defaults to a free loopback port.
	Listen string
	// Admin turns the admin listener on, at a free loopback port.
	Admin bool

	Store     string // mysql (the default), redis, zookeeper or local
	LockTable string // schema.table
	RedisURL  string
	// Locks is YAML with more keys for the locks section, such as "hold: 5s".
	Locks string
	// Protect is YAML with the list of rules: "- table: shop.stock\n  column: qty".
	Protect string
	// Extra is YAML with more top-level keys.
	Extra string
}

// YAML returns the text of the file.
func (c ProxyConfig) YAML(auditPath string) string {
	var out strings.Builder
	set := func(key, value string) {
		if value != "" {
			fmt.Fprintf(&out, "%s: %q\n", key, value)
		}
	}
	if c.Database != nil {
		set("listen", cmp.Or(c.Listen, "127.0.0.1:0"))
		out.WriteString("backend:\n")
		set("  address", cmp.Or(c.Backend, c.Database.Addr))
		set("  user", cmp.Or(c.User, c.Database.User))
		set("  password", cmp.Or(c.Password, c.Database.Password))
		if c.BackendCA != "" {
			fmt.Fprintf(&out, "  tls: {ca: %q}\n", c.BackendCA)
		}
	}
	if c.Redis != "" {
		out.WriteString("redis:\n  listen: 127.0.0.1:0\n" + reindent(c.RedisKeys, "  "))
		set("  address", c.Redis)
	}
	out.WriteString("locks:\n")
	set("  store", c.Store)
	set("  table", c.LockTable)
	set("  url", c.RedisURL)
	out.WriteString(reindent(c.Locks, "  "))
	out.WriteString("audit:\n")
	set("  path", auditPath)
	if c.Admin {
		out.WriteString("admin:\n  listen: 127.0.0.1:0\n")
	}
	out.WriteString("protect:\n" + reindent(c.Protect, "  ") + reindent(c.Extra, ""))
	return out.String()
}

// reindent moves a block so that its first line starts with exactly indent.
func reindent(text, indent string) string {
	var out strings.Builder
	var margin string
	for line := range strings.Lines(text) {
		if strings.TrimSpace(line) == "" {
			continue
		}
		if out.Len() == 0 {
			margin = line[:len(line)-len(strings.TrimLeft(line, " \t"))]
		}
		out.WriteString(indent + strings.TrimRight(strings.TrimPrefix(line, margin), "\r\n") + "\n")
	}
	return out.String()
}
