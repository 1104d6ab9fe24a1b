package bases_test

import (
	"testing"

	"stockgate/internal/common/number"
	"stockgate/internal/engine/internal/bases"
	"stockgate/internal/engine/internal/evidence"
	"stockgate/rules"
)

func TestAWriteWithNoMatchingRead(t *testing.T) {
	baseCases{
		"an account that has not read the row restocks":           {facts{holds(10)}, 9, restock},
		"SQL unlike the account's purchases restocks":             {facts{otherRead(10, 0), unfamiliar, holds(5)}, 9, restock},
		"a take from an earlier value is ambiguous":               {facts{otherRead(10, 0), holds(5)}, 9, ambiguous},
		"so is one from its own read that is older than remember": {facts{read(10, forgotten), holds(5)}, 9, ambiguous},
		"after a hidden read, a row that has moved is ambiguous":  {facts{hiddenRead(hold), justMoved, holds(10)}, 9, ambiguous},
		"after a hidden read, taking nothing is ambiguous":        {facts{hiddenRead(hold), holds(9)}, 9, ambiguous},
		"after a hidden read, a take from an unmoved row runs":    {facts{hiddenRead(hold), holds(10)}, 9, assumed(10)},
		"a take from the current value runs if that still holds":  {facts{otherRead(10, 0), holds(10)}, 9, assumed(10)},
		"anything else restocks":                                  {facts{otherRead(10, 0), holds(5)}, 50, restock},
		"a change that was not probed gets no base":               {facts{otherRead(10, 0)}, 9, restock},
	}.run(t)
}

func TestATakeFromAValueReadThroughAnotherProxyIsAmbiguous(t *testing.T) {
	given(t, "10 was read there, and 5 are left", 9, facts{holds(5)}, func(t *testing.T, w *bases.Write) {
		unmatched := bases.Find(w).Unmatched.With(evidence.Stored{Elsewhere: true, TakenFrom: number.Int(10)})
		if got := unmatched.Judge(w.Change); got.Certainty != rules.InDoubt {
			t.Errorf("got %+v, want a base in doubt", got)
		}
	})
}

func TestWhetherADeleteMissesAChange(t *testing.T) {
	for name, test := range map[string]struct {
		facts               facts
		inTransaction, want bool
	}{
		"it does if the row has changed since its read":    {facts{read(10, 0), holds(9)}, false, true},
		"it does not if the row holds what was read":       {facts{read(10, 0), holds(10)}, true, false},
		"it does if the row has moved since a hidden read": {facts{hiddenRead(hold), justMoved, holds(9)}, false, true},
		"a pool's transaction answers for the pool's read": {facts{pool, otherRead(10, 0), holds(9)}, true, true},
		"only the pool's latest read counts":               {facts{pool, otherRead(10, hold), otherRead(9, 0), holds(9)}, true, false},
		"under autocommit the pool's read does not count":  {facts{pool, otherRead(10, 0), holds(9)}, false, false},
		"with no pool, another's read does not count":      {facts{otherRead(10, 0), holds(9)}, true, false},
	} {
		given(t, name, 0, test.facts, func(t *testing.T, w *bases.Write) {
			w.Own.Open = test.inTransaction
			if got := bases.OfDelete(w).Certainty == rules.Disagreeing; got != test.want {
				t.Errorf("got %v, want %v", got, test.want)
			}
		})
	}
}
