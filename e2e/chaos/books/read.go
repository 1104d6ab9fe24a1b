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

// Schema returns the statements that make one shop's tables, with an empty shelf.
// No unique index helps the proxy. The stock is qty plus the moves, and a shop uses only one of the two.
//
// Stock only falls between deliveries, so what each delivery found on the shelf
// gives the lowest that it has ever been, with no trigger and no sampling.
func Schema(name string) []string {
	return []string{
		"CREATE TABLE stock_" + name + " (id INT PRIMARY KEY, qty INT NOT NULL)",
		"INSERT INTO stock_" + name + " VALUES (1, 0)",
		"CREATE TABLE moves_" + name + " (id BIGINT AUTO_INCREMENT PRIMARY KEY, item INT NOT NULL, units INT NOT NULL, KEY (item, units))",
		"CREATE TABLE baskets_" + name + " (id BIGINT PRIMARY KEY, state VARCHAR(9) NOT NULL, made DATETIME(6) DEFAULT NOW(6), KEY (state))",
		"CREATE TABLE lines_" + name + " (basket BIGINT PRIMARY KEY, item INT NOT NULL, units INT NOT NULL)",
		"CREATE TABLE deliveries_" + name + " (id SERIAL, found INT NOT NULL, units INT NOT NULL)",
		"CREATE TABLE orders_" + name + " (id SERIAL, attempt BIGINT NOT NULL)",
		"CREATE TABLE hits_" + name + " (id SERIAL, page INT NOT NULL)",
		"CREATE TABLE redemptions_" + name + ` (id BIGINT AUTO_INCREMENT PRIMARY KEY, attempt BIGINT NOT NULL,
			user_id BIGINT NOT NULL, voucher_id INT NOT NULL, KEY (user_id, voucher_id))`,
	}
}

// ReadTables fills in what the database holds. db must not go through a proxy.
func (s *Shop) ReadTables(ctx context.Context, db *sql.DB) (err error) {
	if err := db.QueryRowContext(ctx, "SELECT qty, LEAST(qty, lowest), delivered FROM "+
		"(SELECT qty + (SELECT COALESCE(SUM(units), 0) FROM moves_"+s.Name+") qty FROM stock_"+s.Name+") s"+
		", (SELECT MIN(found) lowest, SUM(units) delivered FROM deliveries_"+s.Name+") d").Scan(&s.Left, &s.Lowest, &s.Delivered); err != nil {
		return err
	}
	if err := db.QueryRowContext(ctx, "SELECT COUNT(*) FROM (SELECT 1 FROM redemptions_"+s.Name+
		" GROUP BY user_id, voucher_id HAVING COUNT(*) > 1) r").Scan(&s.Repeaters); err != nil {
		return err
	}
	if s.Orders, err = rowsByAttempt(ctx, db, "orders_"+s.Name); err != nil {
		return err
	}
	s.Redemptions, err = rowsByAttempt(ctx, db, "redemptions_"+s.Name)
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
	// Ample and Scarce count committed takes by the room of the row, and Claims the orders that claimed it.
	Ample, Scarce, Claims int
	// RefusedOrders has the ids of the orders that came last before a refused take.
	RefusedOrders map[uint64]bool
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
		var r record
		if torn = json.Unmarshal(lines.Bytes(), &r); torn == nil && s.isStock(r.Table) {
			s.Audit.add(r)
		}
	}
	return lines.Err()
}

// isStock reports whether a table is one whose rule keeps the shop from overselling.
func (s *Shop) isStock(table string) bool {
	_, name, _ := strings.Cut(table, ".")
	return name == "stock_"+s.Name || name == "moves_"+s.Name || name == "lines_"+s.Name
}

type record struct {
	Kind, Table, Outcome, Room, Orders string
	Change                             int64
	Merged                             int
	LeaseLost                          bool `json:"lease_lost"`
	Inserted                           []struct{ ID uint64 }
}

func (a *Audit) add(r record) {
	if r.LeaseLost {
		a.LeasesLost++
	}
	switch {
	case r.Kind == "refusal" && r.Orders == "" && len(r.Inserted) > 0:
		if a.RefusedOrders == nil {
			a.RefusedOrders = map[uint64]bool{}
		}
		a.RefusedOrders[r.Inserted[len(r.Inserted)-1].ID] = true
	case r.Outcome == "committed":
		a.addTake(r)
	}
}

func (a *Audit) addTake(r record) {
	a.Taken -= r.Change
	if r.Merged > 1 {
		a.Merged++
	}
	if r.Orders != "" {
		a.Claims++
	}
	switch r.Room {
	case "ample":
		a.Ample++
	case "scarce":
		a.Scarce++
	}
}
