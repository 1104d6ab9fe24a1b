package check

import (
	"fmt"
	"slices"
	"strings"

	"stockgate/internal/common/config"
	"stockgate/internal/common/database"
	"stockgate/rules/schema"
)

// checkIndexes warns of each look-up in the check of a total that has no index to use.
func (s subject) checkIndexes() {
	if whole, leading := indexed(s.table, s.rule.Per); !whole && len(s.rule.Per) > 0 {
		cost := "scans the table"
		if len(leading) > 0 {
			cost = "reads every row with the same " + strings.Join(leading, " and ")
		}
		s.warnNoIndex(config.GroupKey(s.rule), s.table, s.rule.Per, "each write "+cost)
	}
	for _, table := range s.tables() {
		var columns []string
		for _, piece := range s.bound.On {
			if piece.Column != nil && piece.OfParent == (table != s.table) && !slices.Contains(columns, piece.Column.Name) {
				columns = append(columns, piece.Column.Name)
			}
		}
		for _, clock := range s.bound.Clocks() {
			if whole, _ := indexed(table, []string{clock.Name}); !whole && table.Column(clock.Name) == clock {
				s.warnNoIndex("where", table, []string{clock.Name}, "each write scans the table")
			}
		}
		cost := "each write scans the table"
		if table == s.table && s.bound.Parent != nil {
			cost = fmt.Sprintf("each write to %s scans the table", s.bound.Parent.Name)
		}
		// A join may have conditions besides its key, so an index on a part of its columns will do.
		if _, leading := indexed(table, columns); len(leading) == 0 && len(columns) > 0 {
			s.warnNoIndex("join", table, columns, cost)
		}
	}
}

// indexed reports whether an index finds just the rows that agree on columns.
// Leading has the most of them that one index starts with.
func indexed(table *schema.Table, columns []string) (whole bool, leading []string) {
	for _, index := range table.Indexes {
		n := 0
		for n < len(index.Columns) && containsFold(columns, index.Columns[n]) {
			n++
		}
		whole = whole || n == len(columns) || index.Unique && n == len(index.Columns)
		if n > len(leading) {
			leading = index.Columns[:n]
		}
	}
	return whole, leading
}

// indexedLength is how much of a TEXT or BLOB an index takes: the most that fits the smallest such type in any character set.
const indexedLength = 63

func (s subject) warnNoIndex(key string, table *schema.Table, columns []string, cost string) {
	parts, note := make([]string, len(columns)), ""
	for i, name := range columns {
		parts[i] = database.Ident(name)
		if kind := table.Column(name).Type; strings.HasSuffix(kind, "text") || strings.HasSuffix(kind, "blob") {
			parts[i] += fmt.Sprintf("(%d)", indexedLength)
			note = " (check does not count an index on a prefix, so this warning stays)"
		}
	}
	name := fmt.Sprintf("%.64s", "stockgate_"+strings.Join(columns, "_"))
	s.warn(key, "no_index", fmt.Sprintf("%s has no index that starts with (%s), so the check of %s%s; run CREATE INDEX %s ON %s (%s)",
		table.Name, strings.Join(columns, ", "), cost, note, database.Ident(name), ident(table), strings.Join(parts, ", ")))
}
