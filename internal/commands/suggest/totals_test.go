package suggest

import (
	"slices"
	"strings"
	"testing"
)

func TestConditionsAndTotals(t *testing.T) {
	const (
		count   = "SELECT COUNT(*) FROM t WHERE event_id = 7 AND deleted = 0|INSERT INTO t (event_id, deleted) VALUES (7, 0)"
		perUser = "SELECT COUNT(*) FROM t WHERE a = 4 AND b = 5|INSERT INTO t (a, b) VALUES (4, 5)|"
		take    = "UPDATE goods SET n = n - 2 WHERE sku = 'k' AND tracked = '1'|"
		stock   = "s.goods n where tracked = 1"
	)
	for name, test := range map[string]struct{ log, want string }{
		"own condition":        {take, stock},
		"a key of 0 or 1":      {"UPDATE t SET n = n - 1 WHERE id = 5 AND site = 0|UPDATE t SET n = n - 1 WHERE id = 5 AND site = 1", "s.t n"},
		"states":               {"UPDATE t SET n = n - 1 WHERE id = 5 AND state IN ('on', 'new') AND gone IS NULL AND mail <> 'x'", "s.t n where state IN ('on', 'new') AND gone IS NULL"},
		"no limit from a name": {"SELECT id, capacity, promised FROM t WHERE id = 5 FOR UPDATE|UPDATE t SET promised = promised + 1 WHERE id = 5", "s.t promised"},
		"count":                {count, "s.t(event_id) where deleted = 0 max 1"},
		"several for a key":    {perUser + perUser + perUser, "s.t COUNT(*) per a,b"},
		"ledger":               {"SELECT 9 + COALESCE(SUM(n), 0) FROM t WHERE sku = 'k'|INSERT INTO t (sku, n) VALUES ('k', -1)", "s.t SUM(n) per sku"},
		"sum": {"SELECT SUM(n) FROM t WHERE trip_id = 1 AND status <> 'void'|INSERT INTO t (trip_id, n) VALUES (1, 2)",
			"s.t SUM(n) per trip_id where status <> 'void'"},
		"booking": {"SELECT COUNT(*) FROM t WHERE room = 4 AND a < '2030-01-09' AND z > '2030-01-02'|INSERT INTO t (room, z, a) VALUES (4, '2030-01-09', '2030-01-02')",
			"s.t(room) during a,z max 1"},
		"booking in Unix time": {"SELECT id, name FROM t WHERE a < '1893459600' AND z > '1893456000' AND room_id = '4'|" +
			"INSERT INTO t (a, z, room_id, stamp) VALUES ('1893456000', '1893459600', '4', 1893450000)", "s.t(room_id) during a,z max 1"},
		"booking through a join": {"SELECT E.id, title FROM t E, rooms R WHERE E.room_id = R.id AND a < 1893459600 AND z > 1893456000 AND E.room_id = 4|" +
			"INSERT INTO t (a, z, room_id) VALUES (1893456000, 1893459600, 4)", "s.t(room_id) during a,z max 1"},
		"booking within a day": {"SELECT 1 FROM t WHERE room = 4 AND day = '2030-01-09' AND a < '11:00' AND z > '09:30'|" +
			"INSERT INTO t (room, day, a, z) VALUES (4, '2030-01-09', '09:30', '11:00')", "s.t(room,day) during a,z max 1"},
		"a proxy's locks": {"SELECT owner, asks FROM x.locks WHERE lock_key = 'ab'|UPDATE x.locks SET asks = asks + 1 WHERE lock_key = 'ab'|" + take, stock},
		"a proxy's new locks": {"SELECT COUNT(*) FROM x.locks WHERE lock_key = 'ab'|INSERT INTO x.locks (lock_key) VALUES ('ab')|" +
			"INSERT INTO x.locks (lock_key, asks) VALUES ('ab', 1) ON DUPLICATE KEY UPDATE asks = asks - 1|" + take, stock},
	} {
		t.Run(name, func(t *testing.T) {
			_, text, loaded := analyze(t, inShop, logOf(strings.Split(test.log, "|")...))
			var got []string
			for _, r := range loaded {
				line := strings.Replace(r.Name(), r.Table.String()+".", r.Table.String()+" ", 1)
				for _, key := range [][2]string{{"during", strings.Join(r.During, ",")}, {"where", r.Where}, {"max", r.Max.SQL}} {
					if key[1] != "" {
						line += " " + key[0] + " " + key[1]
					}
				}
				got = append(got, line)
			}
			if !slices.Equal(got, strings.Split(test.want, "|")) {
				t.Errorf("got %q, want %q from:\n%s", got, test.want, text)
			}
		})
	}
}
