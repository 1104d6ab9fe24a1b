package bases

import (
	"strconv"
	"testing"
	"time"

	"stockgate/internal/common/number"
	"stockgate/rules"
)

// shop is a memory with a clock that moves only when told to.
type shop struct {
	*testing.T
	memory *Memory
	rule   *rules.Rule
	clock  time.Time
}

func newShop(t *testing.T, step int64) *shop {
	rule := &rules.Rule{Column: "qty", Mode: rules.Lock, Min: rules.Bound{SQL: "0"}, Connections: rules.ByDriver, Remember: time.Minute, Hold: time.Second}
	if step != 0 {
		rule.Step = number.Int(step)
	}
	return &shop{T: t, memory: New(), rule: rule, clock: time.Unix(1e9, 0)}
}

func (s *shop) connect(driver string) *Connection {
	return s.memory.Connection(Client{Account: "app", Host: "10.0.0.1", Driver: driver}, func() time.Time {
		s.clock = s.clock.Add(time.Nanosecond)
		return s.clock
	})
}

func row(id int) rules.Row { return rules.Row{Counter: "qty", Key: rules.NewKey(strconv.Itoa(id))} }

func (s *shop) read(c *Connection, id int, value int64) {
	c.Read(rules.RowRead{Rule: s.rule, Row: row(id), Value: number.Int(value)}, false, false)
}

// write checks what a write of value becomes: an action, or the reason of its refusal.
func (s *shop) write(c *Connection, id int, value int64, want string) *Ticket {
	s.Helper()
	change := &rules.Change{Rule: s.rule, Row: row(id), Absolute: true, Value: number.Int(value)}
	ticket := c.Base(change, "")
	change.Verdict = rules.Decide(change, ticket.Base, s.rule.Mode)
	got := string(change.Verdict.Action)
	if ticket.Base.Unmatched != (rules.Unmatched{}) && ticket.Base.Unmatched.Old.IsNull() {
		got = "unmatched" // it is for package baseless to judge
	} else if refusal := change.Verdict.Refusal; refusal != nil {
		got = string(refusal.Reason)
		ticket.Refused(refusal.Reason)
	} else {
		ticket.Done()
	}
	if got != want {
		s.Errorf("writing %d to row %d is %s, want %s", value, id, got, want)
	}
	return ticket
}

func TestPoolWithStep(t *testing.T) {
	s := newShop(t, -1)
	a, b := s.connect("jdbc"), s.connect("jdbc")
	s.read(a, 1, 10)
	s.read(a, 1, 10)
	s.write(b, 1, 9, "rebased")
	s.write(b, 1, 9, "rebased").Undo()
	s.write(b, 1, 9, "rebased")
	s.write(b, 1, 9, "unchanged")
	s.write(b, 1, 10, "unchanged")
	s.write(b, 1, 100, "blind")
	s.write(b, 1, 100, "blind")
	s.write(s.connect("node"), 1, 9, "blind")
}

func TestPoolWithoutStep(t *testing.T) {
	s := newShop(t, 0)
	c := s.connect("jdbc")
	s.read(c, 1, 10)
	s.write(c, 1, 10, "unchanged")
	s.write(c, 1, 7, "checked")
	s.write(c, 1, 7, "ambiguous")
	s.read(c, 1, 7)
	s.read(c, 1, 6)
	s.write(c, 1, 5, "ambiguous")
	s.clock = s.clock.Add(2 * time.Minute)
	s.write(c, 1, 5, "blind")
}

func TestOpenTransactionLendsItsRead(t *testing.T) {
	s := newShop(t, 0)
	a, b, other := s.connect("jdbc"), s.connect("jdbc"), s.connect("jdbc")
	begin := func(c *Connection, id int, value int64) {
		c.Read(rules.RowRead{Rule: s.rule, Row: row(id), Value: number.Int(value)}, true, false)
	}
	for left := int64(10); left > 7; left-- {
		begin(a, 1, left)
		s.write(other, 1, left-1, "checked")
		a.EndTransaction()
	}
	// Transactions that write from their own reads leave nothing to put a restock in doubt.
	begin(a, 2, 10)
	begin(b, 2, 10)
	s.write(a, 2, 9, "checked")
	s.write(b, 2, 9, "checked")
	a.EndTransaction()
	b.EndTransaction()
	s.write(other, 2, 100, "blind")
}

func TestDisagreeingReadsExpire(t *testing.T) {
	s := newShop(t, 0)
	c := s.connect("mysqlnd")
	s.read(c, 1, 10)
	for range 3 {
		s.clock = s.clock.Add(30 * time.Second)
		s.read(c, 1, 50)
	}
	s.write(c, 1, 49, "checked")
}

func TestForgettingNeverMakesAWriteBlind(t *testing.T) {
	for _, driver := range []string{"mysqlnd", "jdbc"} {
		for _, step := range []int64{0, -1} {
			s := newShop(t, step)
			c := s.connect(driver)
			for id := range 3 * sharedValues {
				s.read(c, id, 10)
			}
			if rows := s.memory.rows.Load(); rows > RowsPerConnection || s.memory.values > sharedValues {
				t.Errorf("%s: kept %d rows and %d values", driver, rows, s.memory.values)
			}
			s.write(c, 0, 9, "unmatched")
			s.clock = s.clock.Add(2 * time.Minute)
			s.write(c, 0, 9, "blind")
			if c.Close(); s.memory.rows.Load() != 0 {
				t.Errorf("%s: %d rows outlive their connection", driver, s.memory.rows.Load())
			}
		}
	}
}

func TestSlowBuyerSurvivesAHotRow(t *testing.T) {
	s := newShop(t, -1)
	c := s.connect("jdbc")
	const stock = 10 * valuesPerRow
	s.read(c, 1, stock)
	for left := int64(stock); left > 0; left-- {
		s.read(c, 1, left)
		s.write(c, 1, left-1, "rebased")
	}
	if s.memory.values > valuesPerRow {
		t.Errorf("kept %d values of one row", s.memory.values)
	}
	s.write(c, 1, stock-1, "rebased")
	s.write(c, 1, stock/2, "unmatched") // it may be a save of a value that was forgotten
	s.write(c, 1, 5*stock, "blind")
}

func TestUnlearnedReadAfterAKnownOneForbidsRebasing(t *testing.T) {
	s := newShop(t, -1)
	c := s.connect("mysqlnd")
	s.read(c, 1, 10)
	c.Doubt("qty", false)
	s.write(c, 1, 9, "checked")
	s.read(c, 1, 9)
	s.write(c, 1, 8, "rebased")
}

func TestObservingAPoolGuessesTheBase(t *testing.T) {
	s := newShop(t, 0)
	s.rule.Mode = rules.Observe
	c := s.connect("jdbc")
	for _, value := range []int64{12, 10, 7} {
		s.read(c, 1, value)
	}
	if base := s.write(c, 1, 9, "ambiguous").Base; !base.Guessed || base.Value != number.Int(10) {
		t.Errorf("got the base %+v, want a guess of 10", base)
	}
}
