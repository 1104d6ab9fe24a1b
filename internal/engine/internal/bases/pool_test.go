package bases_test

import (
	"slices"
	"testing"
	"time"

	"stockgate/internal/common/number"
	"stockgate/internal/engine/internal/bases"
	"stockgate/rules"
)

func TestInAPool(t *testing.T) {
	baseCases{
		"reads that agree are the base":                     {facts{pool, otherRead(10, 0), otherRead(10, 0)}, 8, known(10)},
		"reads that differ are ambiguous":                   {facts{pool, otherRead(10, fresh), otherRead(9, 0)}, 8, ambiguous},
		"step picks the read that is one step away":         {facts{pool, step, otherRead(10, 0), otherRead(9, 0)}, 9, known(10)},
		"an old read gives way to one that explains a take": {facts{pool, otherRead(10, old), otherRead(9, 0)}, 8, known(9)},
		"it does not give way to one that explains none":    {facts{pool, otherRead(10, old), otherRead(7, 0)}, 8, ambiguous},
		"a transaction's own read outweighs the pool's":     {facts{pool, read(10, 0), inTransaction, otherRead(9, 0)}, 8, known(10)},
	}.run(t)
}

func TestAnAmbiguousWriteIsGuessedOnlyInObserveMode(t *testing.T) {
	reads := facts{pool, otherRead(12, 0), otherRead(10, 0), otherRead(7, 0)}
	for name, test := range map[string]struct {
		facts facts
		want  []number.Number
	}{
		"observe uses up the latest read that explains a take": {append(facts{observed}, reads...), []number.Number{number.Int(10)}},
		"auto makes no guess": {reads, nil},
	} {
		given(t, name, 9, test.facts, func(t *testing.T, w *bases.Write) {
			got := bases.Find(w)
			if got.Certainty != rules.InDoubt || got.Guessed != (test.want != nil) || !slices.Equal(got.Values, test.want) {
				t.Fatalf("got %+v, want a base in doubt that uses up %v", got, test.want)
			}
			if got.Guessed && got.Value != test.want[0] {
				t.Errorf("guessed %v, want %v", got.Value, test.want[0])
			}
		})
	}
}

func TestSignsOfAPoolOnAPlainDriver(t *testing.T) {
	for name, test := range map[string]struct {
		facts facts
		want  bool
	}{
		"a take from another open connection's read is one": {facts{otherRead(10, 0)}, true},
		"a closed connection's read is none":                {facts{otherRead(10, 0), sinceClosed}, false},
		"a read 5 s old is none":                            {facts{otherRead(10, 5*time.Second)}, false},
		"a write that takes nothing is none":                {facts{otherRead(8, 0)}, false},
		"SQL that no purchase has is none":                  {facts{otherRead(10, 0), unfamiliar}, false},
		"a take from the connection's own read is none":     {facts{otherRead(10, 0), read(10, 0)}, false},
	} {
		given(t, name, 9, append(test.facts, plainDriver), func(t *testing.T, w *bases.Write) {
			if got := bases.Find(w).Sign; got != test.want {
				t.Errorf("got %v, want %v", got, test.want)
			}
		})
	}
}
