package plan

import (
	"slices"

	"stockgate/internal/sqlsyntax"
)

// Value describes what is assigned to a protected column.
type Value struct {
	// Plain is set for a constant, or with Relative for the column plus or minus one. Amount is that constant.
	Plain, Relative bool
	Amount          sqlsyntax.Constant
	// Mentions is set if it reads the column. Unless it is Plain, only the server can then tell whether it moves the column or sets it.
	Mentions bool
	// MaySet is set if it ignores the column, or has a branch that does. That is the guess where the server cannot be asked.
	MaySet bool
	// Computed is set when a value that it sets may depend on other columns, or be chosen by this one.
	Computed bool
	// Imported is set when an UPDATE takes it from another table, so that it comes from no read of the app's.
	Imported bool
	// Uniform is set when every row gets the same value.
	Uniform bool
	// Inside is the value without its clamps; nil if it has none.
	Inside Text
}

// analysis is that of one assignment.
type analysis struct {
	*scope
	at Cell
	// mentions has the parts of the value that read the column.
	mentions map[*sqlsyntax.Expr]bool
	// clamps maps each clamp to what it gives while stock is ample.
	clamps map[*sqlsyntax.Expr]*sqlsyntax.Expr
}

func (sc *scope) analyse(set Assignment) Value {
	a := &analysis{sc, set.Cell, map[*sqlsyntax.Expr]bool{}, map[*sqlsyntax.Expr]*sqlsyntax.Expr{}}
	v := Value{Mentions: a.scan(set.Value), Uniform: sc.isConstant(set.Value), Computed: a.computed(set.Value), Imported: sc.insert == nil && a.imported(set.Value)}
	if v.Amount, v.Plain = set.Value.Constant(); !v.Plain {
		v.Amount, v.Plain = a.move(set.Value)
		v.Relative = v.Plain
	}
	set.Value.Walk(func(e *sqlsyntax.Expr) bool {
		tests, results := e.Choice()
		defaults := tests == nil && results != nil && a.mentions[results[0]] // COALESCE(qty, 0)
		ignores := slices.ContainsFunc(results, func(result *sqlsyntax.Expr) bool { return !a.mentions[result] })
		v.MaySet = v.MaySet || !v.Mentions || a.mentions[e] && a.clamps[e] == nil && (ignores && !defaults || e.Calls("greatest", "least"))
		return a.mentions[e]
	})
	if len(a.clamps) > 0 {
		v.Inside = sc.text(set.Value, a.clamps)
	}
	return v
}

// scan fills in mentions and clamps.
func (a *analysis) scan(e *sqlsyntax.Expr) bool {
	if e.Calls("default", "values", "value") {
		return false
	}
	mentions := a.is(e, a.at)
	for _, arg := range e.Args {
		mentions = a.scan(arg) || mentions
	}
	if !mentions {
		return false
	}
	a.mentions[e] = true
	if moving, _ := a.options(e); moving != nil && !a.is(moving, a.at) { // GREATEST(qty - 1, 0), IF(qty > 0, qty - 1, 0)
		a.clamps[e] = moving
	}
	first := true
	for i := 0; e.Applies("+") && len(e.Args) > 1 && i < len(e.Args); i++ {
		term := e.Args[i]
		if term.Applies("neg") {
			term = term.Args[0]
		}
		if moving, fixed := a.options(term); moving != nil && first { // GREATEST(qty, 1) - 1
			a.clamps[term] = moving
		} else if moving != nil { // qty - LEAST(qty, 1)
			a.clamps[term] = fixed
		}
		first = first && !a.mentions[term]
	}
	return true
}

// options looks at an expression that chooses, by the column's value, between something that follows the column and
// something that does not. It returns one of each, and prefers a move to the bare column.
func (a *analysis) options(e *sqlsyntax.Expr) (moving, fixed *sqlsyntax.Expr) {
	tests, results := e.Choice()
	extreme := e.Calls("greatest", "least")
	if extreme {
		results = e.Args
	} else if !slices.ContainsFunc(tests, a.mentioned) {
		return nil, nil
	}
	for _, result := range results {
		switch {
		case !a.mentions[result]:
			fixed = result
		case moving != nil && extreme:
			return nil, nil
		case moving == nil || a.is(moving, a.at):
			moving = result
		}
	}
	if fixed == nil {
		return nil, nil
	}
	return moving, fixed
}

func (a *analysis) mentioned(e *sqlsyntax.Expr) bool { return a.mentions[e] }

// move recognises the column plus or minus a constant.
func (a *analysis) move(e *sqlsyntax.Expr) (sqlsyntax.Constant, bool) {
	if e.Applies("+") && len(e.Args) == 2 && a.is(e.Args[0], a.at) {
		return e.Args[1].Constant()
	}
	return sqlsyntax.Constant{}, false
}

// computed is false if every value that e may set is the app's own: CASE id WHEN 1 THEN 9 ELSE qty END.
func (a *analysis) computed(e *sqlsyntax.Expr) bool {
	if tests, results := e.Choice(); results != nil {
		return slices.ContainsFunc(tests, a.mentioned) || slices.ContainsFunc(results, a.computed)
	}
	_, moves := a.move(e)
	return !moves && !a.is(e, a.at) && !a.isConstant(e)
}

// imported reports whether each value that e may set comes from a table other than the written one.
func (a *analysis) imported(e *sqlsyntax.Expr) bool {
	if _, results := e.Choice(); results != nil {
		return !slices.ContainsFunc(results, func(result *sqlsyntax.Expr) bool { return !a.is(result, a.at) && !a.imported(result) })
	}
	found := false
	e.Walk(func(e *sqlsyntax.Expr) bool {
		_, own := a.cell(e)
		found = found || e.Op == sqlsyntax.Column && !own && !a.spellsRows || e.Op == sqlsyntax.Subquery && readsTable(e)
		return true
	})
	return found
}

// readsTable reports whether any query in e has a stored table.
func readsTable(e *sqlsyntax.Expr) bool {
	return e.Find(func(e *sqlsyntax.Expr) bool {
		return e.Query != nil && slices.ContainsFunc(e.Query.Tables, func(t *sqlsyntax.Table) bool { return t.Rows == nil && !t.IsDual() })
	}) != nil
}
