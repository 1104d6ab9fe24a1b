package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"stockgate/internal/commands/check"
	"stockgate/internal/testbed"
)

func TestCheckWarnsOfTotalsOnAReadOnlyServer(t *testing.T) {
	t.Parallel()
	db, err := testbed.StartDatabase(t.Context(), testbed.MariaDB, append(testbed.FastArgs(testbed.MariaDB), "--read-only")...)
	must(t, err)
	t.Cleanup(func() { _ = db.Stop() })
	schema, _ := db.Schema(t, "CREATE TABLE uses (id INT PRIMARY KEY, n INT)")
	path := filepath.Join(t.TempDir(), "config.yaml")
	for keys, want := range map[string]bool{"once_per: [n]": true, "column: n": false} {
		config := testbed.ProxyConfig{Database: db, Store: "local", Protect: "- {table: " + schema + ".uses, " + keys + "}"}
		must(t, os.WriteFile(path, []byte(config.YAML(path+".audit")), 0o600))
		report := check.Run(t.Context(), path, check.Options{Timeout: patience})
		warned := slices.ContainsFunc(report.Findings, func(f check.Finding) bool { return f.Code == "read_only" })
		if warned != want || !report.Complete {
			t.Errorf("%s: got %+v", keys, report.Findings)
		}
	}
}
