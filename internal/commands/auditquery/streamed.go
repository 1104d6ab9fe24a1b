package auditquery

import (
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"stockgate/internal/common/plain"
)

// widestColumn keeps one long key from spreading out all the lines after it. The name of a total fits.
const widestColumn = 64

// streamedTable prints each row as it comes, so a column is as wide as its widest cell so far.
type streamedTable struct {
	out    io.Writer
	header []string
	widths map[int]int
}

func (t *streamedTable) add(cells []string) error {
	rows := [][]string{cells}
	if t.widths == nil && t.header != nil {
		rows, t.widths = [][]string{t.header, cells}, map[int]int{}
	}
	for i, name := range t.header {
		t.widths[i] = min(max(t.widths[i], len(name), utf8.RuneCountInString(plain.Text(cells[i]))), widestColumn)
	}
	for _, row := range rows {
		var line string
		for i, cell := range row {
			line += fmt.Sprintf("%-*s  ", t.widths[i], plain.Text(cell))
		}
		if _, err := fmt.Fprintln(t.out, strings.TrimRight(line, " ")); err != nil {
			return err
		}
	}
	return nil
}
