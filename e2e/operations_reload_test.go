package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"stockgate/internal/testbed"
)

func TestReloadKeepsConnectionsAndTheirPreparedStatements(t *testing.T) {
	eachOpsShop(t, "lock", func(t *testing.T, s *opsShop) {
		s.reload("[]")
		app := s.connect()
		app.do("SET @mark = 7")
		take, err := app.PrepareContext(t.Context(), opsTake)
		must(t, err)
		app.do("PREPARE take FROM 'UPDATE stock SET qty = qty - 1 WHERE sku = ''a'''")
		_, err = take.Exec(2, "a")
		must(t, err)

		s.reload(s.rules("lock", 8))
		_, err = take.Exec(1, "a")
		wantRefusal(t, err, opsBounds)
		wantRefusal(t, app.try("EXECUTE take"), opsBounds)
		s.wantLeft("a", 8)

		s.reload(s.rules("rewrite", 6))
		_, err = take.Exec(1, "a")
		must(t, err)
		app.do("EXECUTE take")
		_, err = take.Exec(1, "a")
		wantRefusal(t, err, opsBounds)

		s.reload(s.rules("auto", 5))
		_, err = take.Exec(1, "a")
		must(t, err)
		wantRefusal(t, app.try("EXECUTE take"), opsBounds)

		s.reload("[]")
		_, err = take.Exec(6, "a")
		must(t, err)
		s.wantLeft("a", -1)
		var mark int
		if must(t, app.QueryRowContext(t.Context(), "SELECT @mark").Scan(&mark)); mark != 7 {
			t.Errorf("@mark is %d, want 7", mark)
		}
		s.wantMetric(5, `reloads_total{result="ok"}`)
	})
}

func TestReloadDuringASaleDropsAndLosesNothing(t *testing.T) {
	const stock = 1_000_000
	eachOpsShop(t, "lock", func(t *testing.T, s *opsShop) {
		s.connect().do(opsSet, stock, "a")
		var sold atomic.Int64
		var over, modesDiffer atomic.Bool
		var buyers sync.WaitGroup
		defer buyers.Wait()
		defer over.Store(true)
		for range 4 {
			app := s.connect()
			buyers.Go(func() {
				for !over.Load() {
					var qty int
					err := app.QueryRowContext(t.Context(), opsRead, "a").Scan(&qty)
					if err == nil {
						err = app.try(opsSet, qty-1, "a")
					}
					// A buyer who holds a lock can be overtaken by one whose mode takes none.
					if errorCode(err) == opsConflict && modesDiffer.Load() {
						continue
					}
					if err != nil {
						t.Errorf("a buyer met %v", err)
						return
					}
					sold.Add(1)
				}
			})
		}
		for least, mode := range []string{"lock", "lock", "rewrite", "rewrite", "auto", "auto", "lock", "auto"} {
			modesDiffer.Store(least >= 2)
			s.reload(s.rules(mode, least))
			before := sold.Load()
			eventually(t, patience, "more sales", func() bool { return sold.Load() > before+20 || t.Failed() })
		}
		over.Store(true)
		buyers.Wait()
		s.wantLeft("a", stock-int(sold.Load()))
	})
}

func TestReloadOfABadFileKeepsTheOldRules(t *testing.T) {
	eachOpsShop(t, "lock", func(t *testing.T, s *opsShop) {
		app := s.connect()
		s.config.Protect = s.rules("observe", 0)
		off := s.config.YAML(s.AuditPath)
		line := 1 + strings.Count(off[:strings.Index(off, "column: qty")], "\n")
		for i, bad := range []struct{ file, cause string }{
			{strings.Replace(off, "qty", "qyt", 1), fmt.Sprintf(`config.yaml:%d: column: "%s.stock" has no column "qyt"`, line, s.schema)},
			{strings.Replace(off, " min:", " mni:", 1), fmt.Sprintf(`config.yaml:%d: unknown key "mni"`, line)},
			{"", "config.yaml"},
		} {
			if failure := s.hangUp(bad.file); !strings.Contains(failure, bad.cause) {
				t.Errorf("the log says %q, want %q in it", failure, bad.cause)
			}
			wantRefusal(t, app.try(opsTake, 11, "a"), opsBounds)
			s.wantMetric(float64(i+1), `reloads_total{result="failed"}`)
			s.wantMetric(0, "last_reload_successful")
		}
		s.wantAnswer("/readyz", 200, "ready")
		s.wantAnswer("/", 200, "The latest reload failed")
		s.reload(s.config.Protect)
		s.wantMetric(1, "last_reload_successful")
		app.do(opsTake, 11, "a")
	})
}

func TestReloadLetsASectionFinishUnderItsRules(t *testing.T) {
	eachOpsShop(t, "lock", func(t *testing.T, s *opsShop) {
		inTransaction, outside, late := s.connect(), s.connect(), s.connect()
		inTransaction.do("BEGIN")
		inTransaction.wantRead("a", 10)
		outside.wantRead("b", 10)

		s.reload(s.rules("lock", 10))
		served := late.queue("a")
		s.wantMetric(1, `waiting_reads{rule=%q}`, s.stock)
		inTransaction.do(opsSet, 9, "a")
		inTransaction.do("COMMIT")
		outside.do(opsSet, 9, "b")
		served(9)

		wantRefusal(t, late.try(opsSet, 8, "a"), opsBounds)
		wantRefusal(t, inTransaction.try(opsTake, 1, "a"), opsBounds)
		wantRefusal(t, outside.try(opsTake, 1, "b"), opsBounds)
		s.wantLeft("a", 9)
		s.wantLeft("b", 9)
	})
}

func TestReloadAppliesTheLockTimes(t *testing.T) {
	eachOpsShop(t, "lock", func(t *testing.T, s *opsShop) {
		holder, late := s.connect(), s.connect()
		holder.wantRead("a", 10)
		s.config.Locks = "hold: 5m\nwait: 20ms\nlease: 5m"
		s.reload(s.config.Protect)
		late.wantRead("a", 10)
		s.wantMetric(1, `unlocked_reads_total{reason="wait",rule=%q}`, s.stock)

		s.config.Locks = "hold: 20ms\nwait: 5m\nlease: 5m"
		s.reload(s.config.Protect)
		late.wantRead("b", 10)
		s.wantMetric(1, `sections_total{outcome="no_write",rule=%q}`, s.stock)
	})
}

func TestReloadToObserveIsTheOffSwitch(t *testing.T) {
	for _, mode := range []string{"auto", "lock"} {
		t.Run(mode, func(t *testing.T) { reloadToObserve(t, mode) })
	}
}

func reloadToObserve(t *testing.T, mode string) {
	eachOpsShop(t, mode, func(t *testing.T, s *opsShop) {
		holder, first, second := s.connect(), s.connect(), s.connect()
		wantRefusal(t, first.try(opsTake, 11, "b"), opsBounds)
		first.do("INSERT INTO orders (customer) VALUES (1)")
		wantRefusal(t, first.try("INSERT INTO orders (customer) VALUES (1)"), opsDuplicate)
		holder.wantRead("a", 10)

		s.reload(s.rules("observe", 0))
		first.wantRead("a", 10) // with no wait for the holder
		second.wantRead("a", 10)
		first.do(opsSet, 9, "a")
		second.do(opsSet, 9, "a")
		first.do(opsTake, 11, "b")
		first.do("INSERT INTO orders (customer) VALUES (1)")
		s.wantLeft("a", 9)
		s.wantLeft("b", -1)

		s.wantMetric(1, `rules{mode="observe",rule=%q}`, s.stock)
		s.wantMetric(1, `observed_lost_updates_total{rule=%q}`, s.stock)
		s.wantMetric(1, `observed_crossed_bounds_total{rule=%q}`, s.stock)
		s.wantMetric(1, `observed_duplicates_total{rule=%q}`, s.orders)
		s.wantMetric(1, `observed_would_refuse_total{mode="optimistic",reason="conflict",rule=%q}`, s.stock)
		s.wantMetric(0, `observed_would_refuse_total{mode="rewrite",reason="conflict",rule=%q}`, s.stock)
		s.wantMetric(1, `observed_would_refuse_total{mode="rewrite",reason="bounds",rule=%q}`, s.stock)

		s.reload(s.rules(mode, 0))
		wantRefusal(t, first.try(opsTake, 1, "b"), opsBounds)
	})
}

func TestReloadNamesTheKeysThatNeedARestart(t *testing.T) {
	t.Parallel()
	const warning = "some changes need a restart"
	s := openOpsShop(t, "lock", testbed.ProxyConfig{Database: testbed.Databases(t)[0]})
	s.config.Locks, s.config.Extra = "hold: 2s\nwait: 3s\nlease: 5m", "limits: {statement_size: 1MiB, nesting: 50}"
	if s.reload(s.rules("lock", 1)); s.logged(warning) != nil {
		t.Fatalf("keys that a reload applies got %v", s.logged(warning))
	}

	certs, err := testbed.NewCerts(t.TempDir())
	must(t, err)
	if failure := s.hangUp(fmt.Sprintf(`
listen: 127.0.0.1:1
accounts: [nobody]
allow: [127.0.0.2]
tls: {cert: %q, key: %q, require: true}
backend: {address: "127.0.0.1:2", user: other, password: not-for-the-log, tls: unverified}
locks: {store: redis, table: other.locks, url: "redis://:not-for-the-log@127.0.0.1:3", lease: 7s}
limits: {connections: 1, own_connections: 3, handshake: 7s, drain: 7s}
audit: {path: %q, max_size: 1MiB, keep: 7}
admin: {listen: "127.0.0.1:4"}
protect:
%s`, certs.Cert, certs.Key, s.AuditPath+"-other", s.rules("lock", 10))); failure != "" {
		t.Fatal(failure)
	}
	wantRefusal(t, s.connect().try(opsTake, 1, "a"), opsBounds)
	warnings := s.logged(warning)
	if len(warnings) != 1 || strings.Contains(s.Log(), "not-for-the-log") {
		t.Fatalf("want one warning and no password in:\n%s", s.Log())
	}
	// The manual has every key, so a new one fails here until a reload applies it or names it.
	applied := []string{"protect", "locks.hold", "locks.wait", "limits.statement_size", "limits.nesting"}
	for _, key := range opsDocumentedKeys(t) {
		named := slices.ContainsFunc(warnings[0].Keys, func(k string) bool { return k == key || strings.HasPrefix(key, k+".") })
		if named == slices.Contains(applied, key) {
			t.Errorf("%s: named is %t in %v", key, named, warnings[0].Keys)
		}
	}
}

// opsDocumentedKeys lists the keys in the configuration page's tables, except those of a rule.
func opsDocumentedKeys(t *testing.T) (keys []string) {
	page, err := os.ReadFile("../docs/configuration.md")
	must(t, err)
	for table := range strings.SplitSeq(string(page), "\n\n") {
		if strings.HasPrefix(table, "| Key |") {
			for _, row := range strings.Split(table, "\n| `")[1:] {
				key, _, _ := strings.Cut(row, "`")
				keys = append(keys, key)
			}
		}
	}
	if len(keys) == 0 {
		t.Fatal("the configuration page has no table of keys")
	}
	return keys
}

func TestReloadReopensTheAuditLog(t *testing.T) {
	t.Parallel()
	s := openOpsShop(t, "lock", testbed.ProxyConfig{Database: testbed.Databases(t)[0]})
	must(t, os.Rename(s.AuditPath, s.AuditPath+".old"))
	if s.hangUp("protect: [") == "" {
		t.Fatal("a broken file was taken")
	}
	s.connect().do(opsTake, 1, "a")
	must(t, s.Stop())
	if records, err := s.Audit(); err != nil || len(records) != 1 {
		t.Errorf("the new file has %+v (%v), want one record", records, err)
	}
}
