package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"stockgate/examples/checkout"
	"stockgate/examples/sale"
	"stockgate/examples/voucher"
	"stockgate/examples/warehouse"
	"stockgate/internal/commands/suggest"
	"stockgate/internal/testbed"
)

func runSuggest(t *testing.T, stdin []byte, args ...string) (stdout, stderr string, err error) {
	t.Helper()
	var out, problems strings.Builder
	cmd := exec.CommandContext(t.Context(), testbed.ProxyBinary(t), append([]string{"suggest"}, args...)...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(stdin), &out, &problems
	err = cmd.Run()
	return out.String(), problems.String(), err
}

// suggestShop installs an app in a schema of its own, and returns that and its DSN.
func suggestShop(t *testing.T, db *testbed.Database, app sale.App) (schema, dsn string) {
	t.Helper()
	schema, conn := db.Schema(t)
	must(t, app.Install(t.Context(), conn, 5000))
	return schema, db.DSN(db.Addr, schema, "")
}

// suggestSales runs the example apps, and returns the rules that each schema should get.
func suggestSales(t *testing.T, db *testbed.Database) map[string][]string {
	t.Helper()
	want := map[string][]string{}
	for _, prepared := range []bool{false, true} {
		for _, test := range []struct {
			sale sale.Sale
			want []string
		}{
			{sale.Sale{App: warehouse.App, Buyers: 6, Pool: 3, Attempts: 500}, []string{"db_stock count [] -1 pooled"}},
			{sale.Sale{App: checkout.App, Buyers: 4, Pool: 4, Attempts: 60, Varying: true}, []string{"products stock [] NULL"}},
			{sale.Sale{App: voucher.App, Buyers: 4, Pool: 4, Attempts: 60}, []string{"vouchers stock [] NULL", "voucher_orders [user_id voucher_id] NULL"}},
		} {
			schema, dsn := suggestShop(t, db, test.sale.App)
			test.sale.DSNs, test.sale.Prepared, want[schema] = []string{dsn}, prepared, test.want
			if _, err := test.sale.Run(t.Context()); err != nil {
				t.Fatal(err)
			}
		}
	}
	return want
}

// suggestRequests buys as PHP would, with a new connection for each order.
func suggestRequests(t *testing.T, db *testbed.Database) (schema string) {
	t.Helper()
	schema, dsn := suggestShop(t, db, warehouse.App)
	for range 25 {
		conn := testbed.Open(t, dsn)
		must(t, warehouse.App.Buy(t.Context(), conn, sale.Order{Units: 1, Pay: func(context.Context) error { return nil }}))
		conn.Close()
	}
	return schema
}

func TestSuggestFromServerLogs(t *testing.T) {
	for _, flavor := range testbed.Flavors {
		t.Run(string(flavor), func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "general.log")
			db, err := testbed.StartDatabase(t.Context(), flavor, append(testbed.FastArgs(flavor), "--general-log=1", "--general-log-file="+path)...)
			must(t, err)
			t.Cleanup(func() { _ = db.Stop() })
			want := suggestSales(t, db)
			if _, err := testbed.Open(t, db.DSN(db.Addr, "", "")).ExecContext(t.Context(), "FLUSH GENERAL LOGS"); err != nil {
				t.Fatal(err)
			}
			want[suggestRequests(t, db)] = []string{"db_stock count [] NULL dedicated"}
			log, err := os.ReadFile(path)
			must(t, err)
			suggestWantRules(t, log, want)

			yaml, stderr, err := runSuggest(t, nil, "--top", "0", path)
			if err != nil || stderr != "" || strings.Contains(yaml, "KETTLE") || strings.Contains(yaml, db.Password) {
				t.Fatalf("%v: %s\n%s", err, stderr, yaml)
			}
			// A proxy starts only with rules that fit the database.
			testbed.ProxyFor(t, testbed.ProxyConfig{Database: db, Store: "local", Protect: strings.Replace(yaml, "\nprotect:", "", 1)})
		})
	}
}

func suggestWantRules(t *testing.T, log []byte, want map[string][]string) {
	t.Helper()
	stdout, stderr, err := runSuggest(t, log, "--json", "--top", "0", "-")
	if err != nil {
		t.Fatalf("%v: %s", err, stderr)
	}
	var report suggest.Report
	must(t, json.Unmarshal([]byte(stdout), &report))
	got := map[string][]string{}
	for _, r := range report.Rules {
		text := fmt.Sprintln(r.Table, r.Column, r.OncePer, r.Step, r.Connections, r.Where, r.Max)
		got[r.Database] = append(got[r.Database], strings.Join(strings.Fields(text), " "))
	}
	for schema := range want {
		if !slices.Equal(got[schema], want[schema]) {
			t.Errorf("%s: got %q, want %q", schema, got[schema], want[schema])
		}
	}
	if len(got) != len(want) || report.Skipped > 0 || t.Failed() {
		t.Errorf("want rules for %d schemas and nothing skipped:\n%s", len(want), stdout)
	}
}

func TestSuggestNamesMistakes(t *testing.T) {
	for want, args := range map[string][]string{
		"give one general query log":              {},
		"--top takes a count":                     {"--top", "-1", "-"},
		"no such file":                            {filepath.Join(t.TempDir(), "absent.log")},
		"is a directory":                          {t.TempDir()},
		"config.yaml: not a general query log":    {filepath.Join("..", "config.yaml")},
		"standard input: not a general query log": {"-"},
	} {
		if stdout, stderr, err := runSuggest(t, nil, args...); err == nil || stdout != "" || !strings.Contains(stderr, want) {
			t.Errorf("%q: got %v, %q and %q; want a failure that says %q", args, err, stdout, stderr, want)
		}
	}
}
