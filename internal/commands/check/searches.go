package check

import (
	"fmt"
	"slices"
	"strings"

	"stockgate/internal/common/catalog"
	"stockgate/internal/common/database"
)

const (
	codeState = "state"
	// numberPattern matches the text that the proxy reads as a number, blank text included.
	numberPattern = "'^ *([-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]+)?)? *$'"
)

// searches has the queries that fit the kind of rule.
func (s subject) searches() (all []search) {
	bounded := s.bound.Low != nil || s.bound.High != nil
	switch {
	case len(s.rule.During) > 0:
		return []search{s.overlaps()}
	case s.rule.OncePer:
		return []search{s.groups("duplicates", "key", "used more than once already", "rows")}
	case s.rule.IsTotal() && bounded:
		return []search{s.groups("out_of_bounds", "group", "out of bounds already", "total")}
	case s.rule.IsTotal(), s.rule.State:
		return nil
	}
	value, labels := database.Ident(catalog.OwnAlias, s.rule.Column), append(slices.Clone(s.table.Key), s.rule.Column)
	rows := strings.Join(own(labels), ", ") + s.covered()
	if s.table.Column(s.rule.Column).HoldsText() {
		isNumber := "CONVERT(" + value + " USING utf8mb4) REGEXP " + numberPattern
		all = append(all, search{codeState, "row", "with text that is no number", rows + " AND NOT (" + isNumber + ")", labels})
		rows += " AND " + isNumber
	}
	if bounded {
		all = append(all, search{"out_of_bounds", "row", "out of bounds already", rows + " AND " + s.outside(value), labels})
	}
	return all
}

func own(columns []string) []string {
	quoted := make([]string, len(columns))
	for i, name := range columns {
		quoted[i] = database.Ident(catalog.OwnAlias, name)
	}
	return quoted
}

// covered is the FROM and WHERE of the rule's rows. A key with a NULL is in no group, as in a unique index.
func (s subject) covered() string {
	from, terms := ident(s.table)+" "+catalog.OwnAlias, []string{"TRUE"}
	if s.bound.Parent != nil {
		from += " JOIN " + ident(s.bound.Parent.Table) + " " + catalog.ParentAlias + " ON " + catalog.Spell(s.bound.On)
	}
	if s.bound.Filter != nil {
		terms[0] = catalog.Spell(s.bound.Filter)
	}
	for _, column := range own(s.rule.Per) {
		terms = append(terms, column+" IS NOT NULL")
	}
	return " FROM " + from + " WHERE " + strings.Join(terms, " AND ")
}

// outside compares as the proxy does: in decimal, and with blank text as NULL.
func (s subject) outside(value string) string {
	asNumber := func(sql string) string { return "CAST(NULLIF(CONCAT(" + sql + "), '') AS DECIMAL(65,30))" }
	return fmt.Sprintf("(%[1]s < %[2]s OR %[1]s > %[3]s)", asNumber(value), asNumber(catalog.Spell(s.bound.Low)), asNumber(catalog.Spell(s.bound.High)))
}

// groups finds those whose total is out of bounds. The table of totals takes the alias of the rule's own, since the bounds name its key.
func (s subject) groups(code, noun, what, label string) search {
	key := own(s.rule.Per)
	totals := "SELECT " + strings.Join(append(slices.Clone(key), "COALESCE(SUM("+catalog.Spell(s.bound.Amount)+"), 0) AS _total"), ", ") + s.covered()
	if len(key) > 0 {
		totals += " GROUP BY " + strings.Join(key, ", ")
	}
	query := fmt.Sprintf("* FROM (%s) %s WHERE %s", totals, catalog.OwnAlias, s.outside("_total"))
	return search{code, noun, what, query, append(slices.Clone(s.rule.Per), label)}
}

// overlaps finds the bookings that share time with another of their key. An end is exclusive.
// A booking with no end lasts for ever, and one with no start takes no time.
func (s subject) overlaps() search {
	var same, identical, labels []string
	for _, name := range slices.Concat(s.table.Key, s.rule.Per, s.rule.During) {
		if !containsFold(labels, name) {
			labels = append(labels, name)
			identical = append(identical, fmt.Sprintf("a.%s <=> b.%[1]s", database.Ident(name)))
		}
	}
	for _, name := range s.rule.Per {
		same = append(same, fmt.Sprintf("a.%s = b.%[1]s", database.Ident(name)))
	}
	list := strings.Join(own(labels), ", ")
	// A table with no primary key may have the same booking twice.
	query := fmt.Sprintf("DISTINCT a.* FROM (%[1]s) a JOIN (%[1]s) b ON %[2]s AND (NOT (%[3]s) OR a._copies > 1) WHERE "+
		"a.%[4]s IS NOT NULL AND b.%[4]s IS NOT NULL AND "+
		"(a.%[4]s < b.%[5]s) IS NOT FALSE AND (b.%[4]s < a.%[5]s) IS NOT FALSE AND (a.%[4]s < a.%[5]s) IS NOT FALSE AND (b.%[4]s < b.%[5]s) IS NOT FALSE",
		"SELECT "+list+", COUNT(*) AS _copies"+s.covered()+" GROUP BY "+list, strings.Join(same, " AND "), strings.Join(identical, " AND "),
		database.Ident(s.rule.During[0]), database.Ident(s.rule.During[1]))
	return search{"overlaps", "row", "overlapping another already", query, labels}
}
