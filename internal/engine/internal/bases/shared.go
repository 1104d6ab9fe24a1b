package bases

import (
	"slices"
	"time"

	"stockgate/internal/common/number"
	"stockgate/rules"
)

// sharedReads is what all of one client's connections have lately seen of one row.
type sharedReads struct {
	// values is ordered by time.
	values []sharedValue
	// None of values lies outside least and most, which spares a hot row's next value the search.
	least, most float64
	// The values forgotten early lie between low and high, and count until then.
	low, high number.Number
	until     time.Time
	// lostUnused is set if a read that no write had used up is among them.
	lostUnused bool
	// overlaps is set once a connection has read the row twice with no write between, as a pool's do.
	overlaps bool
	// refused counts the writes that were refused without using up a read, since it is not known which.
	refused int
}

type sharedValue struct {
	value number.Number
	// unused counts the reads of the value that no write has used up.
	unused int
	// at is the time of the latest read.
	at, until time.Time
	others    rules.Others
	// lenders counts the open transactions that read the value, while nothing else has seen it.
	lenders int
}

func (s *sharedReads) index(value number.Number) int {
	if f := value.Float(); f < s.least || f > s.most {
		return -1
	}
	i := len(s.values) - 1
	for i >= 0 && s.values[i].value != value {
		i--
	}
	return i
}

func (s *sharedReads) find(value number.Number) *sharedValue {
	if i := s.index(value); i >= 0 {
		return &s.values[i]
	}
	return nil
}

func (s *sharedReads) expire(now time.Time) {
	for len(s.values) > 0 && s.values[0].until.Before(now) {
		s.refused, s.values = max(s.refused-s.values[0].unused, 0), s.values[1:]
	}
	if s.until.Before(now) {
		s.until, s.lostUnused = time.Time{}, false
	}
}

// add notes a value, with a number of reads that a write may use.
func (s *sharedReads) add(value number.Number, unused int, until time.Time) *sharedValue {
	v := sharedValue{value: value}
	if i := s.index(value); i >= 0 {
		v = s.values[i]
		s.values = slices.Delete(s.values, i, i+1)
	} else if f := value.Float(); len(s.values) == 0 {
		s.least, s.most = f, f
	} else {
		s.least, s.most = min(s.least, f), max(s.most, f)
	}
	if len(s.values) == valuesPerRow {
		s.forgetHalf()
	}
	v.unused, v.until, v.lenders = v.unused+unused, until, 0
	s.values = append(s.values, v)
	return &s.values[len(s.values)-1]
}

func (s *sharedReads) unused() (reads int) {
	for _, v := range s.values {
		reads += v.unused
	}
	return reads
}

// refuseOne notes a write whose read is one of the unused ones. Once there is a refusal for each, all are used up.
func (s *sharedReads) refuseOne(c *rules.Change) {
	if !slices.ContainsFunc(s.values, func(v sharedValue) bool { return v.unused > 0 && takes(c, v.value) }) {
		return
	}
	if s.refused++; s.refused >= s.unused() {
		s.refused = 0
		for i := range s.values {
			s.values[i].unused = 0
		}
	}
}

// lend notes the read of an open transaction.
func (s *sharedReads) lend(value number.Number, others rules.Others, until time.Time) {
	lenders := 1
	if v := s.find(value); v != nil {
		lenders = v.lenders + min(v.lenders, 1)
	}
	v := s.add(value, 1, until)
	v.lenders, v.others = lenders, others
}

// recall takes a lent read back. A value that only such reads have seen leaves no trace.
func (s *sharedReads) recall(value number.Number) {
	switch v := s.find(value); {
	case v == nil:
	case v.lenders == 1 && v.unused == 1:
		s.values = slices.DeleteFunc(s.values, func(v sharedValue) bool { return v.value == value })
	default:
		v.lenders, v.unused = max(v.lenders-1, 0), max(v.unused-1, 0)
	}
}

// forgetHalf drops the older half of the values, sparing unused reads if that frees enough.
func (s *sharedReads) forgetHalf() {
	older := s.values[:len(s.values)/2]
	unused := 0
	for _, v := range older {
		unused += min(v.unused, 1)
	}
	var kept []sharedValue
	for _, v := range older {
		if v.unused > 0 && unused <= len(older)/2 {
			kept = append(kept, v)
			continue
		}
		if s.until.IsZero() || v.value.Cmp(s.low) < 0 {
			s.low = v.value
		}
		if s.until.IsZero() || v.value.Cmp(s.high) > 0 {
			s.high = v.value
		}
		s.until, s.lostUnused = v.until, s.lostUnused || v.unused > 0
	}
	s.values = append(kept, s.values[len(older):]...)
}

func (s *sharedReads) mayHaveHeld(value number.Number) bool {
	return !s.until.IsZero() && value.Cmp(s.low) >= 0 && value.Cmp(s.high) <= 0
}

// stepBase finds the base of a write under a rule with step. Used is the read that it uses up.
func (s *sharedReads) stepBase(c *rules.Change, gaps gaps) (base rules.Base, used *sharedValue) {
	from := s.find(c.Value.Sub(c.Rule.Step))
	if from == nil && c.Value == c.Rule.Step {
		from = s.find(number.Number{}) // a counter that starts as NULL
	}
	switch {
	case from != nil && from.unused > 0:
		return rules.Base{Certainty: rules.Known, Value: from.value}, from
	case gaps.unused || s.lostUnused && s.mayHaveHeld(c.Value.Sub(c.Rule.Step)):
		return rules.Base{Unmatched: gaps.missing}, nil
	case s.find(c.Value) != nil:
		return s.savedBase(c), nil
	// A second purchase comes from the value that the first one wrote, unless an unused read makes it a larger one.
	case from != nil && s.nearest(c) == nil:
		return rules.Base{Certainty: rules.Known, Value: from.value}, nil
	case gaps.any || s.mayHaveHeld(c.Value):
		return rules.Base{Unmatched: gaps.missing}, nil
	}
	return rules.Base{}, nil
}

// savedBase is for a write of a value that the row has held. That is a save which leaves the
// column alone, unless the row has been read since, when it may as well be a restock.
func (s *sharedReads) savedBase(c *rules.Change) rules.Base {
	same := s.find(c.Value)
	for _, v := range slices.Backward(s.values) {
		switch {
		case v.unused == 0 || !v.at.After(same.at) && same.unused > 0 || v.value == c.Value:
		case same.unused > 0:
			return rules.Base{Certainty: rules.Likely, Value: c.Value}
		default:
			return rules.Base{Certainty: rules.Likely, Value: v.value}
		}
	}
	if c.Bare { // nobody saves one column as it was
		return rules.Base{Certainty: rules.Likely, Value: c.Value}
	}
	return rules.Base{Certainty: rules.Known, Value: c.Value}
}

// agreedBase finds the base of a write under a rule with no step.
func (s *sharedReads) agreedBase(c *rules.Change, gaps gaps) (base rules.Base, used *sharedValue) {
	distinct := 0
	for i := range s.values {
		if s.values[i].unused > 0 {
			distinct, used = distinct+1, &s.values[i]
		}
	}
	switch {
	case gaps.unused || s.lostUnused, len(s.values) == 0 && gaps.any:
		return rules.Base{Unmatched: gaps.missing}, nil
	case distinct == 0 && !gaps.any && !slices.ContainsFunc(s.values, func(v sharedValue) bool { return v.value == c.Value || takes(c, v.value) }):
		return rules.Base{}, nil
	case distinct == 1 && used.value == c.Value:
		return rules.Base{Certainty: rules.Known, Value: c.Value}, nil
	case distinct == 1:
		return rules.Base{Certainty: rules.Known, Value: used.value, Inferred: true}, used
	}
	base = rules.Base{Certainty: rules.InDoubt, Why: "it cannot be told which of the pool's reads this write comes from; " +
		"set step if every purchase takes the same amount, or connections: dedicated if the app has no pool, or list a feed's account under exempt"}
	if used = nil; c.Rule.Enforced() {
		s.refuseOne(c)
	} else {
		used = s.nearest(c)
	}
	if used != nil {
		base.Value, base.Guessed = used.value, true
	}
	return base, used
}

// nearest finds the unused read from which the write would be the smallest purchase.
func (s *sharedReads) nearest(c *rules.Change) (nearest *sharedValue) {
	for i := range s.values {
		v := &s.values[i]
		if v.unused > 0 && takes(c, v.value) && (nearest == nil || v.value.Cmp(nearest.value) == c.Value.Cmp(v.value)) {
			nearest = v
		}
	}
	return nearest
}

// takes reports whether a write moves a value the way that a purchase does.
func takes(c *rules.Change, from number.Number) bool {
	moves := c.Value.Cmp(from)
	return moves != 0 && moves != -c.Rule.Direction()
}
