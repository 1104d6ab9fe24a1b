package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

// A seed becomes a schedule here. Its transactions all take their locks in this order, so that directly they do not deadlock:
//
//  1. the app's own GET_LOCK;
//  2. the metadata lock of the table that the schedule alters;
//  3. recipe by recipe, the parent row and the lines, in the order that the schedule has chosen for that recipe;
//  4. stock rows, by id.
//
// Only the first transaction locks gaps, since two that share a gap deadlock when they insert. Shared rows get only
// writes that commute, so the tables end the same in any interleaving.

const (
	promiseProxies = 3
	// promiseConns is the most that write lines in one schedule.
	promiseConns = 5
	// promiseOneLess stands for the connection's last reply, less one.
	promiseOneLess = "$less"
)

// promiseSchedule is some connections, and the order in which they send.
type promiseSchedule struct {
	scripts []promiseScript
	// turns has an index into scripts for each statement. A connection that is blocked takes its turn later.
	turns   []int
	driver  string
	altered string
}

// promiseScript is what one connection sends.
type promiseScript struct {
	name, isolation string
	proxy           int
	prepared        bool
	statements      []string
}

// promisePart is a recipe, and whether its parent row is locked before its lines or after them.
type promisePart struct {
	promiseRecipe
	parentFirst bool
}

// promiseDraw has the choices that all connections of a schedule share.
type promiseDraw struct {
	random  *rand.Rand
	parts   []promisePart
	altered string
	// hotItem is the one that most connections want.
	hotItem                   int
	gaps, appLock, takesStock bool
}

func drawPromiseSchedule(seed uint64) promiseSchedule {
	d := newPromiseDraw(seed)
	s := promiseSchedule{driver: pickOne(d.random, "mysqlnd", "Go-MySQL-Driver"), altered: d.altered}
	for conn := range 3 + d.random.IntN(promiseConns-3) {
		s.scripts = append(s.scripts, promiseScript{name: string(rune('A' + conn)), statements: d.writer(conn).transaction()})
	}
	if d.oneIn(2) {
		s.scripts = append(s.scripts, promiseScript{name: "auto", statements: d.writer(len(s.scripts)).autocommit()})
	}
	s.turns = d.interleave(s.scripts)
	if d.altered != "" {
		third := len(s.turns) / 3
		s.turns = slices.Insert(s.turns, third+d.random.IntN(third), len(s.scripts))
		s.scripts = append(s.scripts, promiseScript{name: "dba", statements: []string{"ALTER TABLE " + d.altered + " ADD COLUMN extra INT"}})
	}
	proxies := 1 + d.random.IntN(promiseProxies)
	for i := range s.scripts {
		s.scripts[i].proxy = i % proxies
		s.scripts[i].prepared = d.oneIn(2)
		s.scripts[i].isolation = pickOne(d.random, "REPEATABLE READ", "REPEATABLE READ", "READ COMMITTED")
	}
	if d.gaps {
		s.scripts[0].isolation = "REPEATABLE READ" // READ COMMITTED locks no gap
	}
	return s
}

// newPromiseDraw goes round the recipes, so that any 24 seeds in a row have
// each one three times: with row locks alone, with gap locks, and with an ALTER.
func newPromiseDraw(seed uint64) *promiseDraw {
	d := &promiseDraw{random: rand.New(rand.NewPCG(seed, 0))}
	recipes := uint64(len(promiseRecipes))
	d.addPart(promiseRecipes[seed%recipes])
	if d.oneIn(3) {
		d.addPart(pickOne(d.random, promiseRecipes...))
	}
	switch seed / recipes % 3 {
	case 1:
		d.gaps = true
	case 2:
		d.gaps = d.oneIn(2)
		d.altered = pickOne(d.random, d.parts[0].tables()...)
	}
	d.hotItem = pickOne(d.random, 1, 1, 2, 3)
	d.appLock = d.oneIn(3)
	d.takesStock = d.oneIn(3)
	return d
}

// addPart adds nothing if the schedule already has the recipe.
func (d *promiseDraw) addPart(recipe promiseRecipe) {
	if slices.ContainsFunc(d.parts, func(p promisePart) bool { return p.lines == recipe.lines }) {
		return
	}
	// A foreign key makes each new line lock its parent, so the parent cannot come last.
	d.parts = append(d.parts, promisePart{recipe, recipe.foreignKey || d.oneIn(3)})
}

func (d *promiseDraw) oneIn(n int) bool { return d.random.IntN(n) == 0 }

// interleave mostly brings every connection up to its first INSERT before any
// goes on, so that the new lines meet the locks that the others have taken.
func (d *promiseDraw) interleave(scripts []promiseScript) []int {
	var openings, rest []int
	for i, script := range scripts {
		opening := slices.IndexFunc(script.statements, func(sql string) bool { return strings.HasPrefix(sql, "INSERT") })
		openings = append(openings, slices.Repeat([]int{i}, opening)...)
		rest = append(rest, slices.Repeat([]int{i}, len(script.statements)-opening)...)
	}
	if d.oneIn(4) {
		return d.shuffled(slices.Concat(openings, rest))
	}
	return slices.Concat(d.shuffled(openings), d.shuffled(rest))
}

func (d *promiseDraw) shuffled(turns []int) []int {
	d.random.Shuffle(len(turns), func(i, j int) { turns[i], turns[j] = turns[j], turns[i] })
	return turns
}

// promiseWriter draws the statements of one connection.
type promiseWriter struct {
	*promiseDraw
	conn, owner, item int
	locksGaps         bool

	statements []string
	written    []string // tables
}

func (d *promiseDraw) writer(conn int) *promiseWriter {
	w := &promiseWriter{promiseDraw: d, conn: conn, owner: pickOne(d.random, 2, 2, 3), item: d.hotItem}
	if d.oneIn(5) {
		w.item = 1 + d.random.IntN(3)
	}
	if conn == 0 && d.gaps {
		w.locksGaps, w.owner = true, 1
	}
	return w
}

func (w *promiseWriter) transaction() []string {
	for _, part := range w.parts {
		w.readLimit(part)
	}
	for _, part := range w.parts {
		w.writePart(part)
	}
	if w.takesStock {
		w.takeStock()
	}
	statements := slices.Concat([]string{"BEGIN"}, w.openAltered(), w.statements, []string{"COMMIT"})
	if !w.appLock || w.oneIn(3) {
		return statements
	}
	// Each may come inside the transaction or outside it.
	statements = slices.Insert(statements, w.random.IntN(2), "SELECT GET_LOCK(DATABASE(), 30)")
	return slices.Insert(statements, len(statements)-w.random.IntN(2), "SELECT RELEASE_LOCK(DATABASE())")
}

func (w *promiseWriter) autocommit() []string {
	part := w.parts[0]
	w.readLimit(part)
	w.write(part.lines, part.add...)
	w.write(part.lines, part.edit...)
	if part.parent != "" {
		w.write(part.parent, part.editParent...)
	}
	if w.takesStock {
		w.write("stock", "UPDATE stock SET qty = qty - {1} WHERE id = {$item}")
	}
	return w.statements
}

// openAltered takes the strongest metadata lock that the transaction will need. One that
// reads a table, and writes it once an ALTER is waiting, deadlocks directly.
func (w *promiseWriter) openAltered() []string {
	switch {
	case w.altered == "":
		return nil
	case slices.Contains(w.written, w.altered):
		return []string{"SELECT id FROM " + w.altered + " LIMIT 0 FOR UPDATE"}
	}
	return []string{"SELECT id FROM " + w.altered + " LIMIT 0"}
}

func (w *promiseWriter) readLimit(part promisePart) {
	for _, read := range part.reads {
		w.say(read)
	}
}

func (w *promiseWriter) writePart(part promisePart) {
	if w.locksParentFirst(part) {
		w.write(part.parent, part.lockParent, pickOne(w.random, part.editParent...))
	}
	if w.locksGaps {
		w.write(part.lines, part.gapLocks()...)
	}
	w.write(part.lines, part.add...)
	for range w.random.IntN(3) {
		w.writeLine(part)
	}
	if w.locksGaps {
		w.write(part.lines, part.add...) // by now, others are likely to be waiting for the gap
	}
	if part.parent != "" && !part.parentFirst && !w.oneIn(4) {
		w.write(part.parent, part.editParent...)
	}
}

func (w *promiseWriter) locksParentFirst(part promisePart) bool {
	if part.parent == "" || !part.parentFirst {
		return false
	}
	if part.foreignKey && w.locksGaps {
		return true // or its first line would lock the parent after the gap
	}
	return w.oneIn(2)
}

func (w *promiseWriter) writeLine(part promisePart) {
	remove := []string{"DELETE FROM " + part.lines + " WHERE id = {$old}"}
	choices := pickOne(w.random, part.add, part.edit, part.edit, remove)
	if w.hasDeletedOldLine(part) {
		choices = part.add // a write that finds no row would lock a gap
	}
	if !w.oneIn(3) {
		w.write(part.lines, choices...)
		return
	}
	w.say("SAVEPOINT line")
	w.write(part.lines, choices...)
	w.say(pickOne(w.random, "ROLLBACK TO SAVEPOINT line", "RELEASE SAVEPOINT line"))
}

func (w *promiseWriter) hasDeletedOldLine(part promisePart) bool {
	return slices.ContainsFunc(w.statements, func(sql string) bool { return strings.HasPrefix(sql, "DELETE FROM "+part.lines+" WHERE id ") })
}

func (w *promiseWriter) takeStock() {
	for item := w.item; item <= min(w.item+1, 3); item++ {
		row := fmt.Sprintf(" WHERE id = {#%d}", item)
		if w.oneIn(2) {
			w.write("stock", "UPDATE stock SET qty = qty - {1}"+row)
			continue
		}
		w.say("SELECT qty FROM stock" + row + " FOR UPDATE")
		w.write("stock", "UPDATE stock SET qty = {"+promiseOneLess+"}"+row)
	}
}

// write says one of some statements that write or lock a table.
func (w *promiseWriter) write(table string, choices ...string) {
	w.written = append(w.written, table)
	w.say(pickOne(w.random, choices...))
}

func (w *promiseWriter) say(template string) {
	id := 100 + 50*w.conn + len(w.statements)
	mine := strings.NewReplacer("$item", fmt.Sprint("#", w.item), "$old", fmt.Sprint("#", promiseOldLine(w.conn)))
	w.statements = append(w.statements, mine.Replace(promiseLine(template, id, w.owner)))
}

func promiseOldLine(conn int) int { return 20 + conn }

// promiseOldLines returns the rows that a table of lines starts with.
func promiseOldLines(template string) string {
	rows := []string{promiseLine(template, 10, 1), promiseLine(template, 11, 8)}
	for conn := range promiseConns {
		rows = append(rows, promiseLine(template, promiseOldLine(conn), 9))
	}
	return strings.Join(rows, ", ")
}

// promiseLine fills in a line's id, owner and period.
func promiseLine(template string, id, owner int) string {
	day := func(n int) string { return time.Date(2030, 1, n, 0, 0, 0, 0, time.UTC).Format("'2006-01-02 15:04:05'") }
	return strings.NewReplacer("$id", fmt.Sprint("#", id), "$owner", fmt.Sprint("#", owner), "$starts", day(id), "$ends", day(id+1)).Replace(template)
}
