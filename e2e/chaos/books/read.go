package books

import (
	"bufio"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"os"
	"strings"
)

// Schema returns the statements that make one mode's tables, with an empty shelf.
// No unique index helps the proxy.
//
// Stock only falls between deliveries, so what each delivery found on the shelf
// gives the lowest that it has ever been, with no trigger and no sampling.
func Schema(mode string) []string {
	return []string{
		"CREATE TABLE stock_" + mode + " (id INT PRIMARY KEY, qty INT NOT NULL)",
		"INSERT INTO stock_" + mode + " VALUES (1, 0)",
		"CREATE TABLE deliveries_" + mode + " (id SERIAL, found INT NOT NULL, units INT NOT NULL)",
		"CREATE TABLE orders_" + mode + " (id SERIAL, attempt BIGINT NOT NULL)",
		"CREATE TABLE redemptions_" + mode + ` (id BIGINT AUTO_INCREMENT PRIMARY KEY, attempt BIGINT NOT NULL,
			user_id BIGINT NOT NULL, voucher_id INT NOT NULL, KEY (user_id, voucher_id))`,
	}
}

// ReadTables fills in what the database holds. db must not go through a proxy.
func (s *Shop) ReadTables(ctx context.Context, db *sql.DB) (err error) {
	if err := db.QueryRowContext(ctx, "SELECT qty, LEAST(qty, lowest), delivered FROM stock_"+s.Mode+
		", (SELECT MIN(found) lowest, SUM(units) delivered FROM deliveries_"+s.Mode+") d").Scan(&s.Left, &s.Lowest, &s.Delivered); err != nil {
		return err
	}
	if err := db.QueryRowContext(ctx, "SELECT COUNT(*) FROM (SELECT 1 FROM redemptions_"+s.Mode+
		" GROUP BY user_id, voucher_id HAVING COUNT(*) > 1) r").Scan(&s.Repeaters); err != nil {
		return err
	}
	if s.Orders, err = rowsByAttempt(ctx, db, "orders_"+s.Mode); err != nil {
		return err
	}
	s.Redemptions, err = rowsByAttempt(ctx, db, "redemptions_"+s.Mode)
	return err
}

func rowsByAttempt(ctx context.Context, db *sql.DB, table string) (map[int64]int, error) {
	rows, err := db.QueryContext(ctx, "SELECT attempt FROM "+table)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	counts := map[int64]int{}
	for rows.Next() {
		var attempt int64
		if err := rows.Scan(&attempt); err != nil {
			return nil, err
		}
		counts[attempt]++
	}
	return counts, rows.Err()
}

// Audit is what the proxies' logs say of one stock.
type Audit struct {
	// Taken is in units, and the others count records.
	Taken              int64
	Merged, LeasesLost int
}

// ReadAudit adds one audit file to s.Audit. Only its last line may be torn.
func (s *Shop) ReadAudit(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	var torn error
	lines := bufio.NewScanner(file)
	for lines.Scan() {
		if torn != nil {
			return errors.Join(errors.New(path+" is damaged"), torn)
		}
		var record struct {
			Table, Outcome string
			Change         int64
			Merged         int
			LeaseLost      bool `json:"lease_lost"`
		}
		if torn = json.Unmarshal(lines.Bytes(), &record); torn != nil || !strings.HasSuffix(record.Table, ".stock_"+s.Mode) {
			continue
		}
		if record.Outcome == "committed" {
			s.Audit.Taken -= record.Change
		}
		if record.Outcome == "committed" && record.Merged > 1 {
			s.Audit.Merged++
		}
		if record.LeaseLost {
			s.Audit.LeasesLost++
		}
	}
	return lines.Err()
}
