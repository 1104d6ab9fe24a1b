package rewrite

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"stockgate/internal/common/number"
	"stockgate/internal/sqlsyntax"
	"stockgate/rules"
	"stockgate/rules/plan"
	"stockgate/rules/schema"
)

// The proxy's own connections speak utf8mb4, and call a total's tables by these names.
var (
	ownCall      = &Call{Statement: &sqlsyntax.Statement{Dialect: sqlsyntax.Dialect{Charset: "utf8mb4"}}}
	parentSource = &plan.Source{Name: "_sg_parent"}
)

func ownSource(t *schema.Protected) *plan.Source { return &plan.Source{Table: t, Name: "_sg_lines"} }

func tableAs(t *schema.Protected, s *plan.Source) expr {
	return sqlf("% %", name(t.Name.Schema, t.Name.Name), name(s.Name))
}

// rowID is text, with nothing in it to escape, that tells a row from the others of its table.
func rowID(s *plan.Source) expr {
	parts := keyColumns(s)
	for i := range parts {
		parts[i] = sqlf("HEX(CAST(% AS BINARY))", parts[i])
	}
	return sqlf("CONCAT_WS(',', %)", join(", ", parts))
}

// The columns of a line's image, before the values of its key.
const (
	imageCounts = iota
	imageDigest
	imageAmount
	imageFrom
	imageTo
	imageKey
)

func lineImage(r *schema.Rule, s *plan.Source, v view, counts expr) []expr {
	image := append([]expr{counts, digest(r, s, v)}, lineValues(r, s, v)...)
	for _, column := range r.Key {
		image = append(image, portable(column, col(s, column).with(v)))
	}
	return image
}

// lineValues selects what lineIn reads.
func lineValues(r *schema.Rule, s *plan.Source, v view) []expr {
	values := []expr{sqlf("CONCAT(%)", signed(on(r.Amount, s)).with(typed(v))), text("NULL"), text("NULL")}
	for i, column := range r.Interval {
		if values[1+i] = stored(column, col(s, column).with(v)); column.Type == "date" {
			values[1+i] = sqlf("CAST(% AS DATETIME)", values[1+i])
		}
		values[1+i] = sqlf("(% + 0)", values[1+i])
	}
	return values
}

func lineIn(id string, cells Cells) rules.Line {
	line := rules.Line{ID: id}
	line.Amount, _ = number.Parse(string(cells[0]))
	line.From, _ = number.Parse(string(cells[1]))
	line.To, _ = number.Parse(string(cells[2]))
	return line
}

// stored is a value as its column would hold it.
func stored(column *schema.Column, value expr) expr {
	switch {
	case column.Kind == schema.Integer || column.Kind == schema.Decimal:
		return sqlf(fmt.Sprintf("CAST(%% AS DECIMAL(65,%d))", column.Scale), value)
	case column.Kind == schema.Float:
		return sqlf("(% + 0e0)", value)
	case slices.Contains([]string{"date", "uuid", "inet4", "inet6"}, column.Type):
		return sqlf("CAST(% AS "+column.Type+")", value)
	case column.Type == "datetime" || column.Type == "time":
		return sqlf(fmt.Sprintf("CAST(%% AS %s(%d))", column.Type, column.Scale), value)
	case column.Type == "timestamp": // another proxy's app may be in another time zone
		return sqlf(fmt.Sprintf("UNIX_TIMESTAMP(CAST(%% AS DATETIME(%d)))", column.Scale), value)
	case column.Type == "binary":
		return sqlf(fmt.Sprintf("CAST(%% AS BINARY(%d))", column.Length), value)
	case column.Type == "char":
		return sqlf(fmt.Sprintf("RTRIM(LEFT(CONVERT(%% USING %s), %d))", column.Charset, column.Length), value)
	case column.Kind == schema.Text:
		return sqlf(fmt.Sprintf("LEFT(CONVERT(%% USING %s), %d)", column.Charset, column.Length), value)
	case column.Members != nil && column.Charset != "": // a number stands for the member at that place, unless it is one itself
		cases := []expr{text("WHEN NULL THEN NULL")}
		for i, member := range column.Members {
			if place := strconv.Itoa(i + 1); !slices.Contains(column.Members, place) {
				cases = append(cases, sqlf("WHEN '"+place+"' THEN CONVERT(% USING "+column.Charset+")", literal(column, member, "utf8mb4")))
			}
		}
		value = sqlf("CONVERT(% USING "+column.Charset+")", value)
		return sqlf("(CASE % % ELSE % END)", value, join(" ", cases), value)
	case column.Charset != "":
		return sqlf("CONVERT(% USING "+column.Charset+")", value)
	}
	return value
}

// typed makes the values that a view gives compare as their columns would.
func typed(v view) view {
	return func(at cell) expr {
		switch value := v(at); {
		case value == nil:
			return nil
		case at.Column.Type == "timestamp":
			return sqlf("CAST(% AS DATETIME(6))", value)
		case at.Column.Collation != "":
			return sqlf("% COLLATE "+at.Column.Collation, stored(at.Column, value))
		default:
			return stored(at.Column, value)
		}
	}
}

// notNull gives a NOT NULL column the 0 or empty string that it gets for a NULL or no value, under IGNORE or a lax sql_mode.
func notNull(v view) view {
	return func(at cell) expr {
		switch value, column := v(at), at.Column; {
		case value == nil || column.Nullable || column.AutoIncrement || column.Kind == schema.Other:
			return value
		case column.HoldsNumbers():
			return sqlf("COALESCE(%, 0)", stored(column, value))
		default:
			return sqlf("COALESCE(%, '')", stored(column, value))
		}
	}
}

// portable selects a value in a form that is the same on any connection, for spell to write back.
func portable(column *schema.Column, value expr) expr {
	if value = stored(column, value); column.Kind != schema.Binary && column.Type != "bit" {
		value = sqlf("CONVERT(% USING utf8mb4)", value)
	}
	return sqlf("CAST(% AS BINARY)", value)
}

func spell(column *schema.Column, value []byte) expr {
	switch {
	case value == nil:
		return text("NULL")
	case column.Type == "timestamp":
		return sqlf("FROM_UNIXTIME(%)", literal(column, string(value), "utf8mb4"))
	}
	return literal(column, string(value), "utf8mb4")
}

// parentValues is a view in which the parent's columns have the values of an image.
func parentValues(columns []*schema.Column, values Cells) view {
	return typed(func(at cell) expr {
		if at.Of != parentSource {
			return nil
		}
		return spell(at.Column, values[slices.Index(columns, at.Column)])
	})
}

// digest is equal for two rows whose keys the database holds equal.
func digest(r *schema.Rule, s *plan.Source, v view) expr {
	weights := []expr{text("''")}
	for i, column := range r.Key {
		value, format := stored(column, col(s, column).with(v)), "HEX(WEIGHT_STRING(RTRIM(%) COLLATE "+column.Collation+"))"
		switch {
		case column.Charset == "":
			format = "HEX(CONCAT(%))"
		case column.CountsTrailingSpaces():
			format = "HEX(WEIGHT_STRING(% COLLATE " + column.Collation + "))"
		}
		weights = append(weights[:i], sqlf(format, value))
	}
	return sqlf("SHA2(CAST(CONCAT(%) AS BINARY), 256)", join(", ',', ", weights))
}

// Group is one group of a total that a statement moves.
type Group struct {
	rules.Group
	// Lock names it for GET_LOCK. Spellings that the columns' collations hold equal have one name.
	Lock string

	rule   *schema.Rule
	values Cells
}

func newGroup(r *schema.Rule, values Cells) *Group {
	texts := make([]string, len(values))
	for i := range values {
		texts[i] = string(values[i])
	}
	g := &Group{rule: r, values: values}
	g.Rule, g.Row, g.Delta = r.Rule, rules.Row{Counter: r.Name(), Key: groupKey(r.Key, texts)}, number.Zero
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

// Group returns a group by the name that it has in a section, or nil if no rule has it any longer.
func (s *Set) Group(read rules.RowRead) *Group {
	table := s.plans.Table(read.Rule.Table)
	if table == nil {
		return nil
	}
	for _, r := range table.Totals {
		if r.Name() == read.Row.Counter && r.Where == read.Rule.Where {
			values := make(Cells, len(r.Key))
			for i := range values {
				values[i] = []byte(read.Row.Key.Values()[i])
			}
			return newGroup(r, values)
		}
	}
	return nil
}

// rows is the end of a SELECT of the group's rows. A lone table keeps its name, as LOCK TABLES requires.
func (g *Group) rows() (lines *plan.Source, from expr) {
	r := g.rule
	lines = &plan.Source{Table: r.Lines, Name: r.Lines.Name.Name}
	from, terms := name(r.Lines.Name.Schema, r.Lines.Name.Name), []expr{covers(r, lines, asItIs)}
	if r.Parent != nil {
		from = sqlf("% JOIN % ON %", from, tableAs(r.Parent, parentSource), on(r.On, lines))
	}
	for i, column := range r.Key {
		terms = append(terms, sqlf("% = %", col(lines, column), spell(column, g.values[i])))
	}
	if r.Interval != nil && len(g.Entering) == 1 && !g.Entering[0].From.IsNull() {
		values, line := lineValues(r, lines, asItIs), g.Entering[0]
		terms = append(terms, sqlf("(% > %) IS NOT FALSE AND (% < %) IS NOT FALSE", values[2], text(line.From.String()), values[1], text(line.To.String())))
	}
	return lines, sqlf(" FROM % WHERE %", from, join(" AND ", terms))
}

func (g *Group) limits(lines *plan.Source) []expr {
	key := func(at cell) expr {
		if i := slices.Index(g.rule.Key, at.Column); i >= 0 {
			return spell(at.Column, g.values[i])
		}
		return nil
	}
	bounds := []expr{text("NULL"), text("NULL")}
	for i, bound := range []schema.Template{g.rule.Low, g.rule.High} {
		if bound != nil {
			bounds[i] = sqlf("CONCAT(%)", on(bound, lines).with(key))
		}
	}
	return bounds
}

func render(e expr, dialect sqlsyntax.Dialect) string {
	return string((&Call{Statement: &sqlsyntax.Statement{Dialect: dialect}}).render(e).Text)
}

// SumsSQL selects a row for each group, in order, which TallyIn reads.
func SumsSQL(groups []*Group, dialect sqlsyntax.Dialect) string {
	selects := make([]expr, len(groups))
	for i, g := range groups {
		lines, rows := g.rows()
		amount, parts := on(g.rule.Amount, lines), keyColumns(lines)
		least := sqlf("MIN(%)", amount)
		if len(g.rule.Amount) > 1 {
			parts = append(parts, amount)
		} else {
			least = text("1")
		}
		for j := range parts {
			parts[j] = sqlf("CAST(% AS BINARY)", parts[j])
		}
		selects[i] = sqlf("SELECT %, COALESCE(SUM(%), 0), %, SUM(CRC32(CONCAT_WS(',', %))), "+strconv.Itoa(i)+"%",
			join(", ", g.limits(lines)), amount, least, join(", ", parts), rows)
	}
	return render(sqlf("% ORDER BY 6 LIMIT "+strconv.Itoa(len(groups)), join(" UNION ALL ", selects)), dialect)
}

// TallyIn reads a row of SumsSQL.
func TallyIn(row Cells) rules.Tally {
	t := rules.Tally{Limits: parseLimits(row[0], row[1]), Negative: bytes.HasPrefix(row[3], []byte("-")), Print: string(row[2]) + " " + string(row[4])}
	t.Sum, _ = number.Parse(string(row[2]))
	return t
}

// LinesSQL selects the group's rows, and its bounds as they were at the same moment, for LinesIn to read.
func (g *Group) LinesSQL(dialect sqlsyntax.Dialect) string {
	lines, rows := g.rows()
	return render(sqlf("SELECT %, NULL, NULL UNION ALL SELECT %, %% LIMIT 18446744073709551615",
		join(", ", g.limits(lines)), join(", ", lineValues(g.rule, lines, asItIs)), rowID(lines), rows), dialect)
}

// LimitsSQL finds the bounds in a SET, whose subqueries read past the snapshot. LinesIn reads the result of get.
func (g *Group) LimitsSQL(dialect sqlsyntax.Dialect) (set, get string) {
	lines, _ := g.rows()
	return render(sqlf("SET @_sg_min = %, @_sg_max = %", g.limits(lines)...), dialect), "SELECT @_sg_min, @_sg_max, NULL, NULL LIMIT 1"
}

// LinesIn reads the result of LinesSQL.
func LinesIn(rows []Cells) (t rules.Tally) {
	for _, row := range rows {
		if row[3] == nil {
			t.Limits = parseLimits(row[0], row[1])
		} else {
			t.Lines = append(t.Lines, lineIn(string(row[3]), row))
		}
	}
	return t
}

// AwaitSQL waits for the transactions that are changing the group's rows.
func (g *Group) AwaitSQL(dialect sqlsyntax.Dialect) string {
	_, rows := g.rows()
	return render(sqlf("SELECT COUNT(*)% LIMIT 1 LOCK IN SHARE MODE", rows), dialect)
}

// Reversed adds the move that undoes this one to another of the same group, or to a new one if that is nil.
func (g *Group) Reversed(onto *Group) *Group {
	if onto == nil {
		onto = newGroup(g.rule, g.values)
		onto.Lock = g.Lock
	}
	for _, line := range g.Leaving {
		onto.Add(line, true)
	}
	for _, line := range g.Entering {
		onto.Add(line, false)
	}
	return onto
}
