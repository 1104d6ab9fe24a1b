package rewrite

import (
	"slices"
	"strconv"

	"stockgate/internal/common/number"
	"stockgate/rules/plan"
	"stockgate/rules/schema"
)

// newRow gives the values of one of an insert's rows. In LOAD DATA the columns themselves hold them.
func (s *Execution) newRow(tuple int) view {
	switch n := s.Insert; {
	case n == nil:
		return asItIs
	case n.Load:
		return func(at cell) expr { return name(at.Column.Name) }
	case n.Wrapped:
		return wrappedRow(n)
	}
	return func(at cell) expr {
		if value := s.Insert.Value(tuple, at.Column); value != nil {
			return appText(plan.Assigned(s.call.Statement, value, at.Column, plan.Text{{Span: value.Span}}))
		}
		return byDefault(at)
	}
}

func byDefault(at cell) expr { return appText(plan.Default(at.Column)) }

func wrappedRow(n *plan.Insert) view {
	return func(at cell) expr {
		if position := slices.Index(n.Columns, at.Column); position >= 0 {
			return wrappedColumn(position)
		}
		return byDefault(at)
	}
}

func wrappedColumn(position int) expr { return text("_sg" + strconv.Itoa(position)) }

// wrapQuery selects list from an insert's query, whose columns are those of wrappedRow.
func (c *Call) wrapQuery(n *plan.Insert, query expr, columns int, list expr) expr {
	names := make([]expr, columns)
	for i := range names {
		names[i] = wrappedColumn(i)
	}
	if !c.Dialect.MariaDB && c.Dialect.Version < 80000 { // which has no WITH, so an empty first member names the columns
		source := sqlf("(%)", query)
		for i := n.Source.From; i < n.Source.To; i++ {
			if c.Is(i, "union") { // nor a UNION in parentheses
				source = query
			}
		}
		return sqlf("SELECT % FROM (SELECT NULL % FROM DUAL WHERE FALSE UNION ALL %) _sg", list, join(", NULL ", names), source)
	}
	return sqlf("WITH _sg (%) AS (%) SELECT % FROM _sg", commas(names), query, list)
}

// tupleWord gives a tuple's text for a column, in the form of schema.Word.
func (c *Call) tupleWord(n *plan.Insert, tuple int) func(*schema.Column) (string, bool) {
	return func(column *schema.Column) (string, bool) {
		if k, ok := n.Value(tuple, column).Constant(); ok {
			return c.word(k)
		}
		return "", false
	}
}

func (s *Execution) tupleNumber(tuple int, column *schema.Column) (number.Number, bool) {
	if k, ok := s.Insert.Value(tuple, column).Constant(); ok {
		return s.call.number(k)
	}
	return number.Null, false
}

// newRowEffect says why a tuple's values for some columns must not be evaluated twice, or is "".
func newRowEffect(n *plan.Insert, tuple int, needed func(*schema.Column) bool) string {
	effect := ""
	if n.Wrapped {
		effect = n.Query.Expr().SideEffect(nil)
	}
	for _, column := range n.Columns {
		if effect == "" && column != nil && needed(column) {
			effect = n.Value(tuple, column).SideEffect(n.Volatile)
		}
	}
	return plan.Unrepeatable("the new row uses", effect)
}

// collides is the condition that an existing row shares a unique key with a
// tuple. It is nil if none can. A key made by a function such as UUID() is new.
func (s *Execution) collides(tuple int) expr {
	return join(" OR ", s.collisions(tuple, s.newRow(tuple)))
}

// collisions has that condition for each key, with the tuple's values as row gives them.
func (s *Execution) collisions(tuple int, row view) (keys []expr) {
	n := s.Insert
	for _, key := range sharedKeys(n, tuple) {
		var terms []expr
		for i, column := range key.columns {
			value, format := row(n.Into.Cell(column)), "% = (%)"
			if column.Kind == schema.Text { // against a number, '7a' equals 7
				value = sqlf("CONCAT(%)", value)
			}
			if column.Kind == schema.Text && !n.Listed() { // a column of the query has a collation of its own
				value = sqlf("CONVERT(% USING "+column.Charset+") COLLATE "+column.Collation, value)
			}
			if i >= len(key.Columns) {
				format = "% <=> (%)"
			}
			terms = append(terms, sqlf(format, col(n.Into, column), value))
		}
		for _, computed := range key.Computed {
			terms = append(terms, sqlf("% IS NOT NULL", text(computed)))
		}
		keys = append(keys, sqlf("(%)", join(" AND ", terms)))
	}
	return keys
}

type uniqueKey struct {
	schema.LooseKey
	// columns has its Columns, and then its Inputs.
	columns []*schema.Column
}

// sharedKeys lists the unique keys that a tuple may share with another row.
func sharedKeys(n *plan.Insert, tuple int) (keys []uniqueKey) {
	add := func(key schema.LooseKey) {
		columns := n.Into.Table.Named(slices.Concat(key.Columns, key.Inputs))
		for i, column := range columns {
			if column == nil { // the schema changed while it was read
				return
			}
			noValue := column.Default == "" || column.Default == "NULL" && i < len(key.Columns)
			given := n.Value(tuple, column) != nil || n.Wrapped && slices.Contains(n.Columns, column)
			if n.Value(tuple, column).SideEffect(n.Volatile) != "" || !given && noValue {
				return
			}
		}
		keys = append(keys, uniqueKey{key, columns})
	}
	for _, index := range n.Into.Table.Indexes {
		if index.Unique {
			add(schema.LooseKey{Columns: index.Columns})
		}
	}
	for _, key := range n.Into.Table.LooseKeys {
		add(key)
	}
	return keys
}

// setsFrom gives the assignments that a new row makes to the one that it collides with.
func (s *Execution) setsFrom(row view) (sets []assignment) {
	switch n := s.Insert; {
	case n == nil:
		return s.sets
	case n.Replace:
		for i := range n.Into.Table.Columns {
			at := n.Into.Cell(&n.Into.Table.Columns[i])
			sets = append(sets, assignment{Cell: at, value: row(at)})
		}
		return sets
	}
	return offering(s.sets, row)
}

// offering puts a new row's values in the place of VALUES(column).
func offering(sets []assignment, row view) []assignment {
	sets = slices.Clone(sets)
	for i := range sets {
		sets[i].value = sets[i].value.replace(incomingPart, row)
	}
	return sets
}
