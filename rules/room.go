package rules

import (
	"math"
	"slices"

	"stockgate/internal/number"
	"stockgate/internal/sqltext"
)

// room is how far purchases may move rows that add up to sum, if each has these bounds. With no bound in
// their way it is infinite. Where the direction is open, it is the way to the nearer bound that is not reached yet.
func (l limits) room(sum number.Number, rows, direction int) float64 {
	down, up := math.Inf(1), math.Inf(1)
	if !l.min.IsNull() {
		down = sum.Float() - l.min.Float()*float64(rows)
	}
	if !l.max.IsNull() {
		up = l.max.Float()*float64(rows) - sum.Float()
	}
	switch {
	case direction < 0, direction == 0 && up <= 0:
		return down
	case direction > 0, down <= 0:
		return up
	}
	return min(down, up)
}

// RoomNow corrects the room that the row has at a later value. Where the direction is
// open, a row that has reached the bound that it was near would else seem to have all the way to the other.
func (r RowRead) RoomNow(value number.Number, room float64) float64 {
	if r.Rule.Direction() == 0 && room > r.Room+math.Abs(value.Sub(r.Value).Float()) {
		return 0
	}
	return room
}

// Takes is the room that a change uses up. It is negative for a change that gives room back.
func (r *Rule) Takes(change number.Number) float64 {
	if direction := r.Direction(); direction != 0 {
		return change.Float() * float64(direction)
	}
	return math.Abs(change.Float())
}

// Lookup is a SELECT of one protected row by its key, for a connection of the proxy's own.
type Lookup struct {
	SQL    string
	target *readTarget
}

// Lookup finds a row whose key an app's connection returned in resultCharset.
// It reports false if no rule protects the row's column any longer.
func (s *Set) Lookup(read RowRead, resultCharset string) (Lookup, bool) {
	table := s.tables[s.fold(read.Rule.Table)]
	if table == nil || len(read.Row.Key.values()) != len(table.primary) {
		return Lookup{}, false
	}
	i := slices.IndexFunc(table.counters, func(c *counter) bool { return c.name == read.Row.Counter })
	if i < 0 {
		return Lookup{}, false
	}
	call := &Call{Statement: sqltext.Parse([]byte("t"), sqltext.Dialect{Charset: "utf8mb4"}), ResultCharset: resultCharset}
	t := &readTarget{counter: table.counters[i], src: &source{table: table, qualifier: call.All()}}
	name := expr{{kind: namePart, text: table.Name.Schema}, {text: "."}, {kind: namePart, text: table.Name.Name}}
	query := sqlf("SELECT % FROM % t WHERE %", join(", ", t.hiddenColumns()), name, t.src.isKey(read.Row.Key, call))
	return Lookup{SQL: string(call.render(query).Text), target: t}, true
}

// Room reads the lookup's result. A row that is gone has none, and one that no rule covers has no end of it.
func (l Lookup) Room(rows []Cells, read RowRead) float64 {
	if len(rows) == 0 {
		return 0
	}
	rule := l.target.ruleAt(rows[0][hiddenRule])
	if rule == nil {
		return math.Inf(1)
	}
	value, _ := number.Parse(string(rows[0][hiddenValue]))
	return read.RoomNow(value, rule.limitsIn(rows[0]).room(value, 1, rule.Direction()))
}

// limitsIn returns the bounds of a row, given its hidden columns.
func (c *compiled) limitsIn(cells Cells) limits {
	if c.fixed {
		return c.limits
	}
	low, _ := number.Parse(string(cells[hiddenMin]))
	high, _ := number.Parse(string(cells[hiddenMax]))
	return limits{low, high}
}
