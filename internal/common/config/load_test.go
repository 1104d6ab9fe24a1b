package config

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"stockgate/internal/common/number"
	"stockgate/rules"
)

const oneRule = "protect:\n  - table: shop.stock\n    column: qty\n"

func writeFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "c.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// mustLoad leaves out the Source, so that files that mean the same are equal.
func mustLoad(t *testing.T, text string) *Config {
	t.Helper()
	cfg, err := Load(writeFile(t, text))
	if err != nil {
		t.Fatalf("%v\nin:\n%s", err, text)
	}
	cfg.Source = Source{}
	return cfg
}

func problemsOf(t *testing.T, text string) Problems {
	t.Helper()
	_, err := Load(writeFile(t, text))
	problems, ok := errors.AsType[Problems](err)
	if !ok {
		t.Fatalf("got %v, want problems in:\n%s", err, text)
	}
	return problems
}

func wantEqual[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("\n got %+v\nwant %+v", got, want)
	}
}

func TestEveryKeyIsRead(t *testing.T) {
	got := mustLoad(t, `
listen: "[::]:0"
accounts: [shop, "007"]
allow: [10.1.2.3/8, 192.0.2.1, "::ffff:192.0.2.2"]
backend: {address: /run/mysqld/mysqld.sock, user: gate, password: 0123}
locks: {store: Redis, table: "a.`+"`b.c`"+`", url: "rediss://u:p@cache:1/2", hold: 2s, wait: 1m30s, lease: 500MS}
limits: {connections: 5, handshake: 3s, statement_size: 1.5 MB, nesting: 9, drain: 0s}
audit: {path: /var/a.jsonl, max_size: 2GiB, keep: 3}
admin: {listen: ":9307"}
protect:
  - table: shop.stock
    column: qty
    mode: REWRITE
    min: -010.50
    max: NULLIF(cap, 0)
    where: kind = 'a'
    step: +2
    version: rev
    connections: Pooled
    orders: shop.Sales
    remember: 5m
    lock_reads: Always
    hold: 3s
    zero_rows: Refuse
    on_oversell: Allow
    in_time: True
  - {table: shop.stock, column: used, min: None, max: NULL, orders: None}
  - {table: shop.stock, column: held, orders: AUTO}
  - {table: shop.orders, once_per: [user_id, voucher_id], mode: observe}
`)
	stock := rules.TableName{Schema: "shop", Name: "stock"}
	plain := rules.Rule{Table: stock, Mode: rules.Auto, Connections: rules.ByDriver, Remember: time.Minute, Hold: 2 * time.Second}
	used, held, once := plain, plain, plain
	used.Column = "used"
	held.Column, held.Min = "held", rules.Bound{SQL: "0", Implied: true}
	once.OncePer, once.Total, once.Max = true, "COUNT(*)", rules.Bound{SQL: "1"}
	once.Table.Name, once.Per, once.Mode = "orders", []string{"user_id", "voucher_id"}, rules.Observe
	used.Label, held.Label, once.Label = "shop.stock.used", "shop.stock.held", "shop.orders(user_id,voucher_id)"
	wantEqual(t, got, &Config{
		Listen:   Address{"tcp", "[::]:0"},
		Accounts: []string{"shop", "007"},
		Allow: []netip.Prefix{
			netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("192.0.2.1/32"), netip.MustParsePrefix("192.0.2.2/32"),
		},
		Backend: Backend{Address: Address{"unix", "/run/mysqld/mysqld.sock"}, User: "gate", Password: "0123"},
		Redis:   newLoader("").cfg.Redis, ServesMySQL: true,
		Locks: Locks{
			Store: "redis", Table: rules.TableName{Schema: "a", Name: "b.c"}, URL: "rediss://u:p@cache:1/2",
			Hold: 2 * time.Second, Wait: 90 * time.Second, Lease: 500 * time.Millisecond,
		},
		Limits: Limits{Connections: 5, OwnConnections: 8, Handshake: 3 * time.Second, StatementSize: 1_500_000, Nesting: 9},
		Audit:  Audit{Path: "/var/a.jsonl", MaxSize: 2 << 30, Keep: 3},
		Admin:  ":9307",
		Rules: []rules.Rule{{
			Table: stock, Column: "qty", Mode: rules.Rewrite, Where: "kind = 'a'",
			Min: rules.Bound{SQL: "-10.5"}, Max: rules.Bound{SQL: "NULLIF(cap, 0)"}, Step: number.Int(2), Version: "rev",
			Connections: rules.Pooled, Remember: 5 * time.Minute, Hold: 3 * time.Second, AlwaysLock: true, RefuseZeroRows: true,
			Orders: rules.TableName{Schema: "shop", Name: "Sales"}, AllowOversell: true, InTime: true, Label: "shop.stock.qty",
		}, used, held, once},
	})
}

func TestSampleShowsTheDefaults(t *testing.T) {
	t.Setenv("STOCKGATE_DB_PASSWORD", "pw")
	wantEqual(t, mustLoad(t, readFile(t, "../../../config.yaml")), mustLoad(t, "backend: {password: pw}\n"+oneRule+"    min: 0\n"))
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	t.Setenv("STOCKGATE_DB_PASSWORD", "pw")
	clean := readFile(t, "../../../config.yaml")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"BOM and CRLF":     "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"UTF-16":           utf16,
		"document markers": "---\n" + clean + "---\n# nothing more\n",
		"blank lines":      strings.ReplaceAll(clean, "\n", "  \n\n"),
		"no last newline":  strings.TrimSpace(clean),
		"an empty section": strings.Replace(clean, "# admin:", "admin:", 1),
	} {
		t.Run(name, func(t *testing.T) { wantEqual(t, mustLoad(t, text), mustLoad(t, clean)) })
	}
}

func TestVariables(t *testing.T) {
	t.Setenv("AWKWARD", " a: #b\n${AWKWARD}'")
	t.Setenv("EMPTY", "")
	t.Setenv("N", "7")
	for text, want := range map[string]string{
		"${AWKWARD}":      " a: #b\n${AWKWARD}'",
		"a${EMPTY}b${N}":  "ab7",
		"$${N} $N $$ $":   "${N} $N $$ $",
		"x # ${NOT_SET_}": "x",
	} {
		wantEqual(t, mustLoad(t, oneRule+"backend:\n  password: "+text).Backend.Password, want)
	}
	wantEqual(t, mustLoad(t, oneRule+"limits:\n  nesting: ${N}").Limits.Nesting, 7)
}

func TestAnchorsShareKeys(t *testing.T) {
	got := mustLoad(t, "protect:\n  - &first {table: a.b, column: c, mode: rewrite}\n  - <<: *first\n    column: d\n")
	wantEqual(t, got, mustLoad(t, "protect: [{table: a.b, column: c, mode: rewrite}, {table: a.b, column: d, mode: rewrite}]"))
}

func TestLocalListenersNeedNoAccounts(t *testing.T) {
	for text, network := range map[string]string{
		"localhost:1": "tcp", "[::1]:0": "tcp", "127.0.0.2:0": "tcp", "/run/a:b": "unix", "run/gate": "unix", "gate.sock": "unix",
	} {
		wantEqual(t, mustLoad(t, oneRule+"listen: '"+text+"'").Listen, Address{network, text})
	}
}

func TestSourceLocatesKeys(t *testing.T) {
	path := writeFile(t, "locks:\n  hold: 1s\n"+oneRule+"  -\n    table: a.b\n\n    column: c\n")
	cfg, err := Load(path)
	if err != nil {
		t.Fatal(err)
	}
	wantEqual(t, cfg.Source.RuleProblem(1, "column", "why").String(), path+":9: why")
	wantEqual(t, cfg.Source.RuleProblem(0, "min", "").Line, 4)
	wantEqual(t, cfg.Source.Problem("locks.hold", "").Line, 2)
	wantEqual(t, cfg.Source.Problem("locks.url", "").Line, 1)
}
