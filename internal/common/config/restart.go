package config

import "slices"

// reloaded lists the keys, besides the rules, that a running proxy takes from a new file.
var reloaded = []string{"locks.hold", "locks.wait", "limits.statement_size", "limits.nesting"}

// NeedRestart names the keys that are read only at the start, and in which a new file differs.
func (c *Config) NeedRestart(file *Config) (keys []string) {
	otherTLS := map[string]bool{
		"tls":         !sameTLS(c.TLS, file.TLS) || c.RequireTLS != file.RequireTLS,
		"backend.tls": !sameTLS(c.Backend.TLS, file.Backend.TLS),
		"redis.tls":   !sameTLS(c.Redis.TLS, file.Redis.TLS),
	}
	var compare func(prefix string, before, after []field)
	compare = func(prefix string, before, after []field) {
		for i, f := range before {
			key := prefix + f.name
			if otherTLS[key] || f.held != after[i].held && !slices.Contains(reloaded, key) {
				keys = append(keys, key)
			} else {
				compare(key+".", f.keys, after[i].keys)
			}
		}
	}
	compare("", (&loader{cfg: *c}).fields(), (&loader{cfg: *file}).fields())
	return keys
}
