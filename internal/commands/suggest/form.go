package suggest

import "stockgate/internal/sqlsyntax"

// keptShapes bounds the total length of the shapes whose forms are kept.
const keptShapes = 1 << 19

// form is what all statements of one shape have in common. Its tree is Opaque if any part is.
type form struct {
	*sqlsyntax.Tree
	// selections has a SELECT's query, its subqueries and the arms of a UNION.
	selections []selection
}

type selection struct {
	*sqlsyntax.Query
	shape    string
	inExists bool
}

// formOf parses each shape once.
func (a *analysis) formOf(s statement) *form {
	shape := s.Shape(keptShapes)
	if known := a.forms[shape]; known != nil {
		return known
	}
	f := &form{Tree: s.Tree()}
	var tested *sqlsyntax.Query // that of the latest EXISTS
	f.Opaque = f.Opaque || f.Expr().Find(func(e *expr) bool {
		if e.Applies("exists") {
			tested = e.Args[0].Query
		}
		if q := e.Query; q != nil {
			shown := "SELECT " + s.shape(q.List, 70) + " " + s.shape(sqlsyntax.Span{From: q.List.To, To: q.To}, 160)
			f.selections = append(f.selections, selection{q, shown, q == tested})
		}
		return e.Op == sqlsyntax.Opaque
	}) != nil
	if a.formBytes += len(shape); a.formBytes > keptShapes { // which drops a shape that was cut short, too
		a.forms, a.formBytes = map[string]*form{}, 0
	} else {
		a.forms[shape] = f
	}
	return f
}
