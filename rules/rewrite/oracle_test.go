package rewrite

import (
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/pingcap/tidb/pkg/parser"
	"github.com/pingcap/tidb/pkg/parser/ast"
	_ "github.com/pingcap/tidb/pkg/parser/test_driver" // the parser's values
)

// grammar makes statements. <name> stands for one of that name's alternatives, and ~ for optional space.
var grammar = map[string][]string{
	"statement": {
		"UPDATE <modifier> <table> SET <sets> <where> <tail>",
		"UPDATE <modifier> <table> AS s SET <alias_sets> <where>",
		"UPDATE <join> SET <alias_sets> <where>",
		"WITH w AS (SELECT 1 AS n) UPDATE <table> s, w SET <alias_sets>",
		"<insert> <table> <rows>",
		"INSERT <modifier> INTO <table> <rows> ON DUPLICATE KEY UPDATE <sets>",
		"/*!50000 UPDATE <table> SET qty = qty - 1 */",
		"UPDATE meta SET v~=~<atom>, k = <atom> WHERE id = 1",
		"UPDATE orders SET <once_column>~=~<atom> <tail>",
		"<insert> orders (id, user_id, code) VALUES (<atom>, <atom>, <atom>)",
	},
	"modifier":    {"", "", "IGNORE", "LOW_PRIORITY"},
	"insert":      {"INSERT", "INSERT IGNORE INTO", "REPLACE INTO", "REPLACE"},
	"table":       {"stock", "stock", "`stock`", "shop~.~stock", "`shop`.`stock`", "stock PARTITION (p0)", "archive.stock", "cart"},
	"join":        {"<table> s, cart c", "cart c JOIN <table> s ON <test>", "(<table> AS `s`) LEFT JOIN cart c USING (id)", "cart s STRAIGHT_JOIN stock c", "(SELECT 1 AS n) c CROSS JOIN (cart, stock s USE INDEX FOR JOIN (PRIMARY))"},
	"sets":        {"<column>~=~<value>", "<column>~=~<value>", "<column> := <value>", "<column> = DEFAULT", "<sets>~,~<sets>"},
	"alias_sets":  {"<sets>", "s.<column>~=~<value>", "`s`~.~<column> = <value>", "c.<column> = <value>", "<alias_sets>, <alias_sets>"},
	"column":      {"qty", "qty", "`QTY`", "cap", "sku", "version", "id"},
	"once_column": {"id", "user_id", "`Code`"},
	"rows": {"(id, qty) VALUES (<atom>, <value>), (2, <value>)", "VALUE (1, 'a', <value>, DEFAULT, 0)", "SET id = 1, qty = <value>",
		"(id, qty) SELECT id, <value> AS n FROM cart <where> <tail>", "(qty) SELECT * FROM cart", "(`qty`) SELECT 1 UNION SELECT <atom>", "(qty) (SELECT <atom>)"},
	"value": {"<atom>", "<atom>", "qty~-~<atom>", "<column>", "(~<value>~)", "<value> * <value>", "GREATEST(<value>, 0)", "IF(<test>, <value>, <value>)",
		"COALESCE(<value>, qty)", "CASE id WHEN 1 THEN <value> ELSE <value> END", "CASE WHEN <test> THEN <value> END", "(SELECT MAX(n) FROM cart WHERE <test>)",
		"CAST(<value> AS SIGNED)", "VALUES(qty)", "qty - LEAST(qty, <atom>)"},
	"atom":  {"1", "-2", "1.5e0", "'3'", `'it\'s, qty = 1'`, `"-- "`, "0x04", "NULL", "@n", "_latin1'4'", "RAND()", "(@n := 1)"},
	"test":  {"id = 1", "id = 1", "qty >= <atom>", "version = 2", "sku IN ('a', 'b')", "<test> AND <test>", "<test> OR <test>", "id BETWEEN 1 AND 2", "NOT (<test>)"},
	"where": {"", "WHERE <test>", "WHERE <test>"},
	"tail":  {"", "", "LIMIT 1", "ORDER BY id DESC LIMIT 2", "-- , qty = 1"},
	"~":     {"", "", "", " ", "\n", "/* ' */", " # ,\n"},
}

var placeholder = regexp.MustCompile(`<\w+>|~`)

func generate(random *rand.Rand, name string) string {
	choices := grammar[name]
	return placeholder.ReplaceAllStringFunc(choices[random.IntN(len(choices))], func(match string) string {
		return generate(random, strings.Trim(match, "<>"))
	})
}

// corpus has the statements of the fixtures, and n random ones that are the same in every run.
func corpus(t testing.TB, n int) (statements []string) {
	file, err := os.ReadFile(fixtures)
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(file)) {
		if sql, ok := strings.CutPrefix(line, "app: "); ok {
			statements = append(statements, sql)
		}
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range n {
		statements = append(statements, generate(random, "statement"))
	}
	return statements
}

// watched has the columns that busySet protects or makes a bound of.
var watched = map[string][]string{"stock": {"qty", "cap"}, "meta": {"v"}, "orders": {"user_id", "code"}}

// tablesOf maps the names by which a statement knows the shop's tables to those tables.
func tablesOf(node ast.ResultSetNode, found map[string]string) map[string]string {
	switch node := node.(type) {
	case *ast.Join:
		tablesOf(node.Right, tablesOf(node.Left, found))
	case *ast.TableSource:
		if table, ok := node.Source.(*ast.TableName); ok && (table.Schema.O == "" || table.Schema.O == "shop") {
			if found[node.AsName.O] = table.Name.O; node.AsName.O == "" {
				found[table.Name.O] = table.Name.O
			}
		}
	}
	return found
}

// assignsWatched is the independent parser's word on whether a statement assigns a watched column.
func assignsWatched(statement ast.StmtNode) bool {
	var tables *ast.TableRefsClause
	var columns []*ast.ColumnName
	var sets []*ast.Assignment
	wholeRow := false
	switch s := statement.(type) {
	case *ast.UpdateStmt:
		tables, sets = s.TableRefs, s.List
	case *ast.InsertStmt:
		tables, sets, columns = s.Table, s.OnDuplicate, slices.Clone(s.Columns)
		wholeRow = len(columns) == 0 || s.IsReplace
	case *ast.LoadDataStmt:
		return watched[s.Table.Name.O] != nil
	default:
		return false
	}
	for _, set := range sets {
		columns = append(columns, set.Column)
	}
	for alias, table := range tablesOf(tables.TableRefs, map[string]string{}) {
		assigned := func(c *ast.ColumnName) bool {
			return (c.Table.O == "" || c.Table.O == alias) && slices.Contains(watched[table], c.Name.L)
		}
		if wholeRow && watched[table] != nil || slices.ContainsFunc(columns, assigned) {
			return true
		}
	}
	return false
}

// TestAgainstParser compares the planner with the TiDB parser, which shares no code with it.
func TestAgainstParser(t *testing.T) {
	oracle, set := parser.New(), busySet()
	var writes, innocent, guarded int
	for _, sql := range corpus(t, 3000) {
		statement, err := oracle.ParseOneStmt(sql, "", "")
		if err != nil {
			continue
		}
		o := playStale(set, sql, mysqlDialect)
		switch assigns := assignsWatched(statement); {
		case assigns && o.plan.Write == nil && o.plan.Refusal == nil:
			t.Errorf("a protected write passes: %s", sql)
		case assigns:
			writes++
		case o.plan.Write != nil:
			t.Errorf("taken for a protected write: %s", sql)
		default:
			innocent++
		}
		if o.guarded.Text != nil {
			guarded++
			o.probes = append(o.probes, o.guarded)
		}
		for _, query := range o.probes {
			if _, err := oracle.ParseOneStmt(string(query.Text), "", ""); err != nil {
				t.Errorf("%s\nbecomes %s\n%v", sql, query.Text, err)
			}
		}
	}
	if t.Logf("%d writes, %d of them guarded; %d other statements", writes, guarded, innocent); guarded < 1000 || innocent < 500 {
		t.Error("too few statements were compared")
	}
}
