package check

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"stockgate/internal/common/database"
	"stockgate/internal/common/plain"
)

const (
	// countedRows is where a scan stops, and shownRows how many it names.
	countedRows = 1000
	shownRows   = 3
	shownLength = 64
)

// checkRows looks for rows that break the rule already.
func (s subject) checkRows(ctx context.Context) {
	if !s.rule.OncePer && s.rule.Min.SQL == "" && s.rule.Max.SQL == "" {
		return
	}
	if s.NoScan {
		s.warn("table", "not_scanned", fmt.Sprintf("the rows of %s were not read, because of --no-scan", s.rule.Name()))
		return
	}
	code, noun, what, query := "out_of_bounds", "row", "out of bounds already", s.outOfBounds
	labels := append(slices.Clone(s.table.Key), s.rule.Column)
	if s.rule.OncePer {
		code, noun, what, query = "duplicates", "key", "used more than once already", s.duplicates
		labels = append(slices.Clone(s.rule.Per), "rows")
	}
	found, err := s.scan(ctx, query(), labels)
	if err != nil {
		s.warn("table", "not_scanned", fmt.Sprintf("the rows of %s could not all be read: %v", s.rule.Name(), err))
	}
	if len(found) == 0 {
		return
	}
	count := plain.Count(min(len(found), countedRows), noun)
	if len(found) > countedRows {
		count = "over " + count
	}
	s.warn("table", code, fmt.Sprintf("%s has %s %s, such as %s",
		s.rule.Name(), count, what, strings.Join(found[:min(len(found), shownRows)], "; ")))
}

// outOfBounds compares as the proxy does: in decimal, and with blank text as NULL.
func (s subject) outOfBounds() string {
	asNumber := func(sql string) string {
		return "CAST(NULLIF(CONCAT((" + cmp.Or(sql, "NULL") + ")), '') AS DECIMAL(65,30))"
	}
	column := database.Ident(s.rule.Column)
	return fmt.Sprintf("%s, %s FROM %s WHERE (%s) AND (%[5]s < %[6]s OR %[5]s > %[7]s)", idents(s.table.Key, ", "), column, s.from(),
		cmp.Or(s.rule.Where, "TRUE"), asNumber(column), asNumber(s.rule.Min.SQL), asNumber(s.rule.Max.SQL))
}

// duplicates leaves out keys with a NULL, as a unique index would.
func (s subject) duplicates() string {
	return fmt.Sprintf("%s, COUNT(*) FROM %s WHERE (%s) AND %s IS NOT NULL GROUP BY %[1]s HAVING COUNT(*) > 1",
		idents(s.rule.Per, ", "), s.from(), cmp.Or(s.rule.Where, "TRUE"), idents(s.rule.Per, " IS NOT NULL AND "))
}

func idents(names []string, separator string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = database.Ident(name)
	}
	return strings.Join(quoted, separator)
}

// scan runs what follows a SELECT, and describes each row. The server is told
// the time limit too, since it would go on reading for a client that has left.
func (s subject) scan(ctx context.Context, query string, labels []string) (rows []string, err error) {
	start := fmt.Sprintf("SELECT /*+ MAX_EXECUTION_TIME(%d) */", max(s.Timeout.Milliseconds(), 1))
	if s.catalog.Server.MariaDB {
		start = fmt.Sprintf("SET STATEMENT max_statement_time = %f FOR SELECT", s.Timeout.Seconds())
	}
	err = s.step(ctx, func(ctx context.Context) error {
		found, err := database.Query(ctx, s.pool, fmt.Sprintf("%s %s LIMIT %d", start, query, countedRows+1))
		for _, row := range found {
			cells := make([]string, len(row))
			for i, cell := range row {
				cells[i] = fmt.Sprintf("%s=%.*q", labels[i], shownLength, cell.Text)
			}
			rows = append(rows, strings.Join(cells, " "))
		}
		return err
	})
	return rows, err
}
