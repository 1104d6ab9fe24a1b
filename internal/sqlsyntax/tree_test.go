package sqlsyntax

import (
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	tidb "github.com/pingcap/tidb/pkg/parser"
	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/format"
	_ "github.com/pingcap/tidb/pkg/parser/test_driver" // the parser's values
)

// grammar makes statements. <name> stands for one of that name's alternatives.
var grammar = map[string][]string{
	"statement": {
		"<query>", "<query>", "WITH w (n) AS (<query>) SELECT <items> FROM w",
		"UPDATE <tables> SET a = <e>, t.b := <e> <where>", "UPDATE IGNORE t SET a = <e> <where> ORDER BY <e> LIMIT 1",
		"DELETE FROM t <where> LIMIT 2", "DELETE t.* FROM <tables> <where>", "DELETE FROM t USING <tables> <where>",
		"INSERT INTO d.t (a, b) VALUES (<e>, DEFAULT), (<e>, <e>) ON DUPLICATE KEY UPDATE a = <e>", "REPLACE t SET a = <e>", "INSERT t (a) <query>",
	},
	"query": {"SELECT <items>", "SELECT <items> FROM <tables> <where>", "SELECT DISTINCT <items> FROM <tables> <where> <rest>",
		"SELECT <e> FROM t UNION ALL (SELECT <e>)", "SELECT * FROM <tables> FOR UPDATE"},
	"items": {"<e>", "<e> AS n", "(<e>) `m`, t.*", "<e>, <items>"},
	"tables": {"t", "t", "d.t u", "t PARTITION (p) AS u USE INDEX FOR JOIN (i)", "t LEFT JOIN u ON <e>", "(t, u) STRAIGHT_JOIN v", "(<query>) s, t",
		"t JOIN u USING (id) NATURAL JOIN v"},
	"where": {"", "WHERE <e>", "WHERE <e>"},
	"rest":  {"", "GROUP BY <e> HAVING <e>", "ORDER BY <e> DESC, <e> LIMIT 1, 2"},
	"e": {"<p>", "<p>", "<p>", "<p>", "<p> <op> <e>", "<p> <op> <p> <op> <p>", "NOT <e>", "(<p> IS NOT NULL)", "<p> NOT BETWEEN <p> AND <p> AND <p>",
		"(<p> IN (<e>, <e>))", "(<p> NOT LIKE <p>)", "(@v := <e>)"},
	"p": {"a", "a", "t.b", "d.`t`.`c c`", "1", "1", "'x'", "'x'", "NULL", "@v", "end", "day", "_utf8mb4'y'", "DATE '2020-01-01'", "- <p>", "(<e>)", "(<e>)", "<call>",
		"CASE <e> WHEN 1 THEN <e> END", "CASE WHEN <e> THEN <e> ELSE <e> END", "(<query>)", "EXISTS (<query>)"},
	"call": {"IF(<e>, <e>, 0)", "COUNT(*)", "SUM(DISTINCT <e>)", "CAST(<e> AS DECIMAL(9, 2))", "CONVERT(<e>, CHAR)", "CONVERT(<e> USING utf8)",
		"TRIM(BOTH 'x' FROM <e>)", "SUBSTRING(a FROM <e> FOR 2)", "EXTRACT(YEAR FROM <e>)", "DATE_ADD(a, INTERVAL <p> DAY)", "TIMESTAMPDIFF(DAY, a, <e>)",
		"GROUP_CONCAT(<e> ORDER BY a DESC SEPARATOR ',')", "d.f(<e>)", "SUM(a) OVER (PARTITION BY <e> ROWS 1 PRECEDING)", "MATCH (a) AGAINST ('x' IN BOOLEAN MODE)"},
	"op": {"+", "-", "-", "*", "/", "DIV", "%", "^", "|", "&", "<<", "=", "<=>", ">=", "!=", "AND", "&&", "OR", "XOR"},
}

var placeholder = regexp.MustCompile(`<\w+>`)

func generate(random *rand.Rand, name string, depth int) string {
	choices := grammar[name]
	if depth > 7 { // the first of each does not nest
		choices = choices[:1]
	}
	return placeholder.ReplaceAllStringFunc(choices[random.IntN(len(choices))], func(match string) string {
		return generate(random, strings.Trim(match, "<>"), depth+1)
	})
}

// reference collects the columns and tables of TiDB's tree, and drops its parentheses.
type reference struct{ names []string }

func (r *reference) Enter(node ast.Node) (ast.Node, bool) {
	_, deleted := node.(*ast.DeleteTableList)
	return node, deleted
}

func (r *reference) Leave(node ast.Node) (ast.Node, bool) {
	switch n := node.(type) {
	case *ast.ParenthesesExpr:
		return n.Expr, true
	case *ast.ColumnNameExpr:
		r.names = append(r.names, n.Name.Name.O)
	case *ast.MatchAgainst:
		r.names = append(r.names, n.ColumnNames[0].Name.O)
	case *ast.TableName:
		r.names = append(r.names, "table "+n.Name.O)
	}
	return node, true
}

func readByTiDB(sql string) (canonical string, names []string, err error) {
	statement, err := tidb.New().ParseOneStmt(sql, "", "")
	if err != nil {
		return "", nil, err
	}
	var r reference
	var out strings.Builder
	statement.Accept(&r)
	err = statement.Restore(format.NewRestoreCtx(format.DefaultRestoreFlags|format.RestoreBracketAroundBinaryOperation|format.RestoreBracketAroundBetweenExpr, &out))
	slices.Sort(r.names)
	return out.String(), r.names, err
}

// readByTree returns the statement with parentheses around each operator, as our tree groups them.
func readByTree(sql string) (grouped string, names []string, opaque bool) {
	st := Parse([]byte(sql), Dialect{})
	tree, opens, closes := st.Tree(), map[int]int{}, map[int]int{}
	if opaque = tree.Opaque; tree.New != nil {
		names = append(names, "table "+tree.New.Into.Name)
	}
	tree.Expr().Find(func(e *Expr) bool {
		switch opaque = opaque || e.Op == Opaque; {
		case e.Op == Column:
			names = append(names, e.Path[len(e.Path)-1])
		case e.Op == Operator && len(e.Args) > 1:
			opens[e.From]++
			closes[e.To-1]++
		case e.Op == Subquery:
			for _, table := range e.Query.Tables {
				if table.Rows == nil {
					names = append(names, "table "+table.Name)
				}
			}
		}
		return false
	})
	for i := range st.All().To {
		grouped += string(st.Gap(i)) + strings.Repeat("(", opens[i]) + string(st.Text(i)) + strings.Repeat(")", closes[i])
	}
	slices.Sort(names)
	return grouped, names, opaque
}

// TestTreeAgainstTiDB holds the tree against a parser that shares no code with it. Both must find the same columns
// and tables, and parentheses around each of our operators must change nothing for TiDB.
func TestTreeAgainstTiDB(t *testing.T) {
	random, compared := rand.New(rand.NewPCG(1, 2)), 0
	for range 3000 {
		sql := generate(random, "statement", 0)
		want, wantNames, err := readByTiDB(sql)
		if err != nil {
			continue
		}
		compared++
		grouped, names, opaque := readByTree(sql)
		if got, _, err := readByTiDB(grouped); opaque || err != nil || got != want || !slices.Equal(names, wantNames) {
			t.Fatalf("%s\nopaque: %v\nnames %q\nwant  %q\ngrouped as %s\n%v", sql, opaque, names, wantNames, grouped, err)
		}
	}
	if compared < 2000 {
		t.Errorf("only %d statements were compared", compared)
	}
}

func TestWhatIsNotKnownIsOpaque(t *testing.T) {
	for _, sql := range []string{"a b c", "1 +", "(a", "CASE a END", "a BETWEEN 1", "f(a) WITHIN GROUP (ORDER BY b)", "a IS NULL + 1"} {
		st := Parse([]byte(sql), Dialect{})
		e := st.Expr(st.All())
		if e.SideEffect(nil) == "" || strings.Contains(sql, "a") && e.Find(func(e *Expr) bool { return e.Op == Column }) == nil {
			t.Errorf("%s: %+v", sql, e)
		}
	}
}

func depthOf(e *Expr) (depth int) {
	inner := e.Args
	if e.Query != nil {
		inner = e.Query.Exprs()
	}
	for _, arg := range inner {
		depth = max(depth, depthOf(arg))
	}
	return depth + 1
}

// checkTree requires spans within the statement, and a depth in step with its nesting.
func checkTree(t *testing.T, sql string, dialect Dialect) {
	st := Parse([]byte(sql), dialect)
	for _, tree := range []*Tree{st.Tree(), st.Body()} {
		all := tree.Expr()
		if outside := all.Find(func(e *Expr) bool { return e.From < 0 || e.To > st.All().To+1 || e.Op == Function && e.Path == nil }); outside != nil {
			t.Fatalf("%.200q has %+v", sql, outside)
		}
		if depth := depthOf(all); depth > 2*suffixLevel*(st.Depth+mostPrefixes+2) {
			t.Fatalf("%.200q nests %d deep", sql, depth)
		}
	}
}

func TestLongChainsStayFlat(t *testing.T) {
	for _, link := range []string{"a + ", "a = NOT ", "- ", "a IS NULL + ", "@a := ", "a BETWEEN 1 AND ", "INTERVAL ", "1 UNION SELECT ", "1 FROM a JOIN b ON "} {
		checkTree(t, "SELECT "+strings.Repeat(link, 20_000)+"1", Dialect{})
	}
}

func FuzzTree(f *testing.F) {
	random := rand.New(rand.NewPCG(3, 4))
	for i := range 50 {
		f.Add(generate(random, "statement", 3), i%2 == 0)
	}
	f.Add("BEGIN NOT ATOMIC IF a THEN CALL p; UPDATE t SET a = 1; END IF; END", true)
	f.Add("LOAD DATA INFILE 'f' REPLACE INTO TABLE t SET a = 1", false)
	f.Fuzz(func(t *testing.T, sql string, mariaDB bool) {
		checkTree(t, sql, Dialect{MariaDB: mariaDB, Version: 101111})
	})
}
