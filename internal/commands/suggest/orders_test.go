package suggest

import (
	"fmt"
	"strings"
	"testing"
)

func TestOrders(t *testing.T) {
	// In a script, a letter is a statement, and a comma starts the next connection.
	statements := map[rune]string{
		'r': "SELECT n FROM t WHERE id = 1", 'x': "SELECT n FROM t WHERE id = 2", 'w': "UPDATE t SET n = n - 1 WHERE id = 1",
		'o': "INSERT INTO sales (a) VALUES (1)", 'l': "INSERT INTO lines_sold (a) VALUES (1)", 'v': "INSERT INTO views (a) VALUES (1)",
		'e': "INSERT INTO other.`a.b` (a) VALUES (1)",
		'(': "BEGIN", ')': "COMMIT", '!': "ROLLBACK", '0': "SET autocommit = 0", '1': "SET autocommit = 1",
	}
	for name, test := range map[string]struct{ script, want string }{
		"order first":                {"rolw", "s.sales"},
		"in its own transaction":     {"r(ol)(vw)", "s.sales"},
		"committed by autocommit":    {"0ro1w", "s.sales"},
		"read again":                 {"rorlrw", "s.sales"},
		"many reads in between":      {"ro" + strings.Repeat("?", 30) + "rw", "s.sales"},
		"lookers insert too":         {"rv,rvow", "s.sales"},
		"lookers on one connection":  {"rvrvrvow", "s.sales"},
		"a few buyers give up":       {"row,row,row,ro", "s.sales"},
		"another database":           {"rew", "other.a.b"},
		"a cart in an older request": {"rv.row", "s.sales"},
		"a slow payment":             {"+ro.w", "s.sales"},

		"one transaction":    {"(row)", ""},
		"autocommit off":     {"0row)", ""},
		"take first":         {"rworworwo", ""},
		"before the read":    {"orw", ""},
		"after another row":  {"xorw", ""},
		"rolled back":        {"r(o!w", ""},
		"only what all save": {"rv,rvw", ""},
	} {
		t.Run(name, func(t *testing.T) {
			var log strings.Builder
			id, second := 1, 1
			for i, letter := range test.script {
				entry := fmt.Sprintf("%d: %s", id, statements[letter])
				switch letter {
				case ',':
					id++
					continue
				case '.':
					second += 5
					continue
				case '+':
					entry = fmt.Sprintf("%d! Connect\tapp@h on s", id)
				case '?':
					entry = fmt.Sprintf("%d: SELECT n FROM t WHERE id = %d", id, 100+i)
				}
				log.WriteString(strings.Replace(logOf(entry), "05:01", fmt.Sprintf("05:%02d", second), 1))
			}
			_, text, loaded := analyze(t, inShop, log.String())
			got := ""
			if table := loaded[0].Orders; table.Name != "" {
				got = table.Schema + "." + table.Name
			}
			if got != test.want {
				t.Errorf("got %q, want %q from:\n%s", got, test.want, text)
			}
		})
	}
}
