package e2e

// The shop of TestWhatCommitsDirectlyCommits: the manual's recipes, and the statements that an app sends to each.
//
// Each run has rows of its own, whose ids start at a multiple of promiseIDs. In a statement, #7 is that run's id 7.
// Items and coupons are #1 to #3. Each line has an owner, such as its order, in an indexed column:
//
//	#1      has one line, and belongs to the transaction that locks gaps
//	#2, #3  have none yet, and are shared by the other transactions
//	#4, #5  never have any
//	#8      has a line that nobody writes, and that ends the gap
//	#9      has an old line for each connection to change

const promiseIDs = 1000

const promiseRules = `
- table: shop.stock
  column: qty
- table: shop.order_lines
  total: SUM(qty)
  per: [item_id]
  join: shop.orders o ON o.id = order_lines.order_id
  where: o.paid = 0 AND o.updated_at > (SELECT MAX(updated_at) FROM orders) - INTERVAL 1 YEAR
  max: (SELECT s.qty FROM shop.stock s WHERE s.id = order_lines.item_id)
- table: shop.fk_lines
  total: SUM(qty)
  per: [item_id]
  join: shop.fk_orders o ON o.id = fk_lines.order_id
  where: o.paid = 0 AND o.updated_at > NOW() - INTERVAL 15 MINUTE
  max: (SELECT s.qty FROM shop.stock s WHERE s.id = fk_lines.item_id)
- table: shop.uses
  total: COUNT(*)
  per: [coupon_id]
  max: (SELECT NULLIF(c.usage_limit, 0) FROM shop.coupons c WHERE c.id = uses.coupon_id)
- table: shop.fk_uses
  total: COUNT(*)
  per: [coupon_id]
  max: (SELECT NULLIF(c.usage_limit, 0) FROM shop.fk_coupons c WHERE c.id = fk_uses.coupon_id)
- table: shop.ledger
  total: SUM(amount)
  per: [account_id]
- table: shop.vouchers
  once_per: [user_id, voucher_id]
  where: status <> 'cancelled'
- table: shop.bookings
  once_per: [room_id]
  during: [starts_at, ends_at]
`

// promiseTable is a table, the rows that a run starts with, and the columns that must end the same.
type promiseTable struct{ name, definition, columns, rows string }

// promiseTables has each parent before its children.
var promiseTables = []promiseTable{
	{"stock", "qty INT NOT NULL", "id, qty", "(#1, 1000000), (#2, 1000000), (#3, 1000000)"},
	promiseOrders("orders"),
	promiseOrders("fk_orders"),
	promiseLines("order_lines", "KEY (order_id)"),
	promiseLines("fk_lines", "FOREIGN KEY (order_id) REFERENCES fk_orders (id)"),
	promiseCoupons("coupons"),
	promiseCoupons("fk_coupons"),
	promiseUses("uses", "KEY (coupon_id)"),
	promiseUses("fk_uses", "FOREIGN KEY (coupon_id) REFERENCES fk_coupons (id)"),
	{
		"ledger", "batch_id INT, account_id INT, amount INT, KEY (batch_id), KEY (account_id)", "id, batch_id, account_id, amount",
		promiseOldLines("($id, $owner, #1, -1)") + ", (#31, #8, #1, 1000000), (#32, #8, #2, 1000000), (#33, #8, #3, 1000000)",
	},
	{
		"vouchers", "user_id INT, voucher_id INT, status VARCHAR(9), KEY (user_id, voucher_id)", "id, user_id, voucher_id, status",
		promiseOldLines("($id, $owner, $id, 'new')"),
	},
	{
		"bookings", "room_id INT, starts_at DATETIME, ends_at DATETIME, KEY (room_id)", "id, room_id, starts_at, ends_at",
		promiseOldLines("($id, $owner, $starts, $ends)"),
	},
}

// promiseOrders has one order that has expired, so that an update can bring its lines into the total.
func promiseOrders(name string) promiseTable {
	return promiseTable{
		name, "paid INT DEFAULT 0, edits INT DEFAULT 0, updated_at DATETIME", "id, paid, edits, updated_at",
		"(#1, 0, 0, '2099-01-01'), (#2, 0, 0, '2099-01-01'), (#3, 0, 0, '2001-01-01'), (#8, 0, 0, '2099-01-01'), (#9, 0, 0, '2099-01-01')",
	}
}

func promiseLines(name, key string) promiseTable {
	return promiseTable{name, "order_id INT, item_id INT, qty INT, KEY (item_id), " + key, "id, order_id, item_id, qty", promiseOldLines("($id, $owner, #1, 2)")}
}

// promiseCoupons has one unlimited coupon.
func promiseCoupons(name string) promiseTable {
	return promiseTable{name, "usage_limit INT, edits INT", "id, usage_limit, edits", "(#1, 1000000, 0), (#2, 1000000, 0), (#3, 0, 0)"}
}

func promiseUses(name, key string) promiseTable {
	return promiseTable{name, "order_id INT, coupon_id INT, discount INT, KEY (order_id), " + key, "id, order_id, coupon_id, discount", promiseOldLines("($id, $owner, #1, 5)")}
}

// promiseRecipe has the statements of one recipe. $owner and $item are the connection's, $id is a new line's id,
// $old is the id of the connection's old line, and $starts and $ends are a period that only line $id has.
type promiseRecipe struct {
	// lines is the table of the total, and owner its column for gap locks.
	lines, owner string
	// parent is the table that lockParent and editParent write.
	parent     string
	foreignKey bool
	// limitTable is read for the bound, if it is not the parent.
	limitTable string

	reads      []string
	lockParent string
	editParent []string
	add, edit  []string
}

// promiseRecipes has the manual's reservations twice, since they have the most ways to lock.
var promiseRecipes = []promiseRecipe{
	reservationRecipe("order_lines", "orders", false),
	reservationRecipe("order_lines", "orders", false),
	reservationRecipe("fk_lines", "fk_orders", true),
	couponRecipe("uses", "coupons", false),
	couponRecipe("fk_uses", "fk_coupons", true),
	{
		lines: "ledger", owner: "batch_id",
		reads: []string{"SELECT SUM(amount) FROM ledger WHERE account_id = {$item}"},
		add: []string{
			"INSERT INTO ledger (id, batch_id, account_id, amount) VALUES ({$id}, {$owner}, {$item}, {-3})",
			"INSERT INTO ledger (id, batch_id, account_id, amount) VALUES ({$id}, {$owner}, {#2}, {-3}), ({$id} + 500, {$owner}, {#1}, {3})",
		},
		edit: []string{
			"UPDATE ledger SET amount = amount - {2} WHERE id = {$old}",
			"INSERT INTO ledger (id, batch_id, account_id, amount) VALUES ({$old}, {#9}, {#1}, {-1}) ON DUPLICATE KEY UPDATE amount = amount - 1",
		},
	},
	{
		lines: "vouchers", owner: "user_id",
		add: []string{
			"INSERT INTO vouchers (id, user_id, voucher_id, status) VALUES ({$id}, {$owner}, {$id}, 'new')",
			"INSERT INTO vouchers (id, user_id, voucher_id, status) VALUES ({$id}, {$owner}, {$id}, 'new') ON DUPLICATE KEY UPDATE status = 'new'",
		},
		edit: []string{
			"UPDATE vouchers SET status = {'cancelled'} WHERE id = {$old}",
			"UPDATE vouchers SET voucher_id = {$id} WHERE id = {$old}",
		},
	},
	{
		lines: "bookings", owner: "room_id",
		add:  []string{"INSERT INTO bookings (id, room_id, starts_at, ends_at) VALUES ({$id}, {$owner}, {$starts}, {$ends})"},
		edit: []string{"UPDATE bookings SET starts_at = {$starts}, ends_at = {$ends} WHERE id = {$old}"},
	},
}

func reservationRecipe(lines, orders string, foreignKey bool) promiseRecipe {
	insert := "INSERT INTO " + lines + " (id, order_id, item_id, qty) VALUES "
	return promiseRecipe{
		lines: lines, owner: "order_id", parent: orders, foreignKey: foreignKey, limitTable: "stock",
		reads:      []string{"SELECT qty FROM stock WHERE id = {$item}", "SELECT paid FROM " + orders + " WHERE id = {$owner}"},
		lockParent: "SELECT paid FROM " + orders + " WHERE id = {$owner} FOR UPDATE",
		editParent: []string{
			"UPDATE " + orders + " SET edits = edits + 1 WHERE id = {$owner}",
			"UPDATE " + orders + " SET updated_at = {'2099-06-01 00:00:00'} WHERE id = {$owner}",
			"UPDATE " + orders + " SET paid = {1} WHERE id = {$owner}",
		},
		add: []string{
			insert + "({$id}, {$owner}, {$item}, {1})",
			insert + "({$id}, {$owner}, {#2}, {1}), ({$id} + 500, {$owner}, {#1}, {2})",
			insert + "({$id}, {$owner}, {$item}, {1}) ON DUPLICATE KEY UPDATE qty = qty + 1",
		},
		edit: []string{
			"UPDATE " + lines + " SET qty = qty + {1} WHERE id = {$old}",
			"UPDATE " + lines + " SET item_id = {$item} WHERE id = {$old}",
			insert + "({$old}, {#9}, {#1}, {1}) ON DUPLICATE KEY UPDATE qty = qty + 1",
		},
	}
}

func couponRecipe(uses, coupons string, foreignKey bool) promiseRecipe {
	insert := "INSERT INTO " + uses + " (id, order_id, coupon_id, discount) VALUES "
	return promiseRecipe{
		lines: uses, owner: "order_id", parent: coupons, foreignKey: foreignKey,
		reads:      []string{"SELECT usage_limit FROM " + coupons + " WHERE id = {$item}"},
		lockParent: "SELECT usage_limit FROM " + coupons + " WHERE id = {$item} FOR UPDATE",
		editParent: []string{
			"UPDATE " + coupons + " SET edits = edits + 1 WHERE id = {$item}",
			"UPDATE " + coupons + " SET usage_limit = usage_limit * 2 WHERE id = {$item}",
		},
		add: []string{insert + "({$id}, {$owner}, {$item}, {5})"},
		edit: []string{
			"UPDATE " + uses + " SET coupon_id = {$item} WHERE id = {$old}",
			insert + "({$old}, {#9}, {$item}, {5}) ON DUPLICATE KEY UPDATE discount = discount + 1",
		},
	}
}

// tables lists what the recipe's rule reads.
func (r promiseRecipe) tables() []string {
	tables := []string{r.lines}
	if r.parent != "" {
		tables = append(tables, r.parent)
	}
	if r.limitTable != "" {
		tables = append(tables, r.limitTable)
	}
	return tables
}

// gapLocks lists statements that lock the gap in which the other connections insert.
func (r promiseRecipe) gapLocks() []string {
	from := " FROM " + r.lines + " WHERE " + r.owner
	return []string{
		"DELETE" + from + " = {#1}",
		"DELETE" + from + " BETWEEN {#4} AND {#5}",
		"SELECT id" + from + " = {#4} FOR UPDATE",
	}
}
