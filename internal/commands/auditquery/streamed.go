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
	widths []int
}

func (t *streamedTable) add(cells []string) error {
	for i, cell := range cells {
		cells[i] = plain.Text(cell)
	}
	first := len(t.widths) < len(t.header)
	if first {
		t.widths = make([]int, len(t.header))
	}
	for i, name := range t.header {
		t.widths[i] = min(max(t.widths[i], len(name), utf8.RuneCountInString(cells[i])), widestColumn)
	}
	var text string
	if first {
		text = t.line(t.header)
	}
	_, err := io.WriteString(t.out, text+t.line(cells))
	return err
}

func (t *streamedTable) line(cells []string) string {
	var line strings.Builder
	for i, cell := range cells {
		width := 0
		if i < len(t.widths) {
			width = t.widths[i]
		}
		fmt.Fprintf(&line, "%-*s  ", width, cell)
	}
	return strings.TrimRight(line.String(), " ") + "\n"
}
