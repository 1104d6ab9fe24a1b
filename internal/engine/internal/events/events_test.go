package events_test

import (
	"reflect"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"stockgate/internal/common/audit"
	"stockgate/internal/common/number"
	"stockgate/internal/engine/internal/events"
	"stockgate/rules"
)

const counter = "shop.stock.qty"

func stock(mode rules.Mode, key string) rules.RowRead {
	rule := &rules.Rule{Table: rules.TableName{Schema: "shop", Name: "stock"}, Column: "qty", Mode: mode}
	return rules.RowRead{Rule: rule, Row: rules.Row{Counter: counter, Key: rules.NewKey(key)}}
}

// settle records a take of one unit.
func settle(s *events.Source, key string, outcome audit.Outcome, inSection bool) {
	of := stock(rules.Auto, key)
	change := &rules.Change{Rule: of.Rule, Row: of.Row, Verdict: rules.Verdict{Action: rules.Relative, Delta: number.Int(-1)}}
	s.Settled(of, s.Change(change, rules.Base{}, ""), outcome, inSection)
}

func TestARefusalSaysWhoAskedForWhat(t *testing.T) {
	s, of := &events.Source{Identity: events.Identity{Account: "app", Address: "192.0.2.1:4000", Connection: 3}}, stock(rules.Auto, "tea")
	change := &rules.Change{Rule: of.Rule, Row: of.Row, Value: number.Zero, Verdict: rules.Verdict{Base: number.Int(1), Delta: number.Int(-1)}}
	want := &audit.Record{Kind: audit.Refusal, Outcome: audit.Refused, Reason: "bounds", Statement: "UPDATE stock SET qty = ?",
		Rule: counter, Table: "shop.stock", Key: []string{"tea"}, Mode: "auto", Account: "app", Client: "192.0.2.1:4000", Connection: 3,
		Read: number.Int(1), Wrote: number.Zero, Change: number.Int(-1)}
	if got := s.Refusal(change.Refusal(rules.Bounds, ""), want.Statement); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestTheTrailOnARefusal(t *testing.T) {
	type event func(*events.Source)
	order := func(id uint64) event { return func(s *events.Source) { s.Inserted("shop.orders", id) } }
	write := func(key string, o audit.Outcome) event { return func(s *events.Source) { settle(s, key, o, false) } }
	pause := func(d time.Duration) event { return func(*events.Source) { time.Sleep(d) } }
	end := func(refused bool) event { return func(s *events.Source) { s.EndTxn(refused) } }
	tea, jam := write("tea", audit.Committed), write("jam", audit.Committed)
	var manyOrders []event
	var manyIDs []uint64
	for id := range uint64(33) {
		manyOrders, manyIDs = append(manyOrders, order(id+1)), append(manyIDs, id+1)
	}

	for name, test := range map[string]struct {
		events []event
		ids    []uint64
		taken  []string
	}{
		"it has the order and the lines taken":      {[]event{order(7), tea, jam}, []uint64{7}, []string{"tea", "jam"}},
		"it outlasts a commit and a minute's pause": {[]event{order(7), end(false), pause(time.Minute)}, []uint64{7}, nil},
		"it has nothing older":                      {[]event{order(7), tea, pause(time.Minute + 1)}, nil, nil},
		"it has no write that did not stand":        {[]event{write("tea", audit.RolledBack), write("jam", audit.NoMatch)}, nil, nil},
		"it has no row without an id":               {[]event{order(0)}, nil, nil},
		"it has the last 32 ids":                    {manyOrders, manyIDs[1:], nil},
		"an order after a take starts it afresh":    {[]event{order(7), tea, order(8)}, []uint64{8}, nil},
		"a second take from a row starts it afresh": {[]event{order(7), tea, jam, tea}, nil, []string{"tea"}},
		"an earlier refusal has ended its purchase": {[]event{order(7), tea, end(true)}, nil, nil},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := &events.Source{Emit: func(*audit.Record) {}}
				for _, event := range test.events {
					event(s)
				}
				got := s.Refusal(&rules.Refusal{Rule: stock(rules.Auto, "").Rule, Reason: rules.Bounds}, "")
				if !slices.EqualFunc(got.Inserted, test.ids, isOrder) || !slices.EqualFunc(got.Taken, test.taken, isTakeOfOne) {
					t.Errorf("got %v and %v, want orders %v and one each of %v", got.Inserted, got.Taken, test.ids, test.taken)
				}
			})
		})
	}
}

func isOrder(got audit.Inserted, id uint64) bool {
	return got == audit.Inserted{Table: "shop.orders", ID: id}
}

func isTakeOfOne(got audit.Taken, key string) bool {
	return reflect.DeepEqual(got, audit.Taken{Rule: counter, Key: []string{key}, Change: number.Int(-1)})
}

func TestATurnHasOneRecordForAllItsWrites(t *testing.T) {
	for name, test := range map[string]struct {
		writes  []audit.Outcome
		outcome audit.Outcome
		reason  string
		change  number.Number
	}{
		"with no write it says why it ended":    {nil, audit.NoWrite, "idle", number.Number{}},
		"committed writes add up":               {[]audit.Outcome{audit.Committed, audit.Committed}, audit.Committed, "relative", number.Int(-2)},
		"one that was undone does not count":    {[]audit.Outcome{audit.RolledBack, audit.Committed}, audit.Committed, "relative", number.Int(-1)},
		"one that matched no row has no change": {[]audit.Outcome{audit.NoMatch}, audit.NoMatch, "relative", number.Number{}},
	} {
		t.Run(name, func(t *testing.T) {
			s := &events.Source{Emit: func(r *audit.Record) { t.Errorf("a write has a record of its own: %+v", r) }}
			for _, outcome := range test.writes {
				settle(s, "tea", outcome, true)
			}
			got := s.Section(stock(rules.Auto, "tea"), "", "idle", test.writes != nil)
			if got.Kind != audit.Section || got.Outcome != test.outcome || got.Reason != test.reason || got.Change != test.change {
				t.Errorf("got %+v, want a section with %+v", got, test)
			}
		})
	}
}
