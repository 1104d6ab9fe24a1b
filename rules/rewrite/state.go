package rewrite

import (
	"fmt"
	"slices"
	"strings"

	"stockgate/internal/common/number"
	"stockgate/rules"
	"stockgate/rules/schema"
)

// Under a state rule every value but NULL is a word, even in an INT column. So nothing can add two of them up,
// and the audit log shows them as strings.

// valueIn reads a cell of a protected column.
func valueIn(c *schema.Counter, cell []byte) number.Number {
	switch {
	case !c.IsState():
		return number.ParseOrWord(string(cell))
	case cell == nil:
		return number.Null
	}
	return number.Word(spellState(c.Column, string(cell)))
}

// spellState gives one spelling to values that the column holds as one: 2 and 2.00, or an ENUM's sold and SOLD.
func spellState(column *schema.Column, value string) string {
	if n, isNumber := number.Parse(value); isNumber && column.HoldsNumbers() {
		return n.String()
	}
	meant := func(member string) bool { return strings.EqualFold(member, strings.TrimRight(value, " ")) }
	if i := slices.IndexFunc(column.Members, meant); i >= 0 && !slices.Contains(column.Members, value) {
		return column.Members[i]
	}
	return value
}

// storedState is a value as the app would read it back from the column.
func storedState(column *schema.Column, value expr) expr {
	if column.Type == "timestamp" {
		return sqlf(fmt.Sprintf("CAST(%% AS DATETIME(%d))", column.Scale), value)
	}
	return stored(column, value)
}

// holds is the condition that the column has exactly this state, whatever its collation takes for equal.
func (f *finding) holds(state number.Number) expr {
	return equals(rules.Other{Text: state.String(), Null: state.IsNull()}, f.current, f.Column, f.call)
}

// ignoresState is the condition that a value which names the column does not use it in this row, as in the first branch of IF(id = 1, 'sold', state).
func (f *finding) ignoresState(value expr) expr {
	return sqlf("(CAST(% AS BINARY) <=> CAST(% AS BINARY))", storedState(f.Column, value), storedState(f.Column, value.with(f.holding(null))))
}

// noteNewStates is for when the verdicts have been carried out. A move such as status + 1 has no size from which
// the engine could work out the base of the app's next write, so from here on it counts as a write of its result.
func (f *finding) noteNewStates() {
	for _, c := range f.changes {
		if f.IsState() && c.Probed && c.Value != c.Current {
			c.Absolute = true
		}
	}
}
