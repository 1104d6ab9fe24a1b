package rules

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"stockgate/internal/number"
	"stockgate/internal/sqlsyntax"
)

// protected is a table with its rules.
type protected struct {
	*Table
	primary  []*Column
	counters []*counter
	once     []*compiled
	// lacking is set when a rule was left out.
	lacking bool
}

// counter is a protected column. Where several of its rules cover a row, all
// their bounds hold and the first decides the rest.
type counter struct {
	name   string
	column *Column
	rules  []*compiled
}

// compiled is a rule bound to its table's definition.
type compiled struct {
	*Rule
	name            string
	where, min, max expr
	// limits has the bounds that are plain numbers, and fixed says that all are.
	limits limits
	fixed  bool
	// words has the text that where requires of columns.
	words   map[*Column]string
	key     []*Column // once_per
	version *Column
}

// CheckExpression reports why sql cannot be a rule's min, max or where.
func CheckExpression(sql string) error {
	st := sqlsyntax.Parse([]byte(sql), sqlsyntax.Dialect{})
	if effect := sideEffect(st, st.All()); effect != "" {
		return fmt.Errorf("it uses %s, which may have side effects or change from call to call", effect)
	}
	for i := range st.All().To {
		switch {
		case st.IsSubquery(i), st.Kind(i) == sqlsyntax.Variable, st.Kind(i) == sqlsyntax.Param, st.Is(i, ";"):
			return errors.New("it may use the row's own columns, but no subquery, variable or parameter")
		case st.Is(i, "."):
			return errors.New("name the columns without their table")
		case st.Is(i, "(") && st.Next(i) == i+1:
			return errors.New("a parenthesis is not closed")
		}
	}
	if st.All().Len() == 0 || st.Find(st.All(), ")", ",") < st.All().To {
		return errors.New("it is not one expression")
	}
	return nil
}

// compile binds rules to their table. A rule whose column is gone is left out:
// no statement can write that column.
func compile(table *Table, rules []*Rule) *protected {
	t := &protected{Table: table}
	for _, name := range table.Key {
		t.primary = append(t.primary, table.Column(name))
	}
	for _, rule := range rules {
		c := t.compile(rule)
		column := table.Column(rule.Column)
		if slices.Contains(c.key, nil) || c.key == nil && column == nil {
			t.lacking = true
			continue
		}
		if c.key != nil {
			t.once = append(t.once, c)
			continue
		}
		i := slices.IndexFunc(t.counters, func(c *counter) bool { return c.column == column })
		if i < 0 {
			i, t.counters = len(t.counters), append(t.counters, &counter{name: c.name, column: column})
		}
		t.counters[i].rules = append(t.counters[i].rules, c)
	}
	return t
}

func (t *protected) compile(rule *Rule) *compiled {
	c := &compiled{Rule: rule, name: rule.Name(), version: t.Column(rule.Version)}
	for _, name := range rule.OncePer {
		c.key = append(c.key, t.Column(name))
	}
	c.where, c.min, c.max = t.fragment(rule.Where), t.fragment(rule.Min.SQL), t.fragment(rule.Max.SQL)
	low, lowFixed := number.Parse(rule.Min.SQL)
	high, highFixed := number.Parse(rule.Max.SQL)
	c.limits, c.fixed = limits{low, high}, lowFixed && highFixed

	p := t.fragmentPlanner(rule.Where)
	call := &Call{Statement: p.Statement}
	c.words = map[*Column]string{}
	for _, cond := range p.conditions(p.All()).list {
		if word, ok := cond.word(call); ok {
			c.words[cond.column] = word
		}
	}
	return c
}

func (t *protected) fragmentPlanner(sql string) *planner {
	return &planner{Statement: sqlsyntax.Parse([]byte(sql), sqlsyntax.Dialect{}), sources: []*source{{table: t}}}
}

// fragment respells an operator's expression so that it means the same on any connection.
func (t *protected) fragment(sql string) expr {
	p := t.fragmentPlanner(sql)
	var e expr
	for i := range p.All().To {
		if len(p.Gap(i)) > 0 {
			e = append(e, part{text: " "})
		}
		spelling := string(p.Text(i))
		switch at, next := p.columnAt(i); {
		case next > i:
			e = append(e, part{kind: columnPart, cell: at})
		case p.Kind(i) == sqlsyntax.Name:
			e = append(e, part{kind: namePart, text: p.Name(i)})
		case p.Kind(i) == sqlsyntax.String && (spelling[0] != '\'' || strings.Contains(spelling, `\`) || !sqlsyntax.IsASCII(spelling)):
			e = append(e, part{text: " " + hexLiteral("utf8mb4", p.Content(i))})
		case p.Is(i, "||"):
			e = append(e, part{text: " OR "})
		default:
			e = append(e, part{text: spelling})
		}
	}
	return e
}

// covers is the condition that the rule covers the source's row, as v sees it.
func (c *compiled) covers(s *source, v view) expr {
	if c.where == nil {
		return text("TRUE")
	}
	return sqlf("((%) IS TRUE)", c.where.on(s).with(v))
}

// excludes reports whether the rule's where asks for other text in a column than word gives.
func (c *compiled) excludes(word func(*Column) (string, bool)) bool {
	for column, want := range c.words {
		if got, ok := word(column); ok && got != want {
			return true
		}
	}
	return false
}

// filtered reports whether some rows of the table may be outside the counter's first rule.
func (c *counter) filtered() bool { return c.rules[0].where != nil }

// whichRule is the index of the first rule that covers the source's row, or NULL.
func (c *counter) whichRule(s *source) expr {
	if !c.filtered() {
		return text("0")
	}
	e := text("CASE")
	for i, rule := range c.rules {
		e = append(e, sqlf(" WHEN % THEN %", rule.covers(s, asItIs), text(strconv.Itoa(i)))...)
	}
	return append(e, part{text: " END"})
}

// ruleAt reads what whichRule selected.
func (c *counter) ruleAt(cell []byte) *compiled {
	for i, rule := range c.rules {
		if string(cell) == strconv.Itoa(i) {
			return rule
		}
	}
	return nil
}

func asItIs(cell) expr { return nil }
