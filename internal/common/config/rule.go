package config

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"gopkg.in/yaml.v3"

	"stockgate/internal/common/number"
	"stockgate/rules"
	"stockgate/rules/schema"
)

// ownKeys has, for the key that makes each kind of rule, the others that it takes.
var ownKeys = map[string][]string{
	"key":      {"field", "min", "max", "step", "connections", "remember", "lock_reads", "hold", "zero_rows", "on_oversell"},
	"column":   {"table", "where", "min", "max", "step", "version", "connections", "orders", "remember", "lock_reads", "hold", "zero_rows", "write_at", "base", "on_oversell", "in_time"},
	"state":    {"table", "where", "version", "connections", "remember", "lock_reads", "hold", "zero_rows", "in_time"},
	"total":    {"table", "where", "per", "join", "min", "max", "lock_reads", "hold", "check_at", "wait", "on_oversell", "in_time"},
	"once_per": {"table", "where", "during", "join", "check_at", "in_time"},
}

var sharedKeys = []string{"mode", "exempt", "message"}

// GroupKey is the key that lists the columns of a rule's groups.
func GroupKey(r *rules.Rule) string {
	if r.OncePer {
		return "once_per"
	}
	return "per"
}

func ruleFields(r *rules.Rule) []field {
	return []field{
		key("table", &r.Table, tableName),
		key("column", &r.Column, columnName),
		key("state", &r.Column, columnName),
		key("key", &r.Key, keyPattern),
		key("field", &r.Field, nonBlank),
		key("total", &r.Total, total),
		list("per", &r.Per, columnName),
		list("once_per", &r.Per, columnName),
		list("during", &r.During, columnName),
		key("join", &r.Join, nonBlank),
		key("mode", &r.Mode, oneOf(rules.Auto, rules.Lock, rules.Optimistic, rules.Rewrite, rules.Observe)),
		nullable(key("min", &r.Min, bound)),
		nullable(key("max", &r.Max, bound)),
		key("where", &r.Where, nonBlank),
		key("step", &r.Step, step),
		key("version", &r.Version, columnName),
		key("connections", &r.Connections, oneOf(rules.ByDriver, rules.Dedicated, rules.Pooled)),
		key("orders", &r.Orders, orders),
		key("remember", &r.Remember, timeSpan),
		key("lock_reads", &r.AlwaysLock, toggle("auto", "always")),
		key("hold", &r.Hold, timeSpan),
		list("exempt", &r.Exempt, nonBlank),
		key("message", &r.Message, message),
		key("write_at", &r.WriteAtCommit, toggle("once", "commit")),
		key("check_at", &r.CheckAtCommit, toggle("statement", "commit")),
		key("zero_rows", &r.RefuseZeroRows, toggle("pass", "refuse")),
		key("base", &r.LatestBase, toggle("auto", "latest")),
		key("on_oversell", &r.AllowOversell, toggle("refuse", "allow")),
		key("in_time", &r.InTime, boolean),
		key("wait", &r.Wait, timeSpan),
	}
}

func total(v value, text string) string {
	if err := schema.CheckTotal(text); err != nil {
		v.fail(err.Error())
	}
	return text
}

// longestMessage leaves room in the 511 bytes that clients keep of an error.
const longestMessage = 400

func message(v value, text string) string {
	if text == "" || len(text) > longestMessage || strings.ContainsFunc(text, unicode.IsControl) {
		v.fail(fmt.Sprintf("expected one line of at most %d bytes", longestMessage))
	}
	return text
}

func bound(v value, text string) rules.Bound {
	n, isNumber := number.Parse(text)
	_, notFloat := strconv.ParseFloat(text, 64)
	switch word := strings.ToLower(text); {
	case word == "none" || word == "null" || word == "~":
		text = ""
	case word == "" || word == "true" || word == "false": // SQL would take false for a bound of 0.
		v.reject("a number, an SQL expression or none")
	case isNumber:
		text = n.String()
	case notFloat == nil:
		v.reject("a decimal number with at most 35 digits before the point; write none for no bound")
	}
	return rules.Bound{SQL: text}
}

func step(v value, text string) number.Number {
	n, _ := number.Parse(text)
	if n.IsNull() {
		v.reject("a number such as -1")
	} else if n.Sign() == 0 {
		v.fail("a purchase cannot change the column by 0; write -1 if each takes one unit, or leave step out")
	}
	return n
}

// orders reads auto and none alike, since only a table that is named gets claims.
func orders(v value, text string) rules.TableName {
	if tableText.MatchString(text) {
		return tableName(v, text)
	}
	if word := strings.ToLower(text); word != "auto" && word != "none" {
		v.reject("none or a table with its database, such as shop.orders")
	}
	return rules.TableName{}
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
		switch {
		case at.has("once_per"):
			rule.OncePer, rule.Total, rule.Max = true, "COUNT(*)", rules.Bound{SQL: "1"}
		case at.has("state"):
			rule.State = true
		case !at.has("min"):
			rule.Min = rules.Bound{SQL: "0", Implied: true}
		}
		if resolve(node).Kind == yaml.MappingNode {
			l.checkRule(&rule, at, len(l.problems) == before)
		}
		if at.has("key") {
			l.finishKeyRule(&rule, at)
			continue
		}
		l.cfg.Rules = append(l.cfg.Rules, rule)
		l.cfg.Source.rules = append(l.cfg.Source.rules, at)
	}
}

// checkRule reports the keys that contradict each other. It reports missing
// keys only for a rule that read cleanly, since a misspelled key is missing too.
func (l *loader) checkRule(r *rules.Rule, at lines, clean bool) {
	if clean && !at.has("table") && !at.has("key") {
		l.add(at.of(""), "the rule needs a table")
	}
	kinds := slices.DeleteFunc([]string{"column", "state", "total", "once_per", "key"}, func(kind string) bool { return !at.has(kind) })
	switch {
	case len(kinds) > 1:
		l.add(at.of(kinds[1]), fmt.Sprintf("a rule has either %s or %s; write two rules for the table", kinds[0], kinds[1]))
	case len(kinds) == 1:
		l.checkKeys(r, at, kinds[0])
		l.checkValues(r, at)
	case clean:
		l.add(at.of(""), "the rule needs a column, a state, a total or once_per")
	}
}

func (l *loader) checkKeys(r *rules.Rule, at lines, kind string) {
	taken := slices.Concat(ownKeys[kind], sharedKeys)
	for _, f := range ruleFields(r) {
		if at.has(f.name) && f.name != kind && !slices.Contains(taken, f.name) {
			l.failIn(at, f.name, fmt.Sprintf("a %s rule does not take this key; it takes %s", kind, strings.Join(taken, ", ")))
		}
	}
	key, seen := GroupKey(r), map[string]bool{}
	for _, column := range r.Per {
		if seen[strings.ToLower(column)] {
			l.failIn(at, key, quote(column)+" is listed twice")
		}
		seen[strings.ToLower(column)] = true
	}
	if at.has("during") && (len(r.During) != 2 || strings.EqualFold(r.During[0], r.During[1])) {
		l.failIn(at, "during", "expected the columns of the start and of the end, such as [starts_at, ends_at]")
	}
	if _, err := schema.JoinOf(r); err != nil {
		l.failIn(at, "join", err.Error())
	}
}

func (l *loader) checkValues(r *rules.Rule, at lines) {
	least, _ := number.Parse(r.Min.SQL)
	most, _ := number.Parse(r.Max.SQL)
	switch {
	case least.IsNull() || most.IsNull() || least.Cmp(most) <= 0:
	case r.Min.Implied:
		l.failIn(at, "max", fmt.Sprintf("%s is below the default min of 0; set min too", most))
	default:
		l.failIn(at, "min", fmt.Sprintf("%s is above the max of %s", least, most))
	}
	if r.Orders == r.Table && r.Table.Name != "" {
		l.failIn(at, "orders", "this is the protected table itself; name the table that the app saves its orders in")
	}
	if r.WriteAtCommit && r.Mode != rules.Auto && r.Mode != rules.Observe {
		l.failIn(at, "write_at", "only mode auto knows which rows are ample, and so can hold a write")
	}
	if r.WriteAtCommit && r.AllowOversell {
		l.failIn(at, "write_at", "a write that is held for the commit cannot be let past its bound; drop this or on_oversell")
	}
	if r.Wait > 0 && (r.Max.SQL == "" || r.CheckAtCommit || r.AllowOversell) {
		l.failIn(at, "wait", "only a statement that max would refuse can wait; the rule needs a max, and neither check_at: commit nor on_oversell: allow")
	}
	if r.Version != "" && strings.EqualFold(r.Version, r.Column) {
		l.failIn(at, "version", "this is the protected column itself; name the app's version column, or leave it out")
	}
}

// finishRules does what needs the whole file.
func (l *loader) finishRules() {
	// A file that was cut short must not turn protection off at a reload.
	if !l.has("protect") && len(l.problems) == 0 {
		l.failAt("protect", "no rules are listed; write protect: [] to run with none")
	}
	var all []*rules.Rule
	for _, list := range [][]rules.Rule{l.cfg.Rules, l.cfg.Keys} {
		for i := range list {
			list[i].Hold, all = cmp.Or(list[i].Hold, l.cfg.Locks.Hold), append(all, &list[i])
		}
	}
	l.problems = append(l.problems, l.cfg.RepeatedRules(false)...)
	nameApart(all)
}

// nameApart gives rules on the same thing names of their own, from the start of their where.
func nameApart(all []*rules.Rule) {
	sharing, named := map[string]int{}, map[string]int{}
	for _, r := range all {
		sharing[r.Counter()]++
	}
	for _, r := range all {
		r.Label = r.Counter()
		if words := slices.Concat(r.During, strings.Fields(r.Where)); sharing[r.Label] > 1 && len(words) > 0 {
			r.Label += fmt.Sprintf(" [%.60s]", strings.Join(words, " "))
		}
		if named[r.Label]++; named[r.Label] > 1 {
			r.Label += fmt.Sprintf(" [%d]", named[r.Label])
		}
	}
}

// RepeatedRules reports each rule that covers the same column or key, in the
// same rows, as an earlier one. Load has done so for names as they are spelled;
// foldNames is for a server that ignores the letter case of table names.
func (c *Config) RepeatedRules(foldNames bool) Problems {
	type subject struct{ table, column, per, where string }
	var problems Problems
	first := map[subject]int{}
	for i, r := range c.Rules {
		if r.Table.Name == "" || r.Column == "" && !r.IsTotal() {
			continue
		}
		key := strings.Split(strings.ToLower(strings.Join(r.Per, "\x00")), "\x00")
		slices.Sort(key)
		s := subject{r.Table.String(), strings.ToLower(r.Column + r.Total + strings.Join(r.During, ",")), strings.Join(key, "\x00"), r.Where}
		if foldNames {
			s.table = strings.ToLower(s.table)
		}
		problem := c.Source.RuleProblem(i, "", "")
		if line, repeated := first[s]; repeated {
			problem.Cause = fmt.Sprintf("the rule on line %d already covers %s; drop one, or give each its own where", line, quote(r.Counter()))
			problems = append(problems, problem)
		} else {
			first[s] = problem.Line
		}
	}
	return append(problems, c.mixedKinds(foldNames)...)
}

// mixedKinds reports each column that is a state in some rows and counts in others.
func (c *Config) mixedKinds(foldNames bool) (problems Problems) {
	server := schema.Server{FoldNames: foldNames}
	for i, r := range c.Rules {
		other := slices.IndexFunc(c.Rules[:i], func(earlier rules.Rule) bool {
			sameColumn := server.Fold(earlier.Table) == server.Fold(r.Table) && strings.EqualFold(earlier.Column, r.Column)
			return sameColumn && earlier.State != r.State && earlier.Where != r.Where
		})
		if other >= 0 {
			problems = append(problems, c.Source.RuleProblem(i, "", fmt.Sprintf("%s has both a state rule and a column rule, with the other on line %d; "+
				"use column for both, which treats text that is no number as a state", quote(r.Counter()), c.Source.RuleProblem(other, "", "").Line)))
		}
	}
	return problems
}
