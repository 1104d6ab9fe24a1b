package bases_test

import (
	"testing"

	"stockgate/internal/common/number"
	"stockgate/internal/engine/internal/bases"
	"stockgate/rules"
)

func TestOnADedicatedConnection(t *testing.T) {
	conflicted := func(w *bases.Write) { w.Own.Conflicted = true }
	tookTo9AndSavesAll := func(w *bases.Write) { w.Own.Left, w.Bare = number.Int(9), false }
	baseCases{
		"the base is the latest read":                         {facts{read(12, 0), read(10, 0)}, 9, known(10)},
		"a read counts for remember":                          {facts{read(10, remember)}, 9, known(10)},
		"another connection's read does not count":            {facts{read(10, hold), otherRead(12, 0)}, 11, known(10)},
		"one step from an earlier read is that take":          {facts{step, read(10, 0), read(8, 0)}, 9, known(10)},
		"without step, a take only from that is a conflict":   {facts{read(10, 0), read(8, 0)}, 9, conflict},
		"a locking read outweighs an earlier one":             {facts{read(10, 0), read(8, 0), forUpdate}, 9, known(8)},
		"a retry with no new read is a conflict again":        {facts{read(10, 0), conflicted}, 9, conflict},
		"a save of the value that its take left is no change": {facts{read(7, 0), tookTo9AndSavesAll}, 9, known(9)},
		"a hidden read after the read makes it only likely":   {facts{read(10, hold), hiddenRead(0)}, 9, base{rules.Likely, number.Int(10)}},
		"a hidden read before the read leaves it known":       {facts{hiddenRead(hold), read(10, 0)}, 9, known(10)},
	}.run(t)
}

func TestAWriteWhoseRowsAreUnknown(t *testing.T) {
	relative := func(w *bases.Write) { w.Absolute = false }
	baseCases{
		"it is in doubt after a read":               {facts{unknownRows, read(10, 0)}, 9, ambiguous},
		"it is in doubt after a hidden read":        {facts{unknownRows, hiddenRead(0)}, 9, ambiguous},
		"it is in doubt after any read of its pool": {facts{unknownRows, pool, otherRead(10, 0)}, 9, ambiguous},
		"with no pool, others' reads do not count":  {facts{unknownRows, otherRead(10, 0)}, 9, restock},
		"a forgotten read does not count":           {facts{unknownRows, read(10, forgotten)}, 9, restock},
		"a difference needs no base":                {facts{unknownRows, read(10, 0), relative}, 0, base{}},
	}.run(t)
}

func TestAnImport(t *testing.T) {
	baseCases{
		"with no read it is a restock, whatever others have read": {facts{bulk, otherRead(10, 0), holds(5)}, 9, restock},
		"it does not come from a pool's reads":                    {facts{bulk, pool, otherRead(10, 0), holds(5)}, 9, restock},
		"it does not come from a hidden read":                     {facts{bulk, hiddenRead(hold), justMoved, holds(5)}, 9, restock},
		"a row that its connection has read has that base":        {facts{bulk, read(10, 0)}, 9, known(10)},
	}.run(t)
}
