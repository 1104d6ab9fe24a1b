package e2e

import (
	"flag"
	"fmt"
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"stockgate/internal/common/audit"
	"stockgate/internal/common/number"
	"stockgate/internal/testbed"
)

var (
	propertySeed  = flag.Int("property.seed", 1, "the seed of the first case of TestProperty")
	propertyCases = flag.Int("property.cases", 15, "how many cases TestProperty runs on each server in each mode")
)

const (
	propertyMax    = 12
	propertyActors = 6
	propertyCrowd  = 8
	// A case has its own rows: two in stock, and the last in tickets, whose rule has a step.
	propertyRows   = 3
	propertyTicket = propertyRows - 1
)

type propertyKind string

const (
	propertyLook     propertyKind = "look"     // reads only
	propertyAbsolute propertyKind = "absolute" // reads, and writes what it read plus the change
	propertyTwice    propertyKind = "twice"    // does so, and again from the value that it wrote
	propertyRelative propertyKind = "relative" // writes qty plus the change
	propertyGuarded  propertyKind = "guarded"  // does so if its own condition finds enough
)

// propertyOp is a take if Change is negative, a return or restock if it is
// positive, and a save that edits something else if it is 0.
type propertyOp struct {
	Kind        propertyKind
	Row, Change int
	Prepared    bool
	// In a transaction: Savepoint sets one first and goes back to it after a refusal, and Undo does so anyway.
	Savepoint, Undo bool
}

type propertyRequest struct {
	Ops []propertyOp
	// Begin is the statement that starts a transaction, if there is one.
	Begin    string
	Rollback bool
}

// propertyRestock sets a value without a read.
type propertyRestock struct{ Row, Value int }

type propertyCase struct {
	Start    []int
	Requests [][]propertyRequest // of each actor
	Restocks []propertyRestock
	Bursts   [][]propertyOp // each is sent at once, by the crowd
	// Turns says who sends the next statement: an actor, or after them the feed and the crowd.
	Turns []int
}

func drawPropertyOp(t *rapid.T) propertyOp {
	op := propertyOp{
		Kind: rapid.SampledFrom([]propertyKind{
			propertyAbsolute, propertyRelative, propertyAbsolute, propertyGuarded, propertyLook, propertyTwice,
		}).Draw(t, "kind"),
		Row:       rapid.IntRange(0, propertyRows-1).Draw(t, "row"),
		Change:    rapid.SampledFrom([]int{-1, -2, 1, -3, 4, 0}).Draw(t, "change"),
		Prepared:  rapid.Bool().Draw(t, "prepared"),
		Savepoint: rapid.Bool().Draw(t, "savepoint"),
	}
	op.Undo = op.Savepoint && rapid.Bool().Draw(t, "undo")
	return op.keepingStep()
}

// keepingStep keeps the promise that a rule with step: -1 makes of its app.
func (op propertyOp) keepingStep() propertyOp {
	if op.Row == propertyTicket && (op.Kind == propertyAbsolute || op.Kind == propertyTwice) {
		op.Change = -1
	}
	return op
}

func drawPropertyRequest(t *rapid.T) propertyRequest {
	return propertyRequest{
		Ops:      rapid.SliceOfN(rapid.Custom(drawPropertyOp), 1, 3).Draw(t, "ops"),
		Begin:    rapid.SampledFrom([]string{"", "BEGIN", "", "SET autocommit = 0"}).Draw(t, "begin"),
		Rollback: rapid.SampledFrom([]bool{false, false, true}).Draw(t, "rollback"),
	}
}

// drawPropertyBurst draws writes of one shape to one row, which the proxy may merge.
func drawPropertyBurst(t *rapid.T) []propertyOp {
	op := drawPropertyOp(t)
	op.Kind = rapid.SampledFrom([]propertyKind{propertyRelative, propertyAbsolute, propertyGuarded}).Draw(t, "kind")
	burst := make([]propertyOp, propertyCrowd)
	for i := range burst {
		op.Change = rapid.SampledFrom([]int{-1, 1, -1, -2}).Draw(t, "change")
		burst[i] = op.keepingStep()
	}
	return burst
}

func drawPropertyRestock(t *rapid.T) propertyRestock {
	return propertyRestock{rapid.IntRange(0, propertyRows-1).Draw(t, "row"), rapid.IntRange(0, propertyMax).Draw(t, "value")}
}

func drawPropertyCase(t *rapid.T) propertyCase {
	requests := rapid.SliceOfN(rapid.Custom(drawPropertyRequest), 1, 3)
	return propertyCase{
		Start:    rapid.SliceOfN(rapid.SampledFrom([]int{6, 2, 9, 1, propertyMax, 0}), propertyRows, propertyRows).Draw(t, "start"),
		Requests: rapid.SliceOfN(requests, propertyActors, propertyActors).Draw(t, "requests"),
		Restocks: rapid.SliceOfN(rapid.Custom(drawPropertyRestock), 0, 2).Draw(t, "restocks"),
		Bursts:   rapid.SliceOfN(rapid.Custom(drawPropertyBurst), 1, 2).Draw(t, "bursts"),
		Turns:    rapid.SliceOfN(rapid.IntRange(0, propertyActors+1), 60, 60).Draw(t, "turns"),
	}
}

// TestProperty interleaves random requests over two proxies. Whatever is refused,
// each row ends at its start plus the changes that the app was told had happened,
// no statement crosses a bound, and the audit logs tell the same story.
//
// A seed fixes the statements and the order in which they are sent, but not how
// the server runs those that overlap. So a failing case is printed, not shrunk.
func TestProperty(t *testing.T) {
	cases := rapid.Custom(drawPropertyCase)
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		for _, mode := range []string{"auto", "lock", "optimistic", "rewrite"} {
			t.Run(mode, func(t *testing.T) {
				t.Parallel()
				shop := openPropertyShop(t, db, mode)
				for seed := *propertySeed; seed < *propertySeed+*propertyCases; seed++ {
					c := cases.Example(seed)
					if shop.play(seed*propertyRows, c); t.Failed() {
						t.Fatalf("-property.seed %d gave %+v", seed, c)
					}
				}
				shop.checkAudit(mode)
			})
		}
	})
}

func (s *propertyShop) checkAudit(mode string) {
	for _, a := range slices.Concat(s.actors, s.crowd, []*propertyActor{s.feed}) {
		a.disconnect()
	}
	audited, seen := map[string]number.Number{}, map[string]int{}
	for _, record := range finalAudit(s.t, s.proxies...) {
		seen[string(record.Outcome)]++
		if record.Merged > 1 {
			seen["merged"]++
		}
		switch {
		case record.Outcome != audit.Committed:
		case record.Reason == "blind":
			seen["blind"]++
		case len(record.Key) != 1 || record.Change.IsNull():
			s.t.Errorf("a committed record lacks its row or its change: %+v", record)
		case audited[record.Key[0]].IsNull():
			audited[record.Key[0]] = record.Change
		default:
			audited[record.Key[0]] = audited[record.Key[0]].Add(record.Change)
		}
	}
	for id, change := range s.changed {
		if got := audited[strconv.Itoa(id)]; got != number.Int(int64(change)) && (change != 0 || !got.IsNull()) {
			s.t.Errorf("row %d (-property.seed %d): the audit logs add up to %s, the app's changes to %d", id, id/propertyRows, got, change)
		}
	}
	if seen["blind"] != s.restocks {
		s.t.Errorf("audited %d blind writes, want the feed's %d", seen["blind"], s.restocks)
	}
	wanted := []string{string(audit.Committed), string(audit.RolledBack), string(audit.Refused)}
	if mode == "rewrite" || mode == "auto" {
		wanted = append(wanted, "merged")
	}
	for _, what := range wanted {
		if seen[what] == 0 {
			s.t.Errorf("no write was %s, so the cases prove too little", what)
		}
	}
	s.t.Logf("audit records: %v", seen)
}

func propertyRules(schema, mode string) string {
	return fmt.Sprintf(`
- {table: %[1]s.stock, column: qty, mode: %[2]s, max: %[3]d}
- {table: %[1]s.tickets, column: qty, mode: %[2]s, max: %[3]d, step: -1}`, schema, mode, propertyMax)
}
