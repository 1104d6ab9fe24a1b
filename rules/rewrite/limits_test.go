package rewrite

import (
	"runtime"
	"strings"
	"testing"

	"stockgate/internal/sqlsyntax"
	"stockgate/rules"
	"stockgate/rules/schema"
)

// growing are statements in which each {part} is repeated.
var growing = []string{
	"INSERT INTO stock VALUES (0, 'a', 0, 0, 0){, (1, 'a', -1, 0, 0)}",
	"INSERT INTO stock (id, qty) VALUES (0, 0){, (1, 1)} ON DUPLICATE KEY UPDATE qty = qty{ + VALUES(qty)}",
	"REPLACE INTO stock (id, qty) VALUES (0, 0){, (1, 1)}",
	"INSERT INTO stock (qty{, id}) VALUES (-1{, 1})",
	"INSERT INTO orders VALUES (0, 0, 'a'){, (1, 1, 'a')}",
	"UPDATE stock SET qty = CASE id{ WHEN 1 THEN GREATEST(qty - 1, 0)} END WHERE id IN (0{, 1})",
	"UPDATE stock SET qty = qty - 1 WHERE id = 1{ AND sku = 'a'}",
	"UPDATE stock SET {version = version + version, }qty = version",
	"UPDATE stock{, stock} SET qty = 1{ + nothing}",
	"UPDATE stock SET qty = {(}qty{)} WHERE {(id = 1 AND }1{)}",
	"UPDATE stock SET qty = {IF(id, 1, }qty{)}",
	"UPDATE stock SET qty = {COALESCE(}qty{, 1)}",
	"UPDATE stock SET qty = {GREATEST(}qty{ - 1, 0)}",
	"UPDATE stock SET qty = {1 + IF(id, 1, }qty{)}",
	"UPDATE stock SET qty = 0{ + IF(id, 1, qty)}",
	"UPDATE stock SET qty = {(SELECT }qty{)}",
	"UPDATE {(}stock{)} SET qty = 1",
	"WITH a AS (SELECT 1){, a AS (SELECT 1)} UPDATE stock{, b} SET qty = 1",
	"BEGIN NOT ATOMIC {UPDATE stock SET sku = 1; }END",
	"SELECT qty{, qty} FROM stock WHERE id IN (0{, 1})",
	"SELECT qty FROM stock{ UNION SELECT qty FROM stock}",
	"SELECT qty FROM (SELECT id{, qty} FROM stock) s{, (SELECT * FROM stock) t}",
	"SELECT {(SELECT }qty{ FROM stock)}",
	"SELECT qty{, 1} INTO @a{, @b} FROM stock",
}

func grow(template string, n int) string {
	var sql strings.Builder
	for i, piece := range strings.Split(strings.ReplaceAll(template, "}", "{"), "{") {
		sql.WriteString(strings.Repeat(piece, 1+i%2*(n-1)))
	}
	return sql.String()
}

// TestGrowth bounds the memory that a statement costs, at depths within the nesting limit and past it.
func TestGrowth(t *testing.T) {
	const allowance, perByte = 128 << 20, 4 << 10
	for _, template := range growing {
		for _, n := range []int{200, 990, 3000} {
			sql := grow(template, n)
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			playStale(busySet(), sql, mariaDBDialect)
			runtime.ReadMemStats(&after)
			if used := after.TotalAlloc - before.TotalAlloc; used > uint64(allowance+perByte*len(sql)) {
				t.Errorf("%s, %d times: %d MB for %d bytes", template, n, used>>20, len(sql))
			}
		}
	}
}

// BenchmarkGrowth shows the same as a rate, which should not fall with the length.
func BenchmarkGrowth(b *testing.B) {
	for _, template := range growing {
		for _, n := range []int{900, 9000} {
			sql := grow(template, n)
			b.Run(template, func(b *testing.B) {
				b.SetBytes(int64(len(sql)))
				for b.Loop() {
					playStale(busySet(), sql, mariaDBDialect)
				}
			})
		}
	}
}

func TestLimits(t *testing.T) {
	long := strings.Repeat("a", bulkText)
	for sql, want := range map[string]string{
		"UPDATE stock SET qty = (((1)))":                                         "limits.nesting is 2",
		"UPDATE stock SET qty = 1, sku = '" + long + long + "'":                  "limits.statement_size is 100000",
		"BEGIN NOT ATOMIC EXECUTE IMMEDIATE ((('UPDATE stock SET qty=1'))); END": "limits.nesting is 2",
		"UPDATE notes SET note = ((('stock')))":                                  "",
		"INSERT INTO notes VALUES ('stock " + long + "')":                        "",
		"INSERT INTO notes VALUES ('stock " + long + long + "')":                 "",
	} {
		plan, _ := busySet().Plan([]byte(sql), "shop", mariaDBDialect, Limits{Size: 100_000, Nesting: 2})
		if plan.Write != nil || (plan.Refusal == nil) != (want == "") || want != "" && !strings.Contains(plan.Refusal.Cause, want) {
			t.Errorf("%.60s: %+v, want %q", sql, plan.Refusal, want)
		}
	}
}

func TestFoldedNames(t *testing.T) {
	name := rules.TableName{Schema: "Shop", Name: "Stock"}
	for _, fold := range []bool{false, true} {
		table := &schema.Table{Name: name, Columns: []schema.Column{{Name: "qty", Kind: schema.Integer}}}
		set := NewSet([]rules.Rule{{Table: name, Column: "qty"}}, &schema.Catalog{Server: schema.Server{FoldNames: fold}, Tables: map[rules.TableName]*schema.Table{name: table}})
		if plan, _ := set.Plan([]byte("UPDATE STOCK s SET S.qty = 1"), "shop", mysqlDialect, usualLimits); (plan.Write != nil) != fold {
			t.Errorf("with folding %v the plan is %+v", fold, plan)
		}
	}
}

func FuzzPlan(f *testing.F) {
	for i, sql := range corpus(f, 50) {
		f.Add(sql, i%2 == 0)
	}
	for _, template := range growing {
		f.Add(grow(template, 2), true)
	}
	f.Fuzz(func(t *testing.T, sql string, mariaDB bool) {
		dialect := map[bool]sqlsyntax.Dialect{false: mysqlDialect, true: mariaDBDialect}[mariaDB]
		set := busySet()
		if o := playStale(set, sql, dialect); o.plan.Write != nil && !set.MayName([]byte(sql)) {
			t.Fatal("the proxy would not have planned this write")
		}
	})
}

// TestDamagedStatements plays statements with a token left out, as a fuzzer is slow to.
func TestDamagedStatements(t *testing.T) {
	set := busySet()
	for _, sql := range corpus(t, 100) {
		st := sqlsyntax.Parse([]byte(sql), mariaDBDialect)
		for i := range st.All().To {
			head, tail := st.Source(sqlsyntax.Span{To: i}), st.Source(sqlsyntax.Span{From: i + 1, To: st.All().To})
			for _, damaged := range []string{string(head), string(head) + " " + string(tail)} {
				if o := playStale(set, damaged, mariaDBDialect); o.plan.Write != nil && o.plan.Refusal != nil {
					t.Errorf("both planned and refused: %s", damaged)
				}
			}
		}
	}
}
