//go:build clients

package clients

import (
	"fmt"
	"os/exec"
	"regexp"
	"testing"

	"stockgate/internal/testbed"
)

const sysbenchEvents = 50

func (s *site) sysbench(t *testing.T, args ...string) string {
	return mustRun(t, exec.CommandContext(t.Context(), "sysbench", append([]string{
		"oltp_read_write", "--mysql-host=127.0.0.1", "--mysql-port=" + s.port(), "--mysql-db=" + s.schema,
		"--mysql-user=" + s.db.User, "--mysql-password=" + s.db.Password,
		"--table-size=500", "--rand-seed=1", "--time=0", fmt.Sprint("--events=", sysbenchEvents),
	}, args...)...))
}

// sysbenchCopy copies a prepared table, since preparing ignores the seed.
func sysbenchCopy(t *testing.T, from *site) *site {
	return newSite(t, from.db, "CREATE TABLE stock (id INT PRIMARY KEY, qty INT NOT NULL)",
		"CREATE TABLE sbtest1 LIKE "+from.schema+".sbtest1", "INSERT INTO sbtest1 SELECT * FROM "+from.schema+".sbtest1")
}

func sysbenchCount(report, name string) string {
	if match := regexp.MustCompile(name + `: +(\d+)`).FindStringSubmatch(report); match != nil {
		return match[1]
	}
	return "none in:\n" + report
}

func TestSysbench(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		prepared := newSite(t, db)
		prepared.sysbench(t, "prepare")
		for _, prepares := range []string{"--db-ps-mode=auto", "--db-ps-mode=disable"} {
			direct := sysbenchCopy(t, prepared)
			direct.sysbench(t, prepares, "run")
			for _, rule := range []struct {
				name, yaml string
				covers     bool
			}{
				{"other table", "- {table: shop.stock, column: qty}", false},
				{"k", "- {table: shop.sbtest1, column: k}", true},
			} {
				t.Run(prepares+"/"+rule.name, func(t *testing.T) {
					s := sysbenchCopy(t, prepared).protect(t, rule.yaml)
					// With one thread and one seed, every run sends the same statements.
					expect(t, "errors", sysbenchCount(s.sysbench(t, prepares, "run"), "ignored errors"), "0")
					const rows = "SELECT CONCAT(COUNT(*), ' ', SUM(CRC32(CONCAT_WS(',', id, k, c, pad)))) FROM sbtest1"
					expect(t, "rows", s.value(t, rows), direct.value(t, rows))

					// Threads deadlock now and then, as they do directly. Any other error ends the run.
					report := s.sysbench(t, prepares, "--threads=4", "--mysql-ignore-errors=1213", "run")
					expect(t, "transactions", sysbenchCount(report, "transactions"), fmt.Sprint(sysbenchEvents))
					expect(t, "reconnects", sysbenchCount(report, "reconnects"), "0")
					expect(t, "audited changes", s.audited(t) > 0, rule.covers)
				})
			}
		}
	})
}
