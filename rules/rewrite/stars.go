package rewrite

import "stockgate/internal/common/collect"

// A query with a star is usually wrapped, to give its columns names that the checks can use. That would hide
// its tables from an upsert such as INSERT INTO stock SELECT * FROM staged s ON DUPLICATE KEY UPDATE qty = s.qty.
// There the server is asked what each star stands for, and the statement is planned again with those columns.

// StarProbes returns a query with no rows for each star that must be spelled out.
func (w *Write) StarProbes(call *Call) (probes []Query) {
	if w.Insert == nil || !w.Rule.Enforced() {
		return nil
	}
	q := w.Insert.Query
	for _, star := range w.Insert.Stars {
		probes = append(probes, call.render(sqlf("% SELECT % FROM % LIMIT 0", tokens(q.With), tokens(star), tokens(q.From))))
	}
	return probes
}

// WithoutStars returns the statement with the columns of each of the StarProbes in the place of its star.
func (w *Write) WithoutStars(call *Call, columns [][]ResultColumn) []byte {
	edits := make([]edit, len(columns))
	for i, star := range w.Insert.Stars {
		edits[i] = edit{star, commas(collect.Map(columns[i], func(c ResultColumn) expr { return name(c.Table, c.Name) }))}
	}
	return call.splice(edits).Text
}
