package rewrite

// A query with a star is usually wrapped, to give its columns names that the checks can use. That would hide
// its tables from an upsert such as INSERT INTO stock SELECT * FROM staged s ON DUPLICATE KEY UPDATE qty = s.qty.
// There the server is asked what each star stands for, and the statement is planned again with those columns.

// StarColumn is a column that a star stands for, in UTF-8. Table is the statement's own name for its table.
type StarColumn struct{ Table, Name string }

// StarProbes returns a query with no rows for each star that must be spelled out.
func (w *Write) StarProbes(call *Call) (probes []Query) {
	if w.Insert == nil || !w.Rule().Enforced() {
		return nil
	}
	q := w.Insert.Query
	for _, star := range w.Insert.Stars {
		probes = append(probes, call.render(sqlf("% SELECT % FROM % LIMIT 0", tokens(q.With), tokens(star), tokens(q.From))))
	}
	return probes
}

// WithoutStars returns the statement with the columns of each of the StarProbes in the place of its star.
func (w *Write) WithoutStars(call *Call, columns [][]StarColumn) []byte {
	edits := make([]edit, len(columns))
	for i, star := range w.Insert.Stars {
		var list []expr
		for _, column := range columns[i] {
			list = append(list, name(column.Table, column.Name))
		}
		edits[i] = edit{star, commas(list)}
	}
	return call.splice(edits).Text
}
