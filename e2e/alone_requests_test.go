package e2e

import (
	"fmt"
	"strings"
)

// aloneJobs are the requests that an app serves. One that is listed twice comes twice as often.
var aloneJobs = []func(*aloneApp){
	(*aloneApp).viewItem, (*aloneApp).viewItem, (*aloneApp).viewMany,
	(*aloneApp).buy, (*aloneApp).buy, (*aloneApp).buy, (*aloneApp).buy, (*aloneApp).buy, (*aloneApp).buy, (*aloneApp).buyCart,
	(*aloneApp).cancel, (*aloneApp).edit, (*aloneApp).restock, (*aloneApp).restockBlind,
	(*aloneApp).importCounts, (*aloneApp).changeState, (*aloneApp).changeState, (*aloneApp).maintain,
}

const (
	setQty   = "UPDATE stock SET qty = $1 WHERE id = $id"
	saveItem = "UPDATE stock SET sku = $sku, qty = $1, price = {5} WHERE id = $id"
)

func (a *aloneApp) anyItem() aloneCell { return pickOne(a.random, everyQty()...) }

// anyCount is mostly scarce, so that items keep selling out.
func (a *aloneApp) anyCount() int { return pickOne(a.random, 0, 1, 1, 2, 3, 4, 10, 200) }

func (a *aloneApp) anyCounts() (counts []aloneValue) {
	for _, item := range everyQty() {
		counts = append(counts, aloneValue{item, a.anyCount()})
	}
	return counts
}

func (a *aloneApp) readItem(item aloneCell, lock string) {
	columns := pickOne(a.random, "qty", "id, qty", "*")
	a.read("SELECT "+columns+" FROM stock WHERE "+spellWhere(a.random, "")+lock, item)
}

// anyLock returns what ends a read that a write will follow.
func (a *aloneApp) anyLock() string {
	if a.inTransaction && a.oneIn(2) {
		return " FOR UPDATE"
	}
	return ""
}

func (a *aloneApp) viewItem() {
	a.begin(false)
	item := a.anyItem()
	a.readItem(item, "")
	if a.oneIn(3) {
		a.send(forItem("INSERT INTO visits (item) VALUES ($id)", item.id))
	}
}

func (a *aloneApp) viewMany() {
	a.begin(false)
	if a.oneIn(2) {
		a.read(pickOne(a.random, "SELECT * FROM stock ORDER BY id", "SELECT sku, qty FROM stock ORDER BY qty, id LIMIT 20"), everyQty()...)
		return
	}
	a.summed = append(a.summed, a.conn)
	a.send(pickOne(a.random, "SELECT SUM(qty) FROM stock", "SELECT SUM(qty * price), COUNT(*) FROM stock WHERE qty > 0"))
}

// unitsOf returns how many a buyer wants of what is left.
func (a *aloneApp) unitsOf(left int) int {
	if a.hasStep {
		return 1
	}
	return min(1+a.random.IntN(3), left)
}

func (a *aloneApp) buy() {
	a.begin(false)
	item := a.anyItem()
	if a.oneIn(4) {
		a.readItem(item, "")
	}
	a.readItem(item, a.anyLock())
	left := a.peek(item)
	if left == 0 {
		a.send(forItem("UPDATE stock SET qty = qty - {1} WHERE id = $id AND qty >= {1}", item.id))
		return
	}
	orderFirst := a.oneIn(2)
	if orderFirst {
		a.order(item)
	}
	a.take(item, left)
	if !orderFirst {
		a.order(item)
	}
	if a.inTransaction && a.oneIn(6) {
		a.end("ROLLBACK")
		a.noteRollback()
	}
}

// buyCart reads two items at once, and orders those that are in stock.
func (a *aloneApp) buyCart() {
	a.begin(false)
	first := 1 + a.random.IntN(aloneItems-1)
	cart := []aloneCell{qtyOf(first), qtyOf(first + 1)}
	a.read("SELECT id, qty FROM stock WHERE id IN ($id, $next) ORDER BY id"+a.anyLock(), cart...)
	left := []int{a.peek(cart[0]), a.peek(cart[1])}
	if left[0]+left[1] > 0 {
		a.order(cart[0])
	}
	for i, item := range cart {
		if left[i] > 0 {
			a.take(item, left[i])
		}
	}
}

func (a *aloneApp) order(item aloneCell) {
	a.send(forItem("INSERT INTO orders (item) VALUES ($id)", item.id))
}

func (a *aloneApp) take(item aloneCell, left int) {
	units := a.unitsOf(left)
	after := aloneValue{item, left - units}
	if a.oneIn(2) {
		a.write(pickOne(a.random, setQty, setQty, saveItem, fmt.Sprintf("%s AND qty = {%d}", setQty, left)), after)
		return
	}
	guard := pickOne(a.random, "", fmt.Sprintf(" AND qty >= {%d}", units))
	a.move(item, -units, guard)
	if a.oneIn(3) && !a.savesAfterMove() {
		a.write(saveItem, after)
	}
}

func (a *aloneApp) move(item aloneCell, by int, guard string) {
	a.send(forItem(fmt.Sprintf("UPDATE stock SET qty = qty + {%d} WHERE id = $id%s", by, guard), item.id))
}

// change reads an item, and then writes a value.
func (a *aloneApp) change(shape string, item aloneCell, value int) {
	a.begin(a.poolReadsDiffer(item))
	a.readItem(item, a.anyLock())
	a.write(shape, aloneValue{item, value})
}

func (a *aloneApp) cancel() {
	item := a.anyItem()
	a.change(pickOne(a.random, setQty, saveItem), item, a.peek(item)+a.unitsOf(3))
	if a.inTransaction {
		a.setStatus(statusOf(item.id))
	}
}

// edit changes a price, or adds an item whose id is taken. An ORM saves the quantity too.
func (a *aloneApp) edit() {
	item, price := a.anyItem(), 1+a.random.IntN(9)
	switch a.random.IntN(4) {
	case 0:
		a.begin(false)
		a.send(forItem(fmt.Sprintf("UPDATE stock SET price = {%d} WHERE id = $id", price), item.id))
	case 1:
		a.begin(false)
		a.try(forItem("INSERT INTO stock (id, qty) VALUES ($id, {3})", item.id))
	default:
		a.change(strings.Replace(saveItem, "{5}", fmt.Sprintf("{%d}", price), 1), item, a.peek(item))
	}
}

func (a *aloneApp) restock() {
	item := a.anyItem()
	if a.oneIn(3) {
		a.begin(false)
		a.move(item, 1+a.random.IntN(3), "")
		return
	}
	a.change(pickOne(a.random, setQty, saveItem), item, a.anyCount())
}

func (a *aloneApp) restockBlind() {
	count := aloneValue{a.anyItem(), a.anyCount()}
	shape := pickOne(a.random, setQty, saveItem, "UPDATE stock SET qty = $1 WHERE sku = $sku")
	a.conn = a.blindConn(shape, count)
	a.begin(false)
	a.write(shape, count)
}

// importCounts sets every item's count, and may export them first.
func (a *aloneApp) importCounts() {
	counts := a.anyCounts()
	shape := pickOne(a.random,
		"INSERT INTO stock (id, qty) VALUES (1, $1), (2, $2), (3, $3), (4, $4) ON DUPLICATE KEY UPDATE qty = VALUES(qty)",
		"INSERT INTO stock (id, qty) SELECT * FROM staging s ON DUPLICATE KEY UPDATE qty = s.qty",
		"UPDATE stock s JOIN staging g USING (id) SET s.qty = g.qty",
	)
	if a.oneIn(2) {
		a.begin(a.poolReadsDiffer(everyQty()...))
		a.read("SELECT * FROM stock ORDER BY id", everyQty()...)
	} else {
		a.conn = a.blindConn(shape, counts...)
		a.begin(false)
	}
	a.send(fillValues("REPLACE INTO staging VALUES (1, $1), (2, $2), (3, $3), (4, $4)", counts))
	a.write(shape, counts...)
}

func (a *aloneApp) changeState() {
	order := statusOf(a.anyItem().id)
	a.begin(a.poolReadsDiffer(order))
	a.setStatus(order)
}

// setStatus may only look at the order, and may save the status that it has.
func (a *aloneApp) setStatus(order aloneCell) {
	a.read("SELECT "+pickOne(a.random, "status", "*")+" FROM orders WHERE id = $id"+a.anyLock(), order)
	if !a.oneIn(4) {
		shape := pickOne(a.random, "UPDATE orders SET status = $1 WHERE id = $id", "UPDATE orders SET item = $id, status = $1 WHERE id = $id")
		a.write(shape, aloneValue{order, a.random.IntN(4)})
	}
}

// maintain is a migration, a clean-up or a restore.
func (a *aloneApp) maintain() {
	switch a.random.IntN(5) {
	case 0:
		a.send(fmt.Sprintf("ALTER TABLE %s ADD COLUMN extra%d INT %s", pickOne(a.random, "stock", "orders"), a.request, pickOne(a.random, "", "FIRST")))
	case 1:
		a.send("ALTER TABLE stock MODIFY qty " + pickOne(a.random, "INT", "BIGINT", "INT UNSIGNED") + " NOT NULL")
	case 2:
		a.send(fmt.Sprintf("CREATE TABLE copy%d LIKE stock", a.request))
		a.send(fmt.Sprintf("INSERT INTO copy%d (id, qty) VALUES (1, {3})", a.request))
	case 3:
		a.send("TRUNCATE visits")
	default:
		a.restore()
	}
}

// restore loads a dump, as the command-line client does on a connection of its own.
func (a *aloneApp) restore() {
	counts := a.anyCounts()
	a.conn = newConn
	a.send("DROP TABLE IF EXISTS stock")
	a.send(aloneStock)
	a.send("LOCK TABLES stock WRITE")
	a.send(fillValues("INSERT INTO stock VALUES (1, 's1', $1, 5), (2, 's2', $2, 5), (3, 's3', $3, 5), (4, 's4', $4, 5)", counts))
	a.send("UNLOCK TABLES")
}
