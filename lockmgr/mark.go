package lockmgr

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"stockgate/internal/common/number"
)

// MarkBatch is the most marks or keys that one call to a Store takes.
const MarkBatch = 500

// Mark is a high-water mark: the greatest value that any proxy has seen under a key.
// It has nothing to do with a lease under the same key.
type Mark struct {
	Key   Key
	Value number.Number
	// Life is the least that the mark lasts.
	Life time.Duration
}

// MarkKey is where a store keeps a key's mark, apart from its lease.
func MarkKey(key Key) Key { return KeyOf("mark " + string(key)) }

// Storable returns a batch as a store writes it: one mark under each MarkKey, and in their order, so
// that two batches lock their rows in the same order. It leaves out a mark with no
// life, and one whose value is NULL or too large for DECIMAL(65,30).
func Storable(marks []Mark) []Mark {
	byKey := map[Key]Mark{}
	for _, mark := range marks {
		if _, fits := number.Parse(mark.Value.String()); !fits || mark.Life <= 0 {
			continue
		}
		earlier, found := byKey[mark.Key]
		if found && earlier.Value.Cmp(mark.Value) > 0 {
			mark.Value = earlier.Value
		}
		byKey[mark.Key] = Mark{MarkKey(mark.Key), mark.Value, max(mark.Life, earlier.Life)}
	}
	return slices.SortedFunc(maps.Values(byKey), func(a, b Mark) int { return cmp.Compare(a.Key, b.Key) })
}
