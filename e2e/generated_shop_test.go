package e2e

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"stockgate/internal/testbed"
)

var (
	generatedSeed  = flag.Uint64("generated.seed", 1, "seeds the generated purchases and apps")
	generatedScale = flag.Int("generated.scale", 1, "multiplies the number of generated cases")
)

var generatedSchema = []string{
	"CREATE TABLE stock (id INT PRIMARY KEY, sku VARCHAR(20) UNIQUE, qty INT)",
	"CREATE TABLE staging (id INT PRIMARY KEY, qty INT)",
	"CREATE VIEW items (item, n) AS SELECT id, qty FROM stock",
	"CREATE VIEW listing AS SELECT sku, qty AS n FROM stock",
	"CREATE PROCEDURE look(item INT) SELECT qty FROM stock WHERE id = item",
}

// generatedShop is a schema and the way to it: a proxy with default settings, or none.
type generatedShop struct {
	db           *testbed.Database
	addr, schema string
	driver       string
	prepared     bool
	truth        *scriptConn
	// accounts has, by the connection's name, those that are not the server's usual one.
	accounts map[string]string
}

// generatedStep is a statement of a race script, and the connection that sends it.
type generatedStep struct{ conn, sql string }

// eachGeneratedShop runs test for each server, protocol and kind of driver, with twin shops and a random source of its own.
func eachGeneratedShop(t *testing.T, test func(t *testing.T, random *rand.Rand, direct, proxied *generatedShop)) {
	// The runs mostly wait, so more of them go at once than t.Parallel would allow.
	var runs sync.WaitGroup
	defer runs.Wait()
	stream := uint64(0)
	for _, db := range testbed.Databases(t) {
		for _, protocol := range []string{tagText, tagPrepared} {
			for _, kind := range [][2]string{{"dedicated", "mysqlnd"}, {"pooled", "Go-MySQL-Driver"}} {
				stream++
				random := rand.New(rand.NewPCG(*generatedSeed, stream))
				runs.Go(func() {
					t.Run(fmt.Sprint(db.Flavor, "-", protocol, "-", kind[0]), func(t *testing.T) {
						direct, proxied := newGeneratedShop(t, db, kind[1], protocol, generatedSchema), newGeneratedShop(t, db, kind[1], protocol, generatedSchema)
						proxied.addr = testbed.ProxyFor(t, testbed.ProxyConfig{Database: db, Protect: "- {table: " + proxied.schema + ".stock, column: qty}"}).Addr
						test(t, random, direct, proxied)
					})
				})
			}
		}
	}
}

func newGeneratedShop(t *testing.T, db *testbed.Database, driver, protocol string, setup []string) *generatedShop {
	schema, _ := db.Schema(t, setup...)
	truth, err := dialScriptConn(db.Addr, db.User, db.Password, schema, scriptConnSpec{}, false)
	must(t, err)
	t.Cleanup(func() { _ = truth.socket.Close() })
	return &generatedShop{db: db, addr: db.Addr, schema: schema, driver: driver, prepared: protocol == tagPrepared, truth: truth}
}

func (s *generatedShop) pooled() bool { return s.driver != "mysqlnd" }

// generatedCase is one case's connections to a shop, each opened at its first step, and all that was said on them.
type generatedCase struct {
	t          *testing.T
	shop       *generatedShop
	conns      map[string]*scriptConn
	transcript strings.Builder
}

func (s *generatedShop) open(t *testing.T) *generatedCase {
	return &generatedCase{t: t, shop: s, conns: map[string]*scriptConn{"truth": s.truth}}
}

// newCase stocks the items id and id+1, which no other case uses.
func (s *generatedShop) newCase(t *testing.T, id, qty int) *generatedCase {
	c := s.open(t)
	for _, sql := range []string{
		fmt.Sprintf("INSERT INTO stock VALUES (%[1]d, 's%[1]d', %[2]d), (%[3]d, 's%[3]d', 5000)", id, qty, id+1),
		fmt.Sprintf("INSERT INTO staging VALUES (%d, 0)", id),
	} {
		if reply := c.send("truth", sql); scriptFailure.MatchString(reply) {
			t.Fatal(reply)
		}
	}
	return c
}

func (c *generatedCase) conn(name string) *scriptConn {
	if s := c.shop; c.conns[name] == nil {
		conn, err := dialScriptConn(s.addr, cmp.Or(s.accounts[name], s.db.User), s.db.Password, s.schema, scriptConnSpec{driver: s.driver}, s.prepared)
		must(c.t, err)
		c.conns[name] = conn
	}
	must(c.t, c.conns[name].socket.SetDeadline(time.Now().Add(patience)))
	return c.conns[name]
}

func (c *generatedCase) send(name, sql string) string {
	reply := c.conn(name).send(sql, func() {})
	fmt.Fprintf(&c.transcript, "  %s: %s\n    -> %s\n", name, sql, reply)
	return reply
}

// command pings or resets a connection.
func (c *generatedCase) command(name string, action scriptAction) string {
	fmt.Fprintf(&c.transcript, "  %s %s\n", name, action)
	return c.conn(name).command(scriptCommands[action])
}

func (c *generatedCase) quit(name string) {
	if conn := c.conns[name]; conn != nil {
		_ = conn.conn.Quit() // the case has its replies
		delete(c.conns, name)
		fmt.Fprintf(&c.transcript, "  %s disconnects\n", name)
	}
}

func (c *generatedCase) close() {
	for name := range c.conns {
		if name != "truth" {
			c.quit(name)
		}
	}
}

func pickOne[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// forItem puts an item's parameters in the place of $id, $sku and $next, which is the id after it.
func forItem(sql string, id int) string {
	return strings.NewReplacer("$id", fmt.Sprintf("{%d}", id), "$sku", fmt.Sprintf("{'s%d'}", id), "$next", fmt.Sprintf("{%d}", id+1)).Replace(sql)
}

// spellWhere finds the item in the stock table. Prefix qualifies its columns.
func spellWhere(random *rand.Rand, prefix string) string {
	return strings.ReplaceAll(pickOne(random, "@id = $id", "$id = @id", "@sku = $sku", "@id IN ($id)", "(@id = $id AND @sku IS NOT NULL)",
		"@id BETWEEN $id AND $id", "@id = (SELECT g.id FROM staging g WHERE g.id = $id)"), "@", prefix)
}

// spellRead returns a statement whose result shows the item's quantity.
func spellRead(random *rand.Rand) string {
	column := pickOne(random, "qty", "`qty`", "qty AS units", "qty + 0", "COALESCE(qty, 0)", "CAST(qty AS CHAR)", "id, qty", "*")
	packed := pickOne(random, "GROUP_CONCAT(qty ORDER BY id)", "JSON_ARRAYAGG(JSON_OBJECT('id', id, 'qty', qty))", "JSON_OBJECTAGG(id, qty)", "MIN(qty)")
	where, aliased := spellWhere(random, ""), spellWhere(random, "s.")
	return pickOne(random,
		"SELECT "+column+" FROM stock WHERE "+where,
		"SELECT "+column+" FROM stock AS s WHERE "+aliased+" LIMIT 1",
		"SELECT s.qty FROM staging j JOIN stock s ON s.id = j.id WHERE "+aliased,
		"SELECT (SELECT qty FROM stock WHERE "+where+")",
		"SELECT "+column+" FROM (SELECT * FROM stock) s WHERE "+aliased,
		"SELECT d.n FROM (SELECT qty AS n FROM stock WHERE "+where+") d",
		"WITH c AS (SELECT id, qty FROM stock WHERE "+where+") SELECT "+column+" FROM c",
		"SELECT qty FROM stock WHERE "+where+" UNION ALL SELECT 0",
		"SELECT DISTINCT qty FROM stock WHERE "+where,
		"SELECT "+packed+" FROM stock WHERE id IN ($id, $next)",
		"SELECT n FROM items WHERE item = $id",
		"SELECT n FROM listing WHERE sku = $sku",
		"CALL look($id)",
	)
}
