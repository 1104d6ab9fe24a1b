package admin

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"

	"stockgate/internal/common/number"
	"stockgate/internal/common/plain"
)

// count groups the digits in threes.
func count(n uint64) string {
	if n < 1000 {
		return strconv.FormatUint(n, 10)
	}
	return fmt.Sprintf("%s,%03d", count(n/1000), n%1000)
}

// visible spells out the characters that would not show, or would reorder their neighbours.
func visible(text string) string { return plain.Escape(text, unicode.IsGraphic) }

// words puts a statement on one line.
func words(statement string) string { return visible(strings.Join(strings.Fields(statement), " ")) }

func keyText(key []string) string { return visible(strings.Join(key, ", ")) }

func value(n number.Number) string {
	if n.IsNull() {
		return ""
	}
	return visible(n.String())
}

func milliseconds(ms float64) string {
	switch {
	case ms < 10:
		return fmt.Sprintf("%.1f ms", ms)
	case ms < 1000:
		return fmt.Sprintf("%.0f ms", ms)
	}
	return fmt.Sprintf("%.1f s", ms/1000)
}

func age(since, now time.Time) string { return milliseconds(now.Sub(since).Seconds() * 1000) }
