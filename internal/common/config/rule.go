package config

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"gopkg.in/yaml.v3"

	"stockgate/internal/common/number"
	"stockgate/rules"
)

// oncePerKeys are the keys that a once_per rule takes.
var oncePerKeys = []string{"table", "once_per", "mode", "where", "exempt"}

func ruleFields(r *rules.Rule) []field {
	return []field{
		{name: "table", read: tableName(&r.Table)},
		{name: "column", read: columnName(&r.Column)},
		{name: "once_per", read: list(&r.OncePer, columnName)},
		{name: "mode", read: oneOf(&r.Mode, rules.Auto, rules.Lock, rules.Optimistic, rules.Rewrite, rules.Observe)},
		{name: "min", read: bound(&r.Min), readsNull: true},
		{name: "max", read: bound(&r.Max), readsNull: true},
		{name: "where", read: nonBlank(&r.Where)},
		{name: "step", read: step(&r.Step)},
		{name: "version", read: columnName(&r.Version)},
		{name: "connections", read: oneOf(&r.Connections, rules.ByDriver, rules.Dedicated, rules.Pooled)},
		{name: "orders", read: orders(&r.Orders)},
		{name: "remember", read: duration(&r.Remember, time.Millisecond)},
		{name: "lock_reads", read: toggle(&r.AlwaysLock, "auto", "always")},
		{name: "hold", read: duration(&r.Hold, time.Millisecond)},
		{name: "exempt", read: list(&r.Exempt, nonBlank)},
		{name: "zero_rows", read: toggle(&r.RefuseZeroRows, "pass", "refuse")},
	}
}

func bound(to *rules.Bound) func(value) {
	return scalar(func(v value, text string) {
		n, isNumber := number.Parse(text)
		_, notFloat := strconv.ParseFloat(text, 64)
		switch word := strings.ToLower(text); {
		case word == "none" || word == "null" || word == "~":
			*to = rules.Bound{}
		case word == "" || word == "true" || word == "false": // SQL would take false for a bound of 0.
			v.reject("a number, an SQL expression or none")
		case isNumber:
			*to = rules.Bound{SQL: n.String()}
		case notFloat == nil:
			v.reject("a decimal number with at most 35 digits before the point; write none for no bound")
		default:
			*to = rules.Bound{SQL: text}
		}
	})
}

func step(to *number.Number) func(value) {
	return scalar(func(v value, text string) {
		n, ok := number.Parse(text)
		switch {
		case !ok || n.IsNull():
			v.reject("a number such as -1")
		case n.Sign() == 0:
			v.fail("a purchase cannot change the column by 0; write -1 if each takes one unit, or leave step out")
		default:
			*to = n
		}
	})
}

func orders(to *rules.Orders) func(value) {
	return scalar(func(v value, text string) {
		switch word := strings.ToLower(text); {
		case word == "auto" || word == "none":
			*to = rules.Orders{None: word == "none"}
		case tableText.MatchString(text):
			tableName(&to.Table)(v)
		default:
			v.reject("auto, none or a table with its database, such as shop.orders")
		}
	})
}

func (l *loader) readRules(v value) {
	if v.node.Kind != yaml.SequenceNode {
		v.fail(`expected a list of rules, each starting with "- table:"`)
		return
	}
	for _, node := range v.node.Content {
		rule := rules.Rule{Mode: rules.Auto, Connections: rules.ByDriver, Remember: time.Minute}
		at := lines{"": node.Line}
		before := len(l.problems)
		value{node: resolve(node), line: node.Line, lines: at, report: &l.report}.mapping(ruleFields(&rule))
		if !at.has("once_per") && !at.has("min") {
			rule.Min = rules.Bound{SQL: "0", Implied: true}
		}
		if resolve(node).Kind == yaml.MappingNode {
			l.checkRule(&rule, at, len(l.problems) == before)
		}
		l.cfg.Rules = append(l.cfg.Rules, rule)
		l.cfg.Source.rules = append(l.cfg.Source.rules, at)
	}
}

// checkRule reports the keys that contradict each other. It reports missing
// keys only for a rule that read cleanly, since a misspelled key is missing too.
func (l *loader) checkRule(r *rules.Rule, at lines, clean bool) {
	if clean && !at.has("table") {
		l.add(at.of(""), "the rule needs a table")
	}
	switch column, oncePer := at.has("column"), at.has("once_per"); {
	case column && oncePer:
		l.add(at.of("once_per"), "a rule has either column or once_per; write two rules for the table")
	case column:
		l.checkColumnRule(r, at)
	case oncePer:
		l.checkOncePerRule(r, at)
	case clean:
		l.add(at.of(""), "the rule needs a column, or once_per")
	}
}

func (l *loader) checkColumnRule(r *rules.Rule, at lines) {
	least, _ := number.Parse(r.Min.SQL)
	most, _ := number.Parse(r.Max.SQL)
	switch {
	case least.IsNull() || most.IsNull() || least.Cmp(most) <= 0:
	case r.Min.Implied:
		l.add(at.of("max"), fmt.Sprintf("max: %s is below the default min of 0; set min too", most))
	default:
		l.add(at.of("min"), fmt.Sprintf("min: %s is above the max of %s", least, most))
	}
	if r.Orders.Table == r.Table && r.Table.Name != "" {
		l.add(at.of("orders"), "orders: this is the protected table itself; name the table that the app saves its orders in")
	}
	if r.Version != "" && strings.EqualFold(r.Version, r.Column) {
		l.add(at.of("version"), "version: this is the protected column itself; name the app's version column, or leave it out")
	}
}

func (l *loader) checkOncePerRule(r *rules.Rule, at lines) {
	for _, f := range ruleFields(r) {
		if at.has(f.name) && !slices.Contains(oncePerKeys, f.name) {
			l.add(at.of(f.name), f.name+": only a column rule takes this key; a once_per rule takes mode, where and exempt")
		}
	}
	seen := map[string]bool{}
	for _, column := range r.OncePer {
		if seen[strings.ToLower(column)] {
			l.add(at.of("once_per"), "once_per: "+quote(column)+" is listed twice")
		}
		seen[strings.ToLower(column)] = true
	}
}

// finishRules does what needs the whole file.
func (l *loader) finishRules() {
	// A file that was cut short must not turn protection off at a reload.
	if !l.has("protect") && len(l.problems) == 0 {
		l.failAt("protect", "no rules are listed; write protect: [] to run with none")
	}
	for i := range l.cfg.Rules {
		r := &l.cfg.Rules[i]
		r.Hold = cmp.Or(r.Hold, l.cfg.Locks.Hold)
	}
	l.problems = append(l.problems, l.cfg.RepeatedRules(false)...)
}

// RepeatedRules reports each rule that covers the same column or key, in the
// same rows, as an earlier one. Load has done so for names as they are spelled;
// foldNames is for a server that ignores the letter case of table names.
func (c *Config) RepeatedRules(foldNames bool) Problems {
	type subject struct{ table, column, oncePer, where string }
	var problems Problems
	first := map[subject]int{}
	for i, r := range c.Rules {
		if r.Table.Name == "" || r.Column == "" && len(r.OncePer) == 0 {
			continue
		}
		key := strings.Split(strings.ToLower(strings.Join(r.OncePer, "\x00")), "\x00")
		slices.Sort(key)
		s := subject{r.Table.String(), strings.ToLower(r.Column), strings.Join(key, "\x00"), r.Where}
		if foldNames {
			s.table = strings.ToLower(s.table)
		}
		problem := c.Source.RuleProblem(i, "", "")
		if line, repeated := first[s]; repeated {
			problem.Cause = fmt.Sprintf("the rule on line %d already covers %s; drop one, or give each its own where", line, quote(r.Name()))
			problems = append(problems, problem)
		} else {
			first[s] = problem.Line
		}
	}
	return problems
}
