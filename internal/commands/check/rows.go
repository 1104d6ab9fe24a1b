package check

import (
	"context"
	"fmt"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/common/catalog"
	"stockgate/internal/common/database"
	"stockgate/internal/common/plain"
	"stockgate/rules/rewrite"
)

const (
	// countedRows is where a scan stops, and shownRows how many it names.
	countedRows = 1000
	shownRows   = 3
	shownLength = 64
)

// search is a query for rows or groups that the operator should know of.
type search struct {
	// code, noun and what make the finding: "has 2 rows out of bounds already".
	code, noun, what string
	// query follows a SELECT, and labels names what it returns.
	query  string
	labels []string
}

// checkRows reads the rule's rows, and so runs each of its expressions on real values.
func (s subject) checkRows(ctx context.Context) {
	searches := s.searches()
	if s.NoScan {
		if len(searches) > 0 || s.rule.Where != "" {
			s.warn("table", "not_scanned", fmt.Sprintf("the rows of %s were not read, because of --no-scan", s.rule.Name()))
		}
		return
	}
	err := s.checkWhere(ctx)
	for i := 0; err == nil && i < len(searches); i++ {
		err = s.report(ctx, searches[i])
	}
	switch {
	case database.Code(err) == mysql.ER_SUBQUERY_NO_1_ROW:
		key := s.boundWithManyRows(ctx)
		s.add(Error, "subquery", s.cfg.Source.RuleProblem(s.index, key, key+": the subquery returns more than one row for some rows of "+
			s.rule.Table.String()+", so writes to those would fail; narrow it, or use SUM, MIN or MAX"))
	case err != nil:
		s.warn("table", "not_scanned", fmt.Sprintf("the rows of %s could not all be read: %v", s.rule.Name(), err))
	}
}

func (s subject) report(ctx context.Context, wanted search) error {
	found, err := s.scan(ctx, wanted.query, wanted.labels, countedRows+1)
	if len(found) == 0 {
		return err
	}
	count := plain.Count(min(len(found), countedRows), wanted.noun)
	if len(found) > countedRows {
		count = "over " + count
	}
	cause := fmt.Sprintf("%s has %s %s, such as %s", s.rule.Name(), count, wanted.what, strings.Join(found[:min(len(found), shownRows)], "; "))
	if wanted.code == codeState {
		s.warn("column", wanted.code, cause+". Such a value is protected as a state: a write from a stale read is refused, and min and max do not apply. "+
			"If the column never counts, "+useState)
	} else {
		s.warn("table", wanted.code, cause)
	}
	return err
}

// checkWhere warns if the table has rows and the rule covers none. A where that
// reads the clock picks rows that expire, such as unpaid orders, and often has none.
func (s subject) checkWhere(ctx context.Context) error {
	if s.rule.Where == "" || s.bound.Expires() {
		return nil
	}
	covered, err := s.scan(ctx, "1"+s.covered(), []string{""}, 1)
	if err != nil || len(covered) > 0 {
		return err
	}
	rows, err := s.scan(ctx, "1 FROM "+ident(s.table), []string{""}, 1)
	if len(rows) > 0 {
		s.warn("where", "no_rows", fmt.Sprintf("where matches no row of %s, so the rule covers nothing at present; look for a mistake in %q", s.rule.Table, s.rule.Where))
	}
	return err
}

// boundWithManyRows says which of min and max has the subquery that failed.
func (s subject) boundWithManyRows(ctx context.Context) string {
	_, err := s.scan(ctx, "COUNT("+catalog.Spell(s.bound.Low)+")"+s.covered(), []string{""}, 1)
	if database.Code(err) == mysql.ER_SUBQUERY_NO_1_ROW {
		return "min"
	}
	return "max"
}

// scan runs what follows a SELECT, and describes each row. The server is told
// the time limit too, since it would go on reading for a client that has left.
func (s subject) scan(ctx context.Context, query string, labels []string, limit int) (rows []string, err error) {
	query = rewrite.Limited(fmt.Sprintf("SELECT %s LIMIT %d", query, limit), s.Timeout, s.catalog.Server.MariaDB)
	err = s.step(ctx, func(ctx context.Context) error {
		found, err := database.Query(ctx, s.pool, query)
		for _, row := range found {
			cells := make([]string, len(labels))
			for i, cell := range row[:len(labels)] {
				cells[i] = fmt.Sprintf("%s=%.*q", labels[i], shownLength, cell.Text)
			}
			rows = append(rows, strings.Join(cells, " "))
		}
		return err
	})
	return rows, err
}
