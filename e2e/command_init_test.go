package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"stockgate/internal/testbed"
)

// runInit runs init as the server's administrator, and returns the file and what was printed.
// It then creates the account as printed, with which check must find no error.
func runInit(t *testing.T, s *checkSite, more ...string) (file, printed string) {
	t.Helper()
	path, account := filepath.Join(t.TempDir(), "stockgate.yaml"), testbed.Name("new")
	args := append([]string{"init", "-o", path, "--account", account, s.db.DSN(s.db.Addr, s.shop, "")}, more...)
	printed = runStockgate(t, args...)
	written, err := os.ReadFile(path)
	must(t, err)
	if file = string(written); strings.Contains(file+printed, s.db.Password) {
		t.Errorf("the password is in:\n%s%s", file, printed)
	}
	s.account(account)
	for _, grant := range regexp.MustCompile(`GRANT .*`).FindAllString(printed, -1) {
		_, err := s.admin.Exec(grant)
		must(t, err)
	}
	runStockgateWith(t, []string{"STOCKGATE_DB_PASSWORD=not-for-the-report"}, 0, "check", "--config", path)

	wantText(t, runStockgateWith(t, nil, 1, args...), "init overwrites nothing")
	if again, err := os.ReadFile(path); err != nil || string(again) != file {
		t.Errorf("a second init changed the file: %v", err)
	}
	return strings.ReplaceAll(file, s.shop, "shop"), strings.ReplaceAll(printed, s.shop, "shop")
}

func TestInitKnowsAShopUnderAnyPrefixAndTellsOfItsSettings(t *testing.T) {
	eachCheckSite(t, []string{
		"CREATE TABLE x_posts (ID INT PRIMARY KEY, post_status CHAR(20))",
		"CREATE TABLE x_postmeta (meta_id INT PRIMARY KEY, post_id INT, meta_key CHAR(20), meta_value TEXT)",
		"CREATE TABLE x_options (option_name CHAR(64) PRIMARY KEY, option_value TEXT)",
		"INSERT INTO x_options VALUES ('woocommerce_hold_stock_minutes', '')",
	}, func(t *testing.T, s *checkSite) {
		_, printed := runInit(t, s) // which is WordPress alone
		wantText(t, printed, "no shop that stockgate knows")

		s.do("CREATE TABLE shop.x_wc_reserved_stock (order_id INT, product_id INT, stock_quantity DOUBLE, expires DATETIME, PRIMARY KEY (order_id, product_id))")
		file, printed := runInit(t, s)
		wantText(t, printed, "1 rule in observe mode", "WooCommerce 11, with the prefix x_", `Turn on "Hold stock"`, "Left out: 1 rule", "GRANT SELECT ON `shop`.`x_postmeta` TO")
		wantText(t, file, "FROM x_postmeta m", "mode: observe", "# Left out: where:", "x_wc_orders")

		s.do("UPDATE shop.x_options SET option_value = '60'")
		file, printed = runInit(t, s, "--enforce")
		if wantText(t, printed, "1 rule enforced"); strings.Contains(printed, "Hold stock") || strings.Contains(file, "mode: observe") {
			t.Errorf("want no advice, and no rule that only observes, in:\n%s%s", printed, file)
		}
	})
}

func TestInitWritesNoRuleThatHasNotRunOnTheShop(t *testing.T) {
	eachCheckSite(t, []string{
		"CREATE TABLE cataloginventory_stock_item (id INT PRIMARY KEY, qty INT, backorders INT)",
		"CREATE TABLE salesrule_coupon (coupon_id INT PRIMARY KEY, times_used INT, usage_limit INT)",
	}, func(t *testing.T, s *checkSite) {
		file, printed := runInit(t, s, "--enforce")
		wantText(t, printed, "with no rules yet", "no shop that stockgate knows", "1 candidate as comments", "GRANT SELECT ON `shop`.* TO", "stockgate rehearse --config")
		wantText(t, file, "protect: []", "# - table: shop.stock # column: qty # mode: observe")

		s.do("CREATE TABLE shop.inventory_reservation (reservation_id INT PRIMARY KEY, quantity INT)")
		_, printed = runInit(t, s, "--enforce")
		wantText(t, printed, "with no rules yet", "stockgate has no rules for Magento 2", "stockgate rehearse --config")
	})
}

// logOfRequests runs each request on the server, and writes a general log in which each has a connection of its own.
func logOfRequests(t *testing.T, s *checkSite, requests ...string) (path string) {
	t.Helper()
	var log strings.Builder
	for i, request := range requests {
		fmt.Fprintf(&log, "2030-01-01T09:00:00.000000Z\t%5d Connect\tapp@localhost on %s using TCP/IP\n", i+1, s.shop)
		for statement := range strings.SplitSeq(request, "; ") {
			s.do(statement)
			fmt.Fprintf(&log, "2030-01-01T09:00:00.000000Z\t%5d Query\t%s\n", i+1, statement)
		}
	}
	path = filepath.Join(t.TempDir(), "general.log")
	must(t, os.WriteFile(path, []byte(log.String()), 0o600))
	return path
}

func TestSuggestedLimitsStopAnOversell(t *testing.T) {
	eachCheckSite(t, []string{
		"CREATE TABLE goods (id INT PRIMARY KEY, onHand INT, promised INT, tracked INT)", "INSERT INTO goods VALUES (4, 3, 0, 1)",
		"CREATE TABLE guests (id SERIAL PRIMARY KEY, event_id INT, deleted INT DEFAULT 0)",
		"CREATE TABLE moves (id SERIAL PRIMARY KEY, sku CHAR(3), n INT)", "INSERT INTO moves (sku, n) VALUES ('tea', 2)",
	}, func(t *testing.T, s *checkSite) {
		const (
			guest = "INSERT INTO guests (event_id) VALUES (7)"
			move  = "INSERT INTO moves (sku, n) VALUES ('tea', -1)"
			take  = "UPDATE goods SET promised = promised + %d WHERE id = 4 AND tracked = 1"
		)
		f := fmt.Sprintf
		log := logOfRequests(t, s,
			"SELECT COUNT(*) FROM guests WHERE event_id = 7 AND deleted = 0; "+guest,
			"SELECT SUM(n) FROM moves WHERE sku = 'tea'; "+move,
			"SELECT id FROM goods WHERE id = 4 AND promised < onHand; "+f(take, 1))
		suggested, stderr, err := runSuggest(t, nil, log)
		if err != nil {
			t.Fatalf("%v: %s", err, stderr)
		}
		_, printed := runInit(t, s, log)
		wantText(t, printed, "with no rules yet", "3 candidates as comments")

		enforced := strings.NewReplacer("\nprotect:", "", "    mode: observe\n", "").Replace(suggested)
		proxy := testbed.ProxyFor(t, testbed.ProxyConfig{Database: s.db, Store: "local", Protect: enforced})
		app := testbed.Open(t, s.db.DSN(proxy.Addr, s.shop, ""))
		s.do("DELETE FROM guests")
		for _, pair := range [][2]string{{guest, guest}, {move, move}, {f(take, 2), f(take, 1)}} {
			_, last := app.Exec(pair[0])
			if _, excess := app.Exec(pair[1]); last != nil || excess == nil || !strings.Contains(excess.Error(), "stockgate") {
				t.Errorf("%q gave %v and then %v, want a sale and a refusal under:\n%s", pair, last, excess, enforced)
			}
		}
	})
}
