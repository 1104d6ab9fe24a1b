package check

import (
	"context"
	"slices"

	"stockgate/internal/common/database"
	"stockgate/rules"
)

// checkServerForTotals warns of a server on which a sum may miss rows that are being written elsewhere.
func (c *checker) checkServerForTotals(ctx context.Context) error {
	if !slices.ContainsFunc(c.cfg.Rules, func(r rules.Rule) bool { return r.IsTotal() }) {
		return nil
	}
	if c.catalog.Server.Cluster != "" {
		c.addAt(Warning, "galera", "backend.address", "the server is a Galera node, and cannot see another node's uncommitted rows, "+
			"so total and once_per rules need all writes on one node; "+galeraAdvice(c.cfg.Locks.Store))
	}
	rows, err := database.Query(ctx, c.pool, "SELECT @@global.read_only")
	if err != nil {
		return err
	}
	if setting := rows[0][0].Text; setting != "0" && setting != "OFF" {
		c.addAt(Warning, "read_only", "backend.address", "the server is read-only, as a replica is; "+
			"total and once_per rules are checked on the server that takes the writes, so serve must have the primary's address")
	}
	return nil
}

func galeraAdvice(store string) string {
	const refuses = "while one node takes them, the proxies refuse those on another"
	switch store {
	case "local":
		return "with locks.store: local the proxies cannot tell if they write to different nodes, so use mysql"
	case "mysql":
		return refuses
	}
	return refuses + ", and a proxy that cannot reach the lock store before its first write refuses too; locks.store: mysql avoids that"
}
