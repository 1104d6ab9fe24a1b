package sqltext

import (
	"bytes"
	"slices"
	"strings"
	"testing"
)

var (
	mysql   = Dialect{Version: 80403, Charset: "utf8mb4"}
	mariaDB = Dialect{MariaDB: true, Version: 101111, Charset: "utf8mb4"}
)

func inCharset(name string) Dialect { return Dialect{Version: 80403, Charset: name} }

// spell lists a statement's tokens, each after the initial of its kind.
func spell(st *Statement) string {
	initials := map[Kind]string{Word: "w:", Name: "n:", String: "s:", Number: "#:", Bits: "b:", Variable: "v:"}
	var tokens []string
	for i := range st.All().To {
		tokens = append(tokens, initials[st.Kind(i)]+string(st.Text(i)))
	}
	return strings.Join(tokens, " ")
}

func TestTokens(t *testing.T) {
	for _, c := range []struct {
		dialect    Dialect
		text, want string
	}{
		{mysql, "a.b . `c``d`.*;;", "n:a . n:b . n:`c``d` . *"},
		{mysql, "1 1.5 .5 1e3 1.e-3 1st 1e t.1x 2.where", "#:1 #:1.5 #:.5 #:1e3 #:1.e-3 w:1st w:1e n:t . n:1x #:2. w:where"},
		{mysql, "0x4f 0x4g x'4f' b'1' 0b1 n'a' _latin1'a'", "b:0x4f w:0x4g b:x'4f' b:b'1' b:0b1 s:n'a' w:_latin1 s:'a'"},
		{mysql, "@a.b @@session.x @'a b':=?<=>\\N", `v:@a.b v:@@session.x v:@'a b' := ? <=> \N`},
		{mysql, "a--1 -- b\nc#d\ne/*f*/g --", "w:a - - #:1 w:c w:e w:g"},
		{mysql, `'a\'b' 'c''d' "e"`, `s:'a\'b' s:'c''d' s:"e"`},
		{mysql.WithMode("ANSI_QUOTES,NO_BACKSLASH_ESCAPES"), `'a\' "b\"`, `s:'a\' n:"b\"`},
		{mariaDB.WithMode("MSSQL"), "[a]]b]", "n:[a]]b]"},
		{mysql, "/*!a*/ /*!50000b*/ /*!80000 c */ /*!90000 d /* e */ f */ /*M! g */ /*+ h */", "w:a w:b w:c"},
		{mariaDB, "/*!50000b*/ /*!80000 c */ /*M! g */ /*M!100100 h */ /*M!110000 i */", "w:b w:g w:h"},
		{inCharset("gbk"), "'\x81\\' `\x81`` a", "s:'\x81\\' n:`\x81`` w:a"},
		{inCharset("sjis"), "'\x95\\' '\xb1\\' a'", "s:'\x95\\' s:'\xb1\\' a'"},
		{inCharset("big5"), "'\xa4\\' a", "s:'\xa4\\' w:a"},
		{mysql, "'\x81\\' a'", "s:'\x81\\' a'"},
		{inCharset("latin1"), "a\xa0b", "w:a w:b"},
		{mysql, "a 'open", "w:a s:'open"},
	} {
		if got := spell(Parse([]byte(c.text), c.dialect)); got != c.want {
			t.Errorf("%q:\n got %q\nwant %q", c.text, got, c.want)
		}
	}
}

func TestContentAndName(t *testing.T) {
	st := Parse([]byte("'a''\\n\\\\\\%\\q\xe9' `b``\xe9`"), inCharset("latin1"))
	if content, name := st.Content(0), st.Name(1); content != "a'\n\\\\%qé" || name != "b`é" {
		t.Errorf("content %q, name %q", content, name)
	}
	if quoted := st.Dialect.Quote("b`é"); quoted != "`b``\xe9`" {
		t.Errorf("quoted as %q", quoted)
	}
}

func TestListKeepsWhatNests(t *testing.T) {
	want := []string{"f(a, b)", "CASE WHEN end > 1 THEN end ELSE IF(a, b, c) END", "CASE a WHEN 1 THEN NULL END", "end"}
	st := Parse([]byte(strings.Join(want, ", ")), mysql)
	var got []string
	for _, item := range st.List(st.All()) {
		got = append(got, string(st.Source(item)))
	}
	if !slices.Equal(got, want) || st.Depth != 2 || st.Find(st.All(), "then") != st.All().To {
		t.Errorf("got %q at depth %d", got, st.Depth)
	}
}

func TestShape(t *testing.T) {
	got := Parse([]byte("UPDATE /* secret */ t SET a='secret',\n b = -1.5, c=0x41 /*!50000 WHERE d=?*/"), mysql).Shape(100)
	if want := "UPDATE t SET a=?, b = -?, c=0x? WHERE d=?"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestClassify(t *testing.T) {
	for want, texts := range map[Verb][]string{
		Select:         {"/* c */ select 1", "(SELECT 1)", "WITH a AS (SELECT 1) SELECT 2", "TABLE t"},
		Change:         {"WITH a AS (SELECT 1) UPDATE t SET b=1", "SET STATEMENT a=1 FOR DELETE FROM t", "LOAD DATA INFILE 'f'", "ANALYZE UPDATE t SET a=1"},
		Neutral:        {"", "SHOW TABLES", "SET @autocommit = 1", "SET @a = 1; SELECT 1, autocommit = 1", "CREATE TEMPORARY TABLE t (a INT)", "XA START 'x'", "CHECKSUM TABLE t"},
		Begin:          {"BEGIN", "begin work;", "START TRANSACTION READ WRITE, WITH CONSISTENT SNAPSHOT"},
		Commit:         {"COMMIT WORK", "XA COMMIT 'x'", "/*!50000 COMMIT */"},
		PrepareCommit:  {"XA PREPARE 'x'"},
		Rollback:       {"ROLLBACK WORK AND CHAIN", "XA ROLLBACK 'x'"},
		RollbackTo:     {"ROLLBACK WORK TO a"},
		Savepoint:      {"SAVEPOINT a"},
		Release:        {"RELEASE SAVEPOINT a"},
		Set:            {"USE a", "SET NAMES gbk", "SET @a = 1, sql_mode = ''"},
		SetTransaction: {"SET TRANSACTION READ ONLY"},
		AutocommitOn:   {"SET @a = 0, @@session.autocommit = 1", "SET autocommit = 0 + 1", "SET `autocommit` = @a"},
		AutocommitOff:  {"SET autocommit=0;", "SET SESSION autocommit = OFF"},
		LockTables:     {"LOCK TABLES t AS x READ"},
		UnlockTables:   {"UNLOCK TABLES"},
		Call:           {"CALL p()", "BEGIN NOT ATOMIC DO 1; END", "again: LOOP DO 1; END LOOP"},
		Prepare:        {"PREPARE s FROM @a"},
		Execute:        {"EXECUTE IMMEDIATE 'DO 1'"},
		Deallocate:     {"DROP PREPARE s"},
		Kill:           {"KILL QUERY 1"},
		Define:         {"ALTER TABLE t FORCE", "TRUNCATE t", "ANALYZE TABLE t", "SET PASSWORD = 'a'"},
	} {
		for _, text := range texts {
			if got := Classify([]byte(text), mariaDB); got != want {
				t.Errorf("%q: verb %d, want %d", text, got, want)
			}
		}
	}
}

func TestInsertTable(t *testing.T) {
	for text, want := range map[string]string{
		"/* c */ INSERT IGNORE INTO `a b`.`sales` (id) VALUES (1)": "a b.sales",
		"insert sales SET a = 1":                                   ".sales",
		"SET STATEMENT a = 1 FOR REPLACE INTO s . t VALUES ()":     "s.t",
		"UPDATE sales SET a = 1":                                   ".",
	} {
		if schema, name := InsertTable([]byte(text), mariaDB); schema+"."+name != want {
			t.Errorf("%q: %s.%s, want %s", text, schema, name, want)
		}
	}
}

func cutAll(text []byte, dialect Dialect) (statements []string) {
	for text != nil {
		var first []byte
		first, text, _ = Cut(text, dialect)
		statements = append(statements, string(first))
	}
	return statements
}

func TestCut(t *testing.T) {
	for _, want := range [][]string{
		{"SELECT ';' /* ; */", " DO 1; ;\n"},
		{"SELECT 1", " -- a comment gets its own reply"},
		{"BEGIN", " COMMIT"},
		{"CREATE TABLE t (begin INT, event INT)", " DO 1"},
		{"CREATE PROCEDURE p() BEGIN IF (a) THEN DO IF(a, 1, 2); END IF; DROP TABLE IF EXISTS t; END", " DO 1"},
		{"BEGIN NOT ATOMIC CASE a WHEN 1 THEN DO (CASE WHEN a THEN 1 END); END CASE; REPEAT DO 1; UNTIL a END REPEAT; END", " DO 1"},
	} {
		if got := cutAll([]byte(strings.Join(want, ";")), mariaDB); !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestWatchlist(t *testing.T) {
	w := NewWatchlist("stock", "wp_2_postmeta")
	for text, want := range map[string]bool{
		"UPDATE `STOCK`": true, "/*!50000stock*/": true, "wp_2_postmeta": true, "stocks restock stock_log": false, "": false,
	} {
		if got := w.Matches([]byte(text)); got != want {
			t.Errorf("%q: %v", text, got)
		}
	}
	if !NewWatchlist("库存").Matches([]byte("\xbf\xe2\xb4\xe6")) {
		t.Error("a name outside ASCII is missed in GBK")
	}
}

func TestUnprotectedStatementsAllocateNothing(t *testing.T) {
	text, w := []byte("/* app */ SET @a = (SELECT name FROM users WHERE id = 7)"), NewWatchlist("stock")
	if n := testing.AllocsPerRun(10, func() { _, _ = Classify(text, mysql), w.Matches(text) }); n > 0 {
		t.Errorf("%v allocations", n)
	}
}

// At this size, work that grows with the square of the length outlasts the test's timeout.
func TestLargeInput(t *testing.T) {
	const n = 200_000
	for _, c := range []struct {
		head, unit        string
		statements, depth int
	}{
		{"", "SET @a = 1;", n, 0},
		{"", "WITH a;", n, 0},
		{"BEGIN NOT ATOMIC ", "IF(", 1, n},
		{"SELECT ", "CASE ", 1, n},
		{"", "/*!90000 /*", 1, 0},
	} {
		text := []byte(c.head + strings.Repeat(c.unit, n) + ";")
		if statements, depth := len(cutAll(text, mariaDB)), Parse(text, mariaDB).Depth; statements != c.statements || depth != c.depth {
			t.Errorf("%q: %d statements, %d deep", c.unit, statements, depth)
		}
	}
}

func FuzzParse(f *testing.F) {
	for i, text := range []string{"UPDATE `stock` SET a = CASE WHEN (b) THEN 'c\\'' END -- d", "/*!50000 stock /* a */ ; */ @'", "x'\x81\\", "SET a; BEGIN NOT ATOMIC IF ("} {
		f.Add([]byte(text), uint8(i))
	}
	dialects := []Dialect{mysql, mariaDB, inCharset("gbk"), inCharset("sjis"), inCharset("latin1"), mariaDB.WithMode("ANSI_QUOTES,MSSQL,NO_BACKSLASH_ESCAPES")}
	watch := NewWatchlist("stock")
	f.Fuzz(func(t *testing.T, text []byte, which uint8) {
		dialect := dialects[int(which)%len(dialects)]
		Classify(text, dialect)
		if joined := strings.Join(cutAll(text, dialect), ";"); joined != string(text) {
			t.Fatalf("the statements join to %q", joined)
		}
		st := Parse(text, dialect)
		var whole []byte
		for i := range st.All().To {
			whole = append(append(whole, st.Gap(i)...), st.Text(i)...)
			if len(st.Text(i)) == 0 || st.Next(i) <= i || st.Next(i) > st.All().To {
				t.Fatalf("token %d is %q, and is followed by %d", i, st.Text(i), st.Next(i))
			}
			if st.Kind(i) == String {
				st.Content(i)
			}
			if st.IsName(i) && st.Name(i) == "stock" && !watch.Matches(text) {
				t.Fatal("the watchlist misses a name")
			}
		}
		whole = append(whole, st.Gap(st.All().To)...)
		if len(whole) != len(text) || !bytes.Contains(text, []byte("!")) && !bytes.Equal(whole, text) {
			t.Fatalf("the tokens and gaps make %q", whole)
		}
	})
}
