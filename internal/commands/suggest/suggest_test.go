package suggest

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode"

	"stockgate/internal/common/config"
	"stockgate/rules"
)

// logOf makes a log of lines such as "2: SELECT 1" and "2! Init DB\tshop". A bare line is connection 1's query.
func logOf(lines ...string) string {
	var log strings.Builder
	for _, line := range lines {
		id, rest, _ := strings.Cut(line, " ")
		switch {
		case strings.HasSuffix(id, "!"):
			id = id[:len(id)-1]
		case strings.HasSuffix(id, ":"):
			id, rest = id[:len(id)-1], "Query\t"+rest
		default:
			id, rest = "1", "Query\t"+line
		}
		fmt.Fprintf(&log, "2024-03-09T09:05:01.000000Z\t%5s %s\n", id, rest)
	}
	return log.String()
}

// analyze returns the report, its YAML, and the rules that loading that YAML gives.
func analyze(t *testing.T, options Options, log string) (*Report, string, []rules.Rule) {
	t.Helper()
	report, err := Analyze(strings.NewReader(log), options)
	if err != nil {
		t.Fatal(err)
	}
	text := report.YAML()
	path := filepath.Join(t.TempDir(), "rules.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	loaded, err := config.Load(path)
	if err != nil || len(loaded.Rules) != len(report.Rules) {
		t.Fatalf("loading %d rules: %v\n%s", len(report.Rules), err, text)
	}
	return report, text, loaded.Rules
}

func wantRules(t *testing.T, options Options, lines []string, want ...string) {
	t.Helper()
	_, text, loaded := analyze(t, options, logOf(lines...))
	var got []string
	for _, r := range loaded {
		parts := []string{r.Table.String(), r.Column, strings.Join(r.Per, "+"), r.Where}
		if !r.OncePer {
			parts = append(parts, r.Max.SQL)
		}
		if !r.Step.IsNull() {
			parts = append(parts, r.Step.String())
		}
		if r.Connections != rules.ByDriver {
			parts = append(parts, fmt.Sprint(r.Connections))
		}
		if r.Mode != rules.Observe {
			t.Errorf("%s is in mode %s", r.Name(), r.Mode)
		}
		got = append(got, strings.Join(strings.Fields(strings.Join(parts, " ")), " "))
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q from:\n%s", got, want, text)
	}
}

var inShop = Options{Database: "s"}

func TestPatterns(t *testing.T) {
	const read = "SELECT n FROM t WHERE id = 1"
	for name, test := range map[string]struct{ log, want string }{
		"absolute":         {read + "|UPDATE t SET n = 7 WHERE id = '1'", "s.t n"},
		"relative":         {read + "|UPDATE t SET n = (`t`.`n` - 2) WHERE id = 1", "s.t n"},
		"negative amount":  {"UPDATE t SET n = IFNULL(n, 0) + -2 WHERE id = 1", "s.t n"},
		"computed":         {read + "|UPDATE t SET n = 8 - 1 WHERE id = 1", "s.t n"},
		"clamp":            {"UPDATE t SET n = GREATEST(n - 1, 0) WHERE id = 1", "s.t n"},
		"case":             {"UPDATE t SET n = CASE id WHEN 1 THEN n - 1 ELSE n END WHERE id IN (1)", "s.t n"},
		"bulk case":        {read + "|UPDATE t SET n = CASE WHEN id = 1 THEN 7 END WHERE id IN (1)", "s.t n"},
		"upsert":           {"INSERT INTO t (id, n) VALUES (1, -1) ON DUPLICATE KEY UPDATE n = n + VALUES(n)", "s.t n"},
		"replace":          {read + "|REPLACE INTO t (id, n) VALUES (1, 7)", "s.t n"},
		"joined write":     {"UPDATE c JOIN o.t AS x ON x.id = c.t_id SET x.n = x.n - c.amount WHERE c.id = 1", "o.t n"},
		"joined read":      {"SELECT SUM(x.n) FROM c LEFT JOIN t x ON x.id = c.t_id\nWHERE c.id = 4|UPDATE t SET n = 7 WHERE id = 1", "s.t n"},
		"in one entry":     {read + "; UPDATE t SET n = 7 WHERE id = 1;", "s.t n"},
		"another reader":   {"2: " + read + "|UPDATE t SET n = 7 WHERE id = 1", "s.t n"},
		"own version":      {read + "|UPDATE t SET n = 7, v = v + 1 WHERE id = 1 AND v = 3", "s.t n"},
		"compare-and-set":  {read + "|UPDATE t SET n = 7 WHERE id = 1 AND n = 8", "s.t n"},
		"limit in a write": {"UPDATE t SET n = n + 1 WHERE id = 1 AND n + 1 <= `limit`", "s.t n `limit`"},
		"limit in a read":  {"SELECT id FROM t WHERE (max_n = 0 OR max_n > n)|UPDATE t SET n = n + 1 WHERE id = 1", "s.t n max_n"},
		"limit by minus":   {"UPDATE t SET n = n + 1 WHERE id = 1 AND max_n - n > 0", "s.t n max_n"},
		"key-value": {
			"UPDATE t SET opt_value = opt_value - 1 WHERE item = 3 AND opt_name = 'seats'|" +
				"UPDATE t SET opt_value = 'red' WHERE item = 3 AND opt_name = 'color'", "s.t opt_value opt_name = 'seats'",
		},
		"numbered attribute": {"UPDATE t SET value = value - 1 WHERE item = 3 AND attribute_id = 9", "s.t value attribute_id = 9"},
		"text key":           {"UPDATE t SET n = n - 1 WHERE name = 'kettle'", "s.t n"},
		"count":              {"SELECT COUNT(*) FROM t WHERE a = 1 AND b = 'x'|INSERT INTO t (a, b, c) VALUES ('1', 'X', 3)", "s.t a+b"},
		"exists":             {"SELECT EXISTS(SELECT * FROM t WHERE a = 1)|INSERT t SET a = 1, c = NOW()", "s.t a"},
		"get or create":      {"SELECT * FROM t WHERE a = 1 AND b = 2|INSERT INTO t (a, b) VALUES (1, 2)", "s.t a+b"},

		"index hint":      {"SELECT n FROM t USE INDEX FOR JOIN (i) WHERE id = 1|UPDATE t SET n = 7 WHERE id = 1", "s.t n"},
		"row alias":       {"INSERT INTO t (id, n) VALUES (1, -1), (2, -1) AS new ON DUPLICATE KEY UPDATE n = t.n + new.n", "s.t n"},
		"MariaDB upsert":  {"INSERT INTO t (id, n) VALUES (1, -1) ON DUPLICATE KEY UPDATE n = n + VALUE(n) RETURNING n", "s.t n"},
		"into a variable": {"SELECT n, m INTO @n, @m FROM t WHERE id = 1|SET STATEMENT a = 1 FOR UPDATE t SET n = 7 WHERE id = 1", "s.t n"},
		"odd literals":    {"UPDATE t SET n = n - 1 WHERE a = _cp1251'x' 'y' AND b LIKE 'z' ESCAPE '' AND c = 0x1f AND d < 1e400 AND e = TRUE", "s.t n e = 1"},

		"another table's column": {"UPDATE t s JOIN feed f ON f.id = s.id SET s.qty = f.qty - 1", ""},
		"hinted, another row":    {"SELECT n FROM t USE INDEX FOR JOIN (i) WHERE id = 1|UPDATE t SET n = 7 WHERE id = 2", ""},
		"restock":                {"UPDATE t SET n = 7 WHERE id = 1", ""},
		"another row":            {read + "|UPDATE t SET n = 7 WHERE id = 2", ""},
		"another field":          {read + "|UPDATE t SET m = 7 WHERE id = 1", ""},
		"statistic":              {"UPDATE t SET n = n + 1 WHERE id = 1", ""},
		"flag":                   {"SELECT * FROM t WHERE id = 1|UPDATE t SET n = 1 WHERE id = 1", ""},
		"time":                   {read + "|UPDATE t SET n = 1709975101, d = d - INTERVAL 1 DAY WHERE id = 1", ""},
		"unknown amount":         {read + "|UPDATE t SET n = m - 1 WHERE id = 1", ""},
		"reference":              {"SELECT ownerId FROM t WHERE id = 1|UPDATE t SET ownerId = 7 WHERE id = 1", ""},
		"system table":           {"UPDATE mysql.t SET n = n - 1", ""},
		"another key":            {"SELECT COUNT(*) FROM t WHERE a = 1 AND b = 2|INSERT INTO t (a, b) VALUES (1, 3)", ""},
		"unique index":           {"SELECT COUNT(*) FROM t WHERE a = 1|INSERT IGNORE INTO t (a) VALUES (1)", ""},
	} {
		t.Run(name, func(t *testing.T) {
			wantRules(t, inShop, strings.Split(test.log, "|"), slices.DeleteFunc([]string{test.want}, func(s string) bool { return s == "" })...)
		})
	}
}

func TestEvidenceComesFromTheTree(t *testing.T) {
	const sums, locks = "reads it by itself, or sums it", "locks the row"
	for read, want := range map[string][]string{
		"SELECT 100 - COALESCE(SUM(n), 0) FROM t WHERE id = 1":          {sums},
		"SELECT a, b, c, 100 - COALESCE(SUM(n), 0) FROM t WHERE id = 1": {sums},
		"SELECT * FROM t USE INDEX FOR JOIN (i) WHERE id = 1":           nil,
		"SELECT * FROM t WHERE id = 1 LOCK IN SHARE MODE":               {locks},
	} {
		_, text, _ := analyze(t, inShop, logOf(read, "UPDATE t SET n = n - 1 WHERE id = 1"))
		got := slices.DeleteFunc([]string{sums, locks}, func(sentence string) bool { return !strings.Contains(text, sentence) })
		if !slices.Equal(got, want) || !strings.Contains(text, "1 followed a read on the same connection") {
			t.Errorf("%s gave:\n%s", read, text)
		}
	}
}

func TestRejectedStatementsAreCounted(t *testing.T) {
	report, text, _ := analyze(t, inShop, logOf("SELECT 1", "SELECT n FROM t WHERE a = = 1", "INSERT INTO t VALUES 2", "UPDATE t SET n"))
	if report.Unparsed != 3 || !strings.Contains(text, "Could not parse 3 statements, the first on line 2.") {
		t.Error(text)
	}
}

func TestTheReportEndsWithRehearse(t *testing.T) {
	for _, line := range []string{"SELECT 1", "UPDATE t SET n = n - 1 WHERE id = 1"} {
		if _, text, _ := analyze(t, inShop, logOf(line)); !strings.HasSuffix(text, "stockgate rehearse --config FILE\n") {
			t.Error(text)
		}
	}
}

func TestDefaultDatabase(t *testing.T) {
	take := func(id, table string) string { return id + ": UPDATE " + table + " SET n = n - 1 WHERE id = 1" }
	wantRules(t, Options{}, []string{
		"1! Connect\tapp@h on a using TCP/IP", "2! Connect\tapp@h on  using TCP/IP", "2! Init DB\tb",
		take("1", "t1"), take("2", "t2"), "1: USE `c`", take("1", "t3"),
		"1! Connect\tapp@h on d", take("1", "t4"),
		take("8", "t5"), "SELECT 1 FROM t5", take("9", "t6"),
	}, "a.t1 n", "b.t2 n", "c.t3 n", "d.t4 n", "d.t5 n", "DATABASE.t6 n")
}

func TestOldReadLeadsToNoWrite(t *testing.T) {
	log := logOf("SELECT n FROM t WHERE id = 1") + strings.Replace(logOf("UPDATE t SET n = 7 WHERE id = 1"), "09:05", "09:07", 1)
	if _, text, loaded := analyze(t, inShop, log); len(loaded) > 0 {
		t.Error(text)
	}
}

func TestWholeRowSaves(t *testing.T) {
	var lines []string
	for i := range 5 {
		lines = append(lines, "SELECT * FROM t WHERE code = 'k'", "INSERT INTO o (t_id) VALUES (1)",
			fmt.Sprintf("UPDATE t SET code = 'k', price = 9.5, weight = 3, cap = 50, taken = %d, live = 1 WHERE id = 1", 10+i))
	}
	wantRules(t, inShop, lines, "s.t taken")
}

func TestNamesDoNotRank(t *testing.T) {
	lines := []string{
		"UPDATE t SET b = b - 1 WHERE id = 1", "UPDATE t SET qty = qty - 1 WHERE id = 1",
		"SELECT a FROM t WHERE id = 1", "UPDATE t SET a = a - 1 WHERE id = 1",
	}
	wantRules(t, inShop, lines, "s.t a", "s.t b", "s.t qty")
	wantRules(t, Options{Database: "s", Top: 1}, lines, "s.t a")
}

func TestStepAndConnections(t *testing.T) {
	const read, write = "%d: SELECT n FROM t WHERE id = 1", "%d: UPDATE t SET n = %d WHERE id = 1"
	f := fmt.Sprintf
	pool := func(i, value int) []string { return []string{f(read, i%3), f(read, 7), f(write, (i+1)%2, value)} }
	for name, test := range map[string]struct {
		orders int
		order  func(i int) []string
		want   string
	}{
		"pool":      {40, func(i int) []string { return pool(i, 500-i) }, "s.t n -1 pooled"},
		"too few":   {15, func(i int) []string { return pool(i, 500-i) }, "s.t n"},
		"varying":   {40, func(i int) []string { return pool(i, 500-i-i/30) }, "s.t n pooled"},
		"restock":   {60, func(i int) []string { return pool(i, 500-i+i/30*100) }, "s.t n -1 pooled"},
		"race":      {90, func(i int) []string { return pool(i, 500-i/3+i%3*min(i/9, 1)) }, "s.t n -1 pooled"},
		"idle pool": {40, func(i int) []string { return []string{f(read, 1), f(write, 1, 500-2*i)} }, "s.t n -2"},
		"transactions": {40, func(i int) []string {
			return []string{"SET autocommit = 0", f(read, 1), f(write, 1, 500-i), "COMMIT"}
		}, "s.t n"},
		"one for each request": {40, func(i int) []string {
			return []string{f("%d! Connect\tapp@h on s", i), f(read, i), f(write, i, 500-i), f("%d! Quit\t", i)}
		}, "s.t n dedicated"},
	} {
		t.Run(name, func(t *testing.T) {
			var lines []string
			for i := range test.orders {
				lines = append(lines, test.order(i)...)
			}
			wantRules(t, inShop, lines, test.want)
		})
	}
}

func TestLiteralsStayOut(t *testing.T) {
	report, text, _ := analyze(t, inShop, logOf(
		"SELECT /* secret */ n, 'secret' FROM t WHERE a = \"secret\" AND b = 31337 AND c = 0x31337 -- secret",
		"UPDATE t SET n = n - 1 WHERE a = _utf8'secret' AND @`secret` AND b = 31337 # secret",
		"UPDATE c SET value = value - 1 WHERE `key` = 'secret@example.com'",
		"UPDATE d SET value = value - 1 WHERE api_key = 'secret'",
		"SELECT COUNT(*) FROM u WHERE mail = 'secret'", "INSERT INTO u (mail, pin) VALUES ('secret', 31337)",
		`UPDATE v SET n = n - 1 WHERE a = 'C:\' AND b = 'secret' AND c = 'D:\' AND d = 'secret'`,
		"UPDATE v SET n = n - 1 WHERE a = 'O'secret'",
		"SET sql_mode = 'NO_BACKSLASH_ESCAPES'", `UPDATE w SET n = n - 1 WHERE a = 'C:\' AND b = 'secret'`,
	))
	data, err := json.Marshal(report)
	if err != nil {
		t.Fatal(err)
	}
	text += string(data)
	if strings.Contains(text, "secret") || strings.Contains(text, "31337") || len(report.Rules) != 5 || report.Skipped != 2 {
		t.Errorf("want 5 rules, 2 skipped and no literal:\n%s", text)
	}
}

func TestNamesStayText(t *testing.T) {
	for _, name := range []string{"null", "a: b #c", "${HOME}", "$${x}", "a.b", "a`b", "`a`", `"]\`, "- x", "größe", "007", "a, b"} {
		quoted := anyServer.Quote(name)
		_, text, loaded := analyze(t, Options{Database: name}, logOf(
			fmt.Sprintf("UPDATE %s SET %[1]s = %[1]s - 1 WHERE `x\n- y\x1b[2J\u2028` = 1", quoted),
			fmt.Sprintf("SELECT 1 FROM u WHERE %s = 1", quoted), fmt.Sprintf("INSERT INTO u (%s) VALUES (1)", quoted),
			"UPDATE `x\n- table: y` SET n = n - 1",
		))
		if len(loaded) != 2 || loaded[0].Table != (rules.TableName{Schema: name, Name: name}) || loaded[0].Column != name ||
			!slices.Equal(loaded[1].Per, []string{name}) ||
			strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
			t.Errorf("%s became %+v:\n%s", name, loaded, text)
		}
	}
}

// MariaDB logs statements that it then rejects.
func TestDamagedStatements(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	whole := []string{
		"SELECT COUNT ( * ) , t . n FROM ( t JOIN s . u x ON x . a = t . a ) WHERE a = 1 AND ( n < m OR b IN ( 1 , 2 ) ) FOR UPDATE",
		"UPDATE t , u SET n = CASE a WHEN 1 THEN IF ( n > 0 , n - 1 , 0 ) END , value = - 5 WHERE name = 'k' AND a = 1",
		"INSERT INTO t ( a , n ) VALUES ( 1 , 2 ) ON DUPLICATE KEY UPDATE n = n + VALUES ( n )",
		"REPLACE t SET a = 1 , n = 2 ; SET autocommit = 0 , sql_mode = '' ; USE `s`",
	}
	lines := []string{strings.Repeat("SELECT ", 100_000), "UPDATE t SET n = " + strings.Repeat("(", 100_000)}
	for range 5000 {
		tokens := strings.Fields(whole[random.IntN(len(whole))])
		for range 1 + random.IntN(3) {
			tokens[random.IntN(len(tokens))] = []string{"", tokens[random.IntN(len(tokens))]}[random.IntN(2)]
		}
		lines = append(lines, "1: "+strings.Join(tokens[:len(tokens)-random.IntN(2)*random.IntN(len(tokens))], " "))
	}
	if report, _, _ := analyze(t, inShop, logOf(lines...)); len(report.Rules) == 0 {
		t.Error("found no rule")
	}
}

func BenchmarkAnalyze(b *testing.B) {
	var lines []string
	for i := range 2000 {
		lines = append(lines,
			fmt.Sprintf("%d: SELECT p.id, p.name, p.price, s.qty FROM products p JOIN stock s ON s.product_id = p.id WHERE p.id = %d", i%50, i%200),
			fmt.Sprintf("%d: UPDATE stock SET qty = %d WHERE product_id = %d", i%50, 5000-i/200, i%200))
	}
	log := logOf(lines...)
	b.SetBytes(int64(len(log)))
	for b.Loop() {
		if _, err := Analyze(strings.NewReader(log), inShop); err != nil {
			b.Fatal(err)
		}
	}
}
