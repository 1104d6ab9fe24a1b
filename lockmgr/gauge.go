package lockmgr

import (
	"fmt"
	"time"

	"stockgate/internal/common/number"
)

// Gauge is the greatest, or the least, of the values that any proxy has lately given for a subject.
// It is a Mark for each period of its Life. A store keeps only the greatest value, so the least is kept negated.
type Gauge struct {
	Subject string
	Least   bool
	// Life is how long a value counts at least. It counts for at most twice as long.
	Life time.Duration
}

// Period numbers the stretch of time to which a value that is given now belongs.
func (g Gauge) Period() int64 { return time.Now().UnixNano() / int64(g.Life) }

func (g Gauge) key(period int64) Key {
	return KeyOf(fmt.Sprint("mark\x00", g.Subject, "\x00", g.Least, period))
}

// signed turns a value into what the store keeps, and back.
func (g Gauge) signed(value number.Number) number.Number {
	if g.Least && !value.IsNull() {
		return value.Neg()
	}
	return value
}

// Give adds a value to some gauges. Wait is as for Raise.
func (m *Manager) Give(value number.Number, wait bool, gauges ...Gauge) {
	var marks []Mark
	for _, g := range gauges {
		marks = append(marks, Mark{Key: g.key(g.Period()), Value: g.signed(value), Life: 2 * g.Life})
	}
	m.Raise(marks, wait)
}

// Gauges returns the value of each gauge, in one call to the store. It is NULL where there is none, or the store is down.
func (m *Manager) Gauges(gauges ...Gauge) []number.Number {
	var keys []Key
	for _, g := range gauges {
		keys = append(keys, g.key(g.Period()), g.key(g.Period()-1))
	}
	values := make([]number.Number, len(gauges))
	for i, stored := range m.Marks(keys) {
		if greatest := &values[i/2]; greatest.IsNull() || !stored.IsNull() && stored.Cmp(*greatest) > 0 {
			*greatest = stored
		}
	}
	for i, g := range gauges {
		values[i] = g.signed(values[i])
	}
	return values
}
