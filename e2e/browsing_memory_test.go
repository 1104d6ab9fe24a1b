package e2e

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"stockgate/internal/testbed"
)

var browsingRows = flag.Int("browsing.rows", 2*browsingFull, "how many protected rows TestBrowsingManyRows reads")

const browsingFull = 100_000

// An app reads every row, in pages and then at once. The proxy must forget most of
// them, and must not then take a stale write for a restock.
func TestBrowsingManyRows(t *testing.T) {
	rows := max(*browsingRows, 2*browsingFull)
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		t.Parallel()
		shop := openBrowsingShop(t, db, 10)
		for have := 2; have < rows; have *= 2 {
			if _, err := shop.direct.Exec("INSERT INTO stock SELECT id + ?, qty FROM stock WHERE id <= ?", have, rows-have); err != nil {
				t.Fatal(err)
			}
		}
		// What is remembered does not depend on the server, so each takes one kind of app.
		connections := "dedicated"
		if db.Flavor == testbed.MariaDB {
			connections = "pooled"
		}
		shop.protect(1, "remember: 10m, connections: "+connections, "")
		shop.crowd(1, func(_ int, v browsingVisitor) error {
			if err := shop.readEveryRow(v, rows, connections); err != nil {
				return err
			}
			return errors.Join(shop.writeStale(v, 1), shop.writeStale(v, rows/2), shop.writeStale(v, rows))
		})
	})
}

// readEveryRow fails if the proxy goes on growing once its memory of reads is full,
// which it is after browsingFull rows.
func (s *browsingShop) readEveryRow(v browsingVisitor, rows int, connections string) error {
	const page = 1000
	var full int
	for from := 0; from < rows; from += page {
		err := v.say(fmt.Sprintf("SELECT id, qty FROM stock WHERE id > %d ORDER BY id LIMIT %d", from, page))
		if err == nil && from == browsingFull {
			full, err = browsingRSS(s.proxies[0])
		}
		if err != nil {
			return err
		}
	}
	if err := v.say("SELECT id, qty FROM stock"); err != nil {
		return err
	}
	peak, err := browsingRSS(s.proxies[0])
	s.t.Logf("%s: a peak of %d MiB after %d rows, and of %d MiB after %d", connections, full, browsingFull, peak, rows)
	if peak > full*3/2 {
		s.t.Errorf("%s: the proxy grew from %d MiB to %d MiB", connections, full, peak)
	}
	return err
}

// writeStale sells from a row that the visitor read as 10, and others have since sold down.
func (s *browsingShop) writeStale(v browsingVisitor, id int) error {
	if _, err := s.direct.Exec("UPDATE stock SET qty = 3 WHERE id = ?", id); err != nil {
		return err
	}
	if err := v.set(id, 9); !browsingRefused(err) {
		return errors.Join(fmt.Errorf("a stale write to row %d was not refused", id), err)
	}
	return nil
}

// browsingRSS returns a proxy's peak resident memory in MiB.
func browsingRSS(proxy *testbed.Proxy) (int, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", proxy.PID()))
	if err != nil {
		return 0, err
	}
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	var kib int
	_, err = fmt.Sscan(peak, &kib)
	return kib >> 10, err
}
