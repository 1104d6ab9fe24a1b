package rewrite

import (
	"bytes"
	"slices"
	"strconv"
	"strings"

	"stockgate/internal/common/collect"
	"stockgate/internal/common/number"
	"stockgate/rules"
	"stockgate/rules/plan"
	"stockgate/rules/schema"
)

// Group is one group of a total that a write moves.
type Group struct {
	rules.Group
	// Lock names it for GET_LOCK. Spellings that the columns' collations hold equal have one name.
	Lock string
	// Total is its rule, bound to the tables.
	Total *schema.Rule

	values Cells
	// anyTime is set if the write may give its rows other times than its probes saw.
	anyTime bool
}

func newGroup(r *schema.Rule, values Cells) *Group {
	g := &Group{Total: r, values: values}
	g.Rule, g.Row, g.Delta = r.Rule, rules.Row{Counter: r.Counter(), Key: groupKey(r.Key, collect.Map(values, func(value []byte) string { return string(value) }))}, number.Zero
	return g
}

// groupKey names a group for its section and the audit log. It folds the common
// spellings only, which is enough for taking turns.
func groupKey(columns []*schema.Column, values []string) rules.Key {
	for i, column := range columns {
		if column.Kind == schema.Text && strings.HasSuffix(column.Collation, "_ci") {
			values[i] = strings.ToLower(strings.TrimRight(values[i], " "))
		}
	}
	if len(columns) == 0 {
		return rules.NewKey("all")
	}
	return rules.NewKey(values...)
}

// Group returns a group by the name that it has in a section, as a take would move it. It is nil if no rule has it any longer.
func (s *Set) Group(read rules.RowRead) *Group {
	table := s.plans.Table(read.Rule.Table)
	if table == nil {
		return nil
	}
	for _, r := range table.Totals {
		if r.Name() == read.Rule.Name() {
			g := newGroup(r, collect.Map(read.Row.Key.Values()[:len(r.Key)], func(value string) []byte { return []byte(value) }))
			g.Delta = number.Int(int64(r.Direction()))
			return g
		}
	}
	return nil
}

// AddTo adds the move, or with undo its reverse, to another of the same group that has been written. If that is nil, it starts one.
func (g *Group) AddTo(all *Group, undo bool) *Group {
	if all == nil {
		all = newGroup(g.Total, g.values)
		all.Lock, all.Written = g.Lock, true
	}
	for _, line := range g.Leaving {
		all.Add(line, undo)
	}
	for _, line := range g.Entering {
		all.Add(line, !undo)
	}
	if !undo {
		all.Unseen = all.Unseen.Add(g.Unseen)
	}
	all.anyTime = all.anyTime || g.anyTime
	all.Total = g.Total // which has the latest time of its clocks
	return all
}

// counted is the end of a SELECT of the rows that are in a total, and that meet some more conditions.
func counted(r *schema.Rule, terms ...expr) expr {
	from, lines := tableName(r.Lines), ownSource(r.Lines)
	if r.Parent != nil {
		from = sqlf("% JOIN % ON %", from, tableName(r.Parent), on(r.On, lines))
	}
	return sqlf(" FROM % WHERE %", from, join(" AND ", append(terms, covers(r, lines, asItIs)))).with(joined(r))
}

// rows is counted for the one group.
func (g *Group) rows(terms ...expr) expr {
	lines := ownSource(g.Total.Lines)
	for i, column := range g.Total.Key {
		terms = append(terms, sqlf("% = %", col(lines, column), spell(column, g.values[i])))
	}
	if g.Total.Interval != nil && !g.anyTime {
		terms = append(terms, g.meanwhile(lines))
	}
	return counted(g.Total, terms...)
}

// meanwhile is the condition that a row's time meets the span of those that move.
func (g *Group) meanwhile(lines *plan.Source) expr {
	var from, to number.Number
	for i, line := range slices.Concat(g.Entering, g.Leaving) {
		if i == 0 || !from.IsNull() && (line.From.IsNull() || line.From.Cmp(from) < 0) {
			from = line.From
		}
		if i == 0 || !to.IsNull() && (line.To.IsNull() || line.To.Cmp(to) > 0) {
			to = line.To
		}
	}
	values := lineValues(g.Total, lines, asItIs)
	return sqlf("(% > %) IS NOT FALSE AND (% < %) IS NOT FALSE", values[2], amount(from), values[1], amount(to))
}

// bounds selects the group's min and max.
func (g *Group) bounds() []expr {
	bounds := []expr{null, null}
	for i, bound := range []schema.Template{g.Total.Low, g.Total.High} {
		if bound != nil {
			bounds[i] = sqlf("CONCAT(%)", on(bound, ownSource(g.Total.Lines)).with(spelledRow(g.Total.Key, g.values)))
		}
	}
	return bounds
}

// WithLimits returns the group with numbers for its bounds, so that a look at it reads only the total's own tables.
func (g *Group) WithLimits(limits rules.Limits) *Group {
	own := *g
	own.Total = withLimits(g.Total, limits)
	return &own
}

// The columns of a look at sums.
const (
	sumIndex = iota
	sumMin
	sumMax
	sumValue
	sumLeast
	sumPrint
	sumNewest
	sumColumns
)

// Sums adds up groups of one rule, for SumsIn to read. The server skips the rows of a group that has no bound in its way.
func Sums(groups ...*Group) Look {
	look := Look{columns: sumColumns, alike: true}
	for i, g := range groups {
		lines, bounds := ownSource(g.Total.Lines), g.bounds()
		var bounded []expr
		if g.Total.Remote && g.Delta.Sign() != 0 {
			bounded = append(bounded, sqlf("% IS NOT NULL", bounds[max(g.Delta.Sign(), 0)]))
		}
		amount, least, mark, newest := on(g.Total.Amount, lines), text("1"), null, null
		if !g.Written { // after which the prints always differ, and they are most of a sum's cost
			mark = g.print(lines)
		}
		if key := lines.Table.Primary; len(key) == 1 && key[0].Kind == schema.Integer {
			newest = sqlf("MAX(%)", col(lines, key[0]))
		}
		if len(g.Total.Amount) > 1 {
			least = sqlf("MIN(%)", amount)
		}
		look.add("SELECT %, %, COALESCE(SUM(%), 0), %, %, %%",
			integer(i), commas(bounds), amount, least, mark, newest, g.rows(bounded...))
	}
	return look
}

// print selects what is equal for two looks at the same rows.
func (g *Group) print(lines *plan.Source) expr {
	parts := identity(lines)
	if len(g.Total.Amount) > 1 {
		parts = append(parts, on(g.Total.Amount, lines))
	}
	return sqlf("COALESCE(SUM(CRC32(CONCAT_WS(',', %))), 0)", commas(each("CAST(% AS BINARY)", parts)))
}

// SumsIn reads the result of Sums, in the order of its groups.
func SumsIn(rows []Cells) []rules.Tally {
	tallies := make([]rules.Tally, len(rows))
	for _, row := range rows {
		tallies[row.int(sumIndex)] = rules.Tally{Sum: row.number(sumValue), Limits: row.limits(sumMin), Newest: int64(row.int(sumNewest)),
			Negative: bytes.HasPrefix(row[sumLeast], []byte("-")), Print: string(row[sumValue]) + " " + string(row[sumPrint])}
	}
	return tallies
}

// A look at lines has a row's ID and its lineValues. The row with no ID has the bounds.
const lineColumns = 4

// Bounds selects the group's bounds, for LinesIn to read.
func (g *Group) Bounds() Look {
	return Look{columns: lineColumns, selects: []expr{sqlf("SELECT NULL, %, NULL", commas(g.bounds()))}}
}

// Lines selects the group's rows, and its bounds as they are at the same moment, for LinesIn to read.
// If old is above 0, the rows whose key is at most that come as one, since a long history seldom changes.
func (g *Group) Lines(old int64) Look {
	lines, look := ownSource(g.Total.Lines), g.Bounds()
	var recent []expr
	if old > 0 {
		key, last := col(lines, lines.Table.Primary[0]), text(strconv.FormatInt(old, 10))
		recent = append(recent, sqlf("% > %", key, last))
		look.add("SELECT '"+historyID+"', CONCAT(COALESCE(SUM(%), 0)), %, NULL%",
			on(g.Total.Amount, lines), g.print(lines), g.rows(sqlf("% <= %", key, last)))
	}
	look.add("SELECT %, %%", rowID(lines), commas(lineValues(g.Total, lines, asItIs)), g.rows(recent...))
	return look
}

// historyID is that of the line which stands for the old rows.
const historyID = "history"

// LinesIn reads the result of Lines or Bounds. Its Print is that of the old rows.
func LinesIn(rows []Cells) (t rules.Tally) {
	copies := make(map[string]int, len(rows))
	for _, row := range rows {
		if row[0] == nil {
			t.Limits = row.limits(1)
			continue
		}
		if string(row[0]) == historyID {
			t.Print = string(row[1]) + " " + string(row[2])
		}
		line := lineIn(string(row[0]), row[1:])
		line.Copy, copies[line.ID] = copies[line.ID], copies[line.ID]+1
		t.Lines = append(t.Lines, line)
	}
	return t
}
