package rules

import (
	"math"

	"stockgate/internal/common/number"
)

// Limits are a row's bounds as numbers. NULL is no bound.
type Limits struct{ Min, Max number.Number }

// Crossed reports whether a change ends outside a bound and further out than it began.
func (l Limits) Crossed(from, to number.Number) bool {
	out := func(bound number.Number, side int) bool {
		return !bound.IsNull() && to.Cmp(bound) == side && (from.IsNull() || to.Cmp(from) == side)
	}
	return !to.IsNull() && !to.IsWord() && (out(l.Min, -1) || out(l.Max, 1))
}

// Room is how far purchases may move rows that add up to sum, if each has these bounds. With no bound in
// their way it is infinite. Where the direction is open, it is the way to the nearer bound that is not reached yet.
func (l Limits) Room(sum number.Number, rows, direction int) float64 {
	down, up := math.Inf(1), math.Inf(1)
	if sum.IsWord() {
		return up
	}
	if !l.Min.IsNull() {
		down = sum.Float() - l.Min.Float()*float64(rows)
	}
	if !l.Max.IsNull() {
		up = l.Max.Float()*float64(rows) - sum.Float()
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
