package books

import (
	"go/build"
	"slices"
	"testing"
	"time"
)

// balanced has sold 2 + 1 + 4 units, and has 3 in doubt.
func balanced() Evidence {
	return Evidence{
		Lease:      time.Second,
		Recoveries: []Recovery{{"a fault", 3 * time.Second}},
		Shops: []Shop{{
			Purchases: []Attempt{
				{ID: 1, Units: 2, Outcome: Acknowledged, Recorded: true},
				{ID: 2, Units: 1, Outcome: Acknowledged},
				{ID: 3, Units: 4, Outcome: Unknown, Recorded: true},
				{ID: 4, Units: 9, Outcome: Unknown, Recorded: true},
				{ID: 5, Units: 3, Outcome: Unknown},
				{ID: 6, Units: 1, Outcome: Declined, Recorded: true},
			},
			Claims:    []Attempt{{ID: 7, Outcome: Acknowledged, Recorded: true}, {ID: 8, Outcome: Declined, Recorded: true}},
			Delivered: 20, Left: 13,
			Orders: map[int64]int{1: 1, 3: 1}, Redemptions: map[int64]int{7: 1},
			Audit: Audit{Taken: 3},
		}},
	}
}

func TestEachRequirementCanFail(t *testing.T) {
	for name, c := range map[string]struct {
		spoil func(*Evidence, *Shop)
		want  []Kind
	}{
		"nothing wrong":            {func(*Evidence, *Shop) {}, nil},
		"the doubtful sale landed": {func(_ *Evidence, s *Shop) { s.Left = 10 }, nil},
		"a unit too many taken":    {func(_ *Evidence, s *Shop) { s.Left = 9 }, []Kind{StockMissing}},
		"a lost update":            {func(_ *Evidence, s *Shop) { s.Left = 14 }, []Kind{Oversold}},
		"below zero once":          {func(_ *Evidence, s *Shop) { s.Lowest = -1 }, []Kind{BoundCrossed}},
		"an order retried":         {func(_ *Evidence, s *Shop) { s.Orders[3] = 2 }, []Kind{Duplicate}},
		"a voucher used twice":     {func(_ *Evidence, s *Shop) { s.Repeaters = 1 }, []Kind{Duplicate}},
		"an order lost":            {func(_ *Evidence, s *Shop) { delete(s.Orders, 1) }, []Kind{FalseSuccess}},
		"a claim lost":             {func(_ *Evidence, s *Shop) { delete(s.Redemptions, 7) }, []Kind{FalseSuccess}},
		"a refused order kept":     {func(_ *Evidence, s *Shop) { s.Orders[6] = 1 }, []Kind{FalseFailure}},
		"a refused claim kept":     {func(_ *Evidence, s *Shop) { s.Redemptions[8] = 1 }, []Kind{FalseFailure}},
		"the log claims too much":  {func(_ *Evidence, s *Shop) { s.Audit.Taken = 8 }, []Kind{FalseAudit}},
		"a lock":                   {func(e *Evidence, _ *Shop) { e.Locks = []string{"a lease"} }, []Kind{LockLeft}},
		"late":                     {func(e *Evidence, _ *Shop) { e.Recoveries[0].Took++ }, []Kind{SlowRecovery}},
	} {
		e := balanced()
		c.spoil(&e, &e.Shops[0])
		wantFindings(t, name, e, c.want)
	}
}

func wantFindings(t *testing.T, name string, e Evidence, want []Kind) {
	t.Helper()
	var got []Kind
	for _, finding := range Check(e) {
		got = append(got, finding.Kind)
	}
	if !slices.Equal(got, want) {
		t.Errorf("%s: got %v, want %v", name, got, want)
	}
}

// orderFirst has sold 1 unit. Faults have left 3 orders without a sale, and one of their takes in doubt.
func orderFirst() Evidence {
	fault := time.Unix(100, 0)
	later := fault.Add(time.Minute)
	return Evidence{FirstFault: fault, Shops: []Shop{{
		Purchases: []Attempt{
			{ID: 1, Units: 1, Order: &Order{Acknowledged, 11}, Outcome: Acknowledged},
			{ID: 2, Units: 1, Order: &Order{Outcome: Declined}},
			{ID: 3, Units: 1, Order: &Order{Acknowledged, 13}, Refused: true, Ended: later},
			{ID: 4, Units: 1, Order: &Order{Acknowledged, 14}, Outcome: Unknown, Ended: later},
			{ID: 5, Units: 1, Order: &Order{Outcome: Unknown}, Ended: later},
		},
		Delivered: 5, Left: 4,
		Orders: map[int64]int{1: 1, 3: 1, 4: 1, 5: 1},
		Audit:  Audit{RefusedOrders: map[uint64]bool{13: true}},
	}}}
}

func TestEachRequirementOfOrdersThatComeFirstCanFail(t *testing.T) {
	killed := func(proxy int, after time.Duration) func(*Evidence, *Shop) {
		return func(e *Evidence, s *Shop) {
			s.Audit.RefusedOrders, e.Kills = nil, []Kill{{proxy, s.Purchases[2].Ended.Add(after)}}
		}
	}
	for name, c := range map[string]struct {
		spoil func(*Evidence, *Shop)
		want  []Kind
	}{
		"nothing wrong":            {func(*Evidence, *Shop) {}, nil},
		"the doubtful take landed": {func(_ *Evidence, s *Shop) { s.Left = 3 }, nil},
		"the doubtful order lost":  {func(_ *Evidence, s *Shop) { delete(s.Orders, 5) }, nil},
		"a refused take landed":    {func(_ *Evidence, s *Shop) { s.Left = 2 }, []Kind{StockMissing}},
		"a lost update":            {func(_ *Evidence, s *Shop) { s.Left = 5 }, []Kind{Oversold}},
		"a refused order kept":     {func(_ *Evidence, s *Shop) { s.Orders[2], s.Purchases[1].Ended = 1, s.Purchases[2].Ended }, []Kind{FalseFailure}},
		"an order lost":            {func(_ *Evidence, s *Shop) { delete(s.Orders, 3) }, []Kind{FalseSuccess}},
		"stranded with no fault":   {func(_ *Evidence, s *Shop) { s.Purchases[2].Ended = time.Time{} }, []Kind{StrandedOrder}},
		"not in the log":           {func(_ *Evidence, s *Shop) { s.Audit.RefusedOrders = nil }, []Kind{UntracedOrder}},
		"killed before it logged":  {killed(0, time.Millisecond), nil},
		"killed long after":        {killed(0, time.Minute), []Kind{UntracedOrder}},
		"another proxy killed":     {killed(1, time.Millisecond), []Kind{UntracedOrder}},
		"a looker refused":         {func(_ *Evidence, s *Shop) { s.RefusedViews = 1 }, []Kind{RefusedView}},
	} {
		e := orderFirst()
		c.spoil(&e, &e.Shops[0])
		wantFindings(t, name, e, c.want)
	}
}

func TestImportsOnlyTheStandardLibrary(t *testing.T) {
	own, err := build.ImportDir(".", 0)
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range own.Imports {
		if imported, err := build.Import(path, ".", build.FindOnly); err != nil || !imported.Goroot {
			t.Errorf("%s is not in the standard library (%v)", path, err)
		}
	}
}
