package simulation

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"stockgate/rules"
)

const (
	// The runner spends about 0.1 s on each wait and disconnect, so a script's timers and pauses are this much longer.
	slowMotion = 5
	// shortestSleep is the least pause that a script keeps.
	shortestSleep = 20 * time.Millisecond
)

// script returns the run as a race script. It expects the replies that the simulation saw, so it passes on
// a real server for as long as the fault is there. A comment marks the step that is wrong.
func (w *world) script(found *fault) string {
	lines := []string{fmt.Sprintf("# Seed %d: %s.", w.seed, w.style)}
	if found != nil {
		lines = append(lines, fmt.Sprintf("# It breaks %q: %s.", found.check, found.text))
	}
	if w.outage != (outage{}) {
		lines = append(lines, fmt.Sprintf("# A script cannot say that the store %s from %v to %v.", w.outage.failure, w.outage.from, w.outage.until))
	}
	if w.turns != byEngine {
		lines = append(lines, fmt.Sprintf("# A script cannot say that turns are granted %s.", w.turns))
	}
	lines = append(lines, "")
	lines = append(lines, w.setup()...)
	lines = append(lines, w.settings()...)
	lines = append(lines, w.connectionLines()...)
	lines = append(lines, "", "steps:")
	lines = append(lines, w.transcript(found)...)
	for _, row := range w.usedRows() {
		lines = append(lines, "  truth: "+statement{verb: read, row: row}.sql(), fmt.Sprint("    -> ", w.server.values[row]))
	}
	return strings.Join(lines, "\n") + "\n"
}

func (w *world) usedRows() (rows []rowID) {
	for _, r := range w.requests {
		rows = append(rows, r.rows...)
	}
	slices.SortFunc(rows, func(a, b rowID) int { return strings.Compare(a.String(), b.String()) })
	return slices.Compact(rows)
}

func (w *world) usesSeats() bool { return w.sent(func(st *step) bool { return st.row.isSeat }) }

func (w *world) setup() []string {
	lines := []string{"setup:", "  CREATE TABLE stock (id INT PRIMARY KEY, qty INT NOT NULL, name VARCHAR(9))"}
	if w.usesSeats() {
		lines = append(lines, "  CREATE TABLE seats (id INT PRIMARY KEY, holder INT NOT NULL, name VARCHAR(9))")
	}
	if w.orders {
		lines = append(lines, "  CREATE TABLE orders (id INT AUTO_INCREMENT PRIMARY KEY, item INT)")
	}
	for _, row := range w.usedRows() {
		lines = append(lines, fmt.Sprintf("  INSERT INTO %s VALUES (%d, %d, 'tea')", row.table(), row.id, w.values[row]))
	}
	return append(lines, "accounts:", "  app: SELECT, INSERT, UPDATE", "  office: SELECT, UPDATE", "  feed: SELECT, UPDATE")
}

func (w *world) settings() []string {
	shared := []string{"    mode: " + string(w.mode), "    connections: " + string(w.stock.Connections)}
	lines := append([]string{"rules:", "  - table: shop.stock", "    column: qty"}, shared...)
	if w.hasStep {
		lines = append(lines, "    step: -1")
	}
	if w.orders {
		lines = append(lines, "    orders: shop.orders")
	}
	if w.usesSeats() {
		lines = append(append(lines, "  - table: shop.seats", "    state: holder"), shared...)
	}
	return append(lines, "locks:", fmt.Sprint("  hold: ", slowMotion*hold), fmt.Sprint("  wait: ", slowMotion*lockWait))
}

func (c *conn) name() string { return fmt.Sprint(c.identity.Account, c.identity.Connection) }

func (w *world) connectionLines() (lines []string) {
	for _, st := range w.steps {
		c := st.conn
		lines = append(lines, fmt.Sprintf("  %s: proxy=%d account=%s driver=%s", c.name(), c.proxy+1, c.identity.Account, c.identity.Driver))
	}
	slices.Sort(lines)
	return append([]string{"connections:"}, slices.Compact(lines)...)
}

// passage is some lines of a transcript, at the time when they take effect.
type passage struct {
	at    time.Time
	lines []string
}

func (w *world) transcript(found *fault) (lines []string) {
	var passages []passage
	for _, st := range w.steps {
		passages = append(passages, st.passages(found != nil && found.step == st)...)
	}
	slices.SortStableFunc(passages, func(a, b passage) int { return a.at.Compare(b.at) })
	for i, p := range passages {
		if pause := p.at.Sub(passages[max(i-1, 0)].at); pause >= shortestSleep {
			lines = append(lines, fmt.Sprint("  sleep ", (slowMotion*pause).Round(time.Millisecond)))
		}
		lines = append(lines, p.lines...)
	}
	return lines
}

func (st *step) passages(wrong bool) []passage {
	name := st.conn.name()
	switch st.verb {
	case ping, reset, disconnect:
		return []passage{{st.sentAt, []string{"  " + name + " " + st.sql()}}}
	}
	sent := []string{"  " + name + ": " + st.sql()}
	if st.verb.isWrite() || st.verb.isRead() {
		sent = slices.Insert(sent, 0, fmt.Sprintf("  # %s %d", st.request.job, st.request.number))
	}
	answer := []string{"    -> " + st.result()}
	if wrong {
		answer = append(answer, "  # That is the step that is wrong.")
	}
	if st.blockedAt.IsZero() {
		return []passage{{st.ranAt, append(sent, answer...)}}
	}
	return []passage{
		{st.blockedAt, append(sent, "    -> waits")},
		{st.freedAt.Add(time.Nanosecond), append([]string{"  " + name + " resumes"}, answer...)},
	}
}

func (st *step) result() string {
	switch r := st.reply; {
	case r.err == deadlock:
		return "error 1213 (40001) Deadlock found"
	case r.err != "":
		code, state := (&rules.Refusal{Reason: r.err}).Code()
		return fmt.Sprintf("error %d (%s) stockgate: ... %s", code, state, r.err)
	case st.verb.isRead() && st.whole:
		return fmt.Sprint(r.value, " | tea")
	case st.verb.isRead():
		return fmt.Sprint(r.value)
	default:
		return fmt.Sprint("ok ", r.value)
	}
}
