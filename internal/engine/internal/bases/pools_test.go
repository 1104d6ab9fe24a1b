package bases

import (
	"math/rand/v2"
	"testing"
	"time"

	"stockgate/internal/common/number"
	"stockgate/internal/engine/internal/baseless"
	"stockgate/rules"
)

// thread is a request between its read and its write.
type thread struct {
	read, units int64
	pending     bool
}

// play has threads buy in a random order, each statement on the connection that lend picks.
// It returns how many writes were refused, and how many moved the row by something other than was meant.
func (s *shop) play(random *rand.Rand, sizes int64, lookers []*Connection, lend func(thread int) *Connection) (refused, wrong int) {
	qty, threads := int64(1000), make([]thread, 8)
	// A write with no base is judged by what the account has read. With no turns, that needs no store.
	evidence, storeless := baseless.New(nil), *s.rule
	storeless.Mode = rules.Rewrite
	for range 200 {
		s.clock = s.clock.Add(time.Millisecond)
		for range min(len(lookers), 5) {
			s.read(lookers[random.IntN(len(lookers))], 1, qty)
		}
		i := random.IntN(len(threads))
		t, c := &threads[i], lend(i)
		if t.pending = !t.pending; t.pending {
			t.read, t.units = qty, 1+random.Int64N(sizes)
			s.read(c, 1, qty)
			evidence.Read("app", rules.RowRead{Rule: &storeless, Row: row(1), Value: number.Int(qty)}, false, s.clock)
			continue
		}
		change := &rules.Change{Rule: s.rule, Row: row(1), Absolute: true, Bare: true, Value: number.Int(t.read - t.units)}
		ticket := c.Base(change, "UPDATE")
		if judged := *change; ticket.Base.Certainty == rules.Unread {
			judged.Rule, judged.Current, judged.Probed = &storeless, number.Int(qty), true
			if suspicion := evidence.Suspect(baseless.Write{Account: "app", Shape: "UPDATE", Change: &judged, Now: s.clock}, ticket.Base.Unmatched); suspicion != nil {
				ticket.Base = suspicion.Judge(&judged)
			}
		}
		change.Verdict = rules.Decide(change, ticket.Base, rules.Auto)
		switch verdict := change.Verdict; {
		case verdict.Refusal != nil:
			refused++
			ticket.Refused(verdict.Refusal.Reason)
		case verdict.Action == rules.Checked && verdict.Base != number.Int(qty):
			refused++
			ticket.Refused(rules.Conflict)
		default:
			ticket.Done()
			before := qty
			if qty += int64(verdict.Delta.Float()); verdict.Action == rules.Blind {
				qty = t.read - t.units
			}
			if qty != before-t.units {
				wrong++
			}
		}
	}
	return refused, wrong
}

func (s *shop) connections(n int) (all []*Connection) {
	for range n {
		all = append(all, s.connect("pymysql"))
	}
	return all
}

func TestHiddenPoolIsFoundBeforeItDoesHarm(t *testing.T) {
	for name, pick := range map[string]func(random *rand.Rand, turn int) int{
		"last in, first out":  func(*rand.Rand, int) int { return 0 },
		"first in, first out": func(_ *rand.Rand, turn int) int { return turn % 8 },
		"the latest two":      func(random *rand.Rand, _ int) int { return random.IntN(2) },
		"any":                 func(random *rand.Rand, _ int) int { return random.IntN(8) },
	} {
		for _, step := range []int64{0, -1} {
			harmed := 0
			for seed := range uint64(100) {
				s, random, turn := newShop(t, step), rand.New(rand.NewPCG(seed, 1)), 0
				pool := s.connections(8)
				_, wrong := s.play(random, 1, nil, func(int) *Connection { turn++; return pool[pick(random, turn)] })
				if harmed += min(wrong, 1); !pool[0].Pooled(s.rule) {
					t.Errorf("%s, step %d, seed %d: the pool was not found", name, step, seed)
					break
				}
			}
			// With no step, a pool's very first contested write can look exactly like a dedicated buyer of two.
			allowed := 0
			if name == "any" && step == 0 {
				allowed = 4
			}
			if harmed > allowed {
				t.Errorf("%s, step %d: %d of 100 sales had a wrong write", name, step, harmed)
			}
		}
	}
}

func TestDedicatedBuyersAreNotTakenForAPool(t *testing.T) {
	for _, lookers := range []int{0, 3, 50} {
		for _, sizes := range []int64{1, 3} {
			harmed := 0
			for seed := range uint64(50) {
				s := newShop(t, 0)
				own := s.connections(8)
				refused, wrong := s.play(rand.New(rand.NewPCG(seed, 2)), sizes, s.connections(lookers), func(i int) *Connection { return own[i] })
				harmed += min(refused+wrong, 1)
			}
			if harmed > 0 {
				t.Errorf("%d lookers, %d sizes: %d of 50 sales had a refused or wrong write", lookers, sizes, harmed)
			}
		}
	}
}
