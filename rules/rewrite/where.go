package rewrite

import (
	"stockgate/internal/common/collect"
	"stockgate/rules/schema"
)

// A guard cannot run the subqueries of a rule's where: in a write they would lock the rows that they read, and on MySQL could not
// read the written table. So the probes run them, and the guard lists the rows that they leave out. A row that no probe saw is covered.

type tupleUnder struct {
	tuple int
	rule  *schema.Rule
}

// whichLeave selects a digit for each rule: 1 if its subqueries leave the row out, in each of the views.
func (f *finding) whichLeave(views ...view) expr {
	var digits []expr
	for _, rule := range f.Rules {
		var covered []expr
		for _, v := range views {
			covered = append(covered, holds(rule.Terms.Beyond, f.Source, v))
		}
		digits = append(digits, sqlf("IF(%, 0, 1)", join(" OR ", covered)))
	}
	return sqlf("CONCAT(%)", commas(digits))
}

// leaving reads what whichLeave selected.
func (f *finding) leaving(digits []byte) (rules []*schema.Rule) {
	for i, rule := range f.Rules {
		if i < len(digits) && digits[i] == '1' {
			rules = append(rules, rule)
		}
	}
	return rules
}

// noteOutside takes the digits of whichLeave, followed by the row's ID.
func (f *finding) noteOutside(cell []byte) {
	for _, rule := range f.leaving(cell) {
		collect.Put(&f.outside, rule, append(f.outside[rule], quotedID(string(cell[len(f.Rules):]))))
	}
}

// covers is the condition, for a guard, that a rule covers an existing row.
func (f *finding) covers(rule *schema.Rule, v view) expr {
	covered := holds(rule.Terms.Own, f.Source, v)
	if f.outside[rule] == nil {
		return covered
	}
	return sqlf("(% AND % NOT IN (%))", covered, rowID(f.Source), commas(f.outside[rule]))
}

// under limits a condition, which may be nil, to the rows that a rule covers.
func under(rule *schema.Rule, covered, bad expr) expr {
	if bad == nil || rule.Filter == nil {
		return bad
	}
	return sqlf("IF(%, %, FALSE)", covered, bad)
}
