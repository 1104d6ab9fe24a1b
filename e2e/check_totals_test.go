package e2e

import (
	"strings"
	"testing"

	"stockgate/internal/commands/check"
)

const checkReservation = "table: shop.line, total: SUM(qty), per: [item], join: 'shop.sale o ON o.code = line.sale', "

var checkTotalsSchema = []string{
	"CREATE TABLE sale (id INT PRIMARY KEY, code INT, state VARCHAR(9), qty INT, at DATETIME)",
	"CREATE TABLE line (id INT PRIMARY KEY, sale INT, item INT, qty INT)",
	"INSERT INTO stock VALUES (1, 2, 0), (2, 9, 0)",
	"INSERT INTO sale VALUES (1, 1, 'unpaid', 0, '2001-01-01'), (2, 2, 'paid', 0, '2001-01-01')",
	"INSERT INTO line VALUES (1, 1, 1, 3), (2, 1, 2, 9), (3, 2, 2, 5), (4, 1, NULL, -1)",
}

func TestCheckNamesABadExpressionOfATotal(t *testing.T) {
	eachCheckSite(t, checkTotalsSchema, func(t *testing.T, s *checkSite) {
		s.write(checkReservation+"where: o.stat = 1",
			"table: shop.line, total: SUM(qyt)",
			"table: shop.line, total: COUNT(*), per: [item], max: '(SELECT s.qyt FROM stock s WHERE s.id = line.item)'",
			"table: shop.line, total: COUNT(*), per: [sale], max: '(SELECT qty FROM stock WHERE id = sale)'",
			"table: shop.line, total: COUNT(id), per: [sale], max: qty + qty",
			"table: shop.line, once_per: [item, sale], join: 'shop.sales o ON o.id = line.sale'",
			"table: shop.sale, once_per: [code], during: [at, state]",
			"table: shop.stock, column: qty, min: '0,5'",
			checkReservation+"where: o.id = 1, max: '(SELECT qty FROM absent)'")
		s.want(nil, `5 error schema: .sale" has no column "stat"; did you mean "state"?`, `6 error schema: did you mean "qty"?`,
			"7 error schema: Unknown column 's.qyt'", "8 error schema: write line.sale", "9 error schema: differs within a group",
			`10 error schema: did you mean "sale"?`, "11 error schema: is of type VARCHAR", "12 error schema: it has a comma", "13 error schema: absent")
	})
}

func TestCheckReadsGroupsAndGivesTheirIndexes(t *testing.T) {
	eachCheckSite(t, checkTotalsSchema, func(t *testing.T, s *checkSite) {
		const stock = "max: '(SELECT s.qty FROM stock s WHERE s.id = line.item)'"
		s.write(checkReservation + "where: o.state = 'unpaid', " + stock)
		const oversold = `5 warning out_of_bounds: 1 group out of bounds already, such as item="1" total="3"`
		s.want(s.seeingAll(), oversold, "5 warning no_index: (item)", "5 warning no_index: (sale)", "5 warning no_index: (code)")
		for _, f := range decodeJSON[check.Report](t, s.run(0, "--json")).Findings {
			if _, statement, found := strings.Cut(f.Cause, "; run "); found {
				s.do(strings.ReplaceAll(statement, "`shop`.", "shop."))
			}
		}
		s.want(s.seeingAll(), oversold)

		s.do("CREATE TRIGGER shop.reopen BEFORE UPDATE ON shop.sale FOR EACH ROW SET NEW.state = 'unpaid'")
		s.write(checkReservation+"where: o.state = 'unpayed', "+stock,
			checkReservation+"where: o.at > NOW() - INTERVAL 5 MINUTE, "+stock,
			"table: shop.line, total: SUM(-qty)",
			"table: shop.line, total: COUNT(*), per: [item]",
			"table: shop.line, total: SUM(id), per: [item], min: '(SELECT s.qty FROM stock s WHERE s.id >= line.item)', "+stock)
		s.want(s.seeingAll(), "5 warning no_rows: unpayed", "5 warning trigger: shop.sale.state", `7 warning out_of_bounds: total="-16"`,
			"8 warning unused: give it a max", "9 error subquery: min: the subquery returns more than one row")
	})
}

func TestCheckReadsBookingsAndStates(t *testing.T) {
	eachCheckSite(t, []string{
		"CREATE TABLE stays (id INT PRIMARY KEY, room INT, first INT, last INT, KEY (room))",
		"INSERT INTO stays VALUES (1, 1, 1, 3), (2, 1, 3, 5), (3, 2, 1, NULL), (4, 2, 7, 8), (5, 3, 1, 9)",
		"CREATE TABLE seats (id INT PRIMARY KEY, note VARCHAR(9), raw VARBINARY(9), kind ENUM('free', 'sold'))",
		"INSERT INTO seats VALUES (1, 'free', '1e2', 'free'), (2, ' 1.5', '', NULL)",
		"CREATE TABLE moves (id INT PRIMARY KEY, seat INT, stay INT, n INT, " +
			"FOREIGN KEY (seat) REFERENCES seats (id) ON DELETE CASCADE, CONSTRAINT of_stay FOREIGN KEY (stay) REFERENCES stays (id) ON DELETE CASCADE)",
	}, func(t *testing.T, s *checkSite) {
		s.write("table: shop.stays, once_per: [room], during: [first, last]", "table: shop.seats, column: note, min: 1",
			"table: shop.seats, column: raw", "table: shop.seats, column: kind", "table: shop.moves, total: SUM(n), per: [seat], where: n <> 0")
		s.want(s.seeingAll(), "5 warning overlaps: 2 rows overlapping another already",
			`6 warning state: 1 row with text that is no number, such as id="1" note="free". Such a value is protected as a state`,
			"8 warning state: kind is an ENUM, which does not count; write state in place of column",
			"9 warning cascade: `of_stay` is ON DELETE CASCADE")
		s.do("CREATE TABLE shop.links (room INT, first INT, last INT, at DATETIME, KEY (room))")
		s.do("INSERT INTO shop.links VALUES (1, 1, 3, NOW()), (1, 1, 3, NOW()), (1, 3, 5, NOW())")
		s.write("table: shop.links, once_per: [room], during: [first, last], where: at > (SELECT MAX(at) FROM links) - INTERVAL 1 DAY")
		s.want(s.seeingAll(), `5 warning overlaps: 1 row overlapping another already, such as room="1" first="1" last="3"`, "5 warning no_index: (at)")
		s.write("table: shop.moves, column: stay")
		s.want(s.seeingAll(), "5 warning state: is in the foreign key `of_stay`")
		s.write("table: shop.seats, state: note", "table: shop.seats, state: kind, mode: rewrite", "table: shop.moves, state: stay")
		s.want(s.seeingAll())
	})
}
