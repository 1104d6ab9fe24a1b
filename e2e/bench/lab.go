package main

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"stockgate/internal/common/collect"
	"stockgate/internal/testbed"
	"stockgate/internal/testbed/relay"
)

const (
	shop       = "bench"
	ampleStock = 100_000_000
	mostRules  = 100
)

// lab has the servers, which start when a measurement first needs them.
type lab struct {
	dir, binary string
	redis       *testbed.Redis
	certs       *testbed.Certs
	databases   map[testbed.Flavor]*database
}

type database struct {
	*testbed.Database
	admin *sql.DB
	// claims has how many groups the table of claims was filled with, and how many rows each.
	claims [2]int
}

func openLab(ctx context.Context) (l *lab, err error) {
	l = &lab{databases: map[testbed.Flavor]*database{}}
	if l.dir, err = os.MkdirTemp("", "stockgate-bench-"); err != nil {
		return nil, err
	}
	if l.binary, err = testbed.BuildProxy(ctx, l.dir); err == nil {
		l.redis, err = testbed.StartRedis(ctx)
	}
	if err == nil {
		l.certs, err = testbed.NewCerts(l.dir)
	}
	if err != nil {
		return nil, errors.Join(err, l.close())
	}
	return l, nil
}

func (l *lab) close() (err error) {
	for _, db := range l.databases {
		err = errors.Join(err, db.admin.Close(), db.Stop())
	}
	if l.redis != nil {
		err = errors.Join(err, l.redis.Stop())
	}
	return errors.Join(err, os.RemoveAll(l.dir))
}

func (l *lab) database(ctx context.Context, flavor testbed.Flavor) (*database, error) {
	if db := l.databases[flavor]; db != nil {
		return db, nil
	}
	progress("Starting " + string(flavor) + " with its default durability")
	server, err := testbed.StartDatabase(ctx, flavor, append(l.certs.DatabaseArgs(), "--max-connections=2200")...)
	if err != nil {
		return nil, err
	}
	admin, err := sql.Open("mysql", server.DSN(server.Addr, "", ""))
	if err != nil {
		return nil, errors.Join(err, server.Stop())
	}
	admin.SetMaxOpenConns(1) // so that USE lasts
	db := &database{Database: server, admin: admin}
	l.databases[flavor] = db
	statements := slices.Concat([]string{"CREATE DATABASE " + shop, "USE " + shop}, schema)
	for i := 1; i < mostRules; i++ {
		statements = append(statements, fmt.Sprintf("CREATE TABLE %s LIKE stock", otherStock(i)))
	}
	return db, db.exec(ctx, statements...)
}

// otherStock names the further protected tables. Their words differ, as real tables' do.
func otherStock(i int) string { return fmt.Sprintf("%c%c_stock", 'a'+i%26, 'a'+i/26) }

func (db *database) exec(ctx context.Context, statements ...string) error {
	for _, statement := range statements {
		if _, err := db.admin.ExecContext(ctx, statement); err != nil {
			return fmt.Errorf("%.60s: %w", statement, err)
		}
	}
	return nil
}

// stock empties the shop and fills it with a pair's items, numbered from 0. Claims stay while they are as many as it asks for.
func (db *database) stock(ctx context.Context, p pair) error {
	rows := cmp.Or(p.rows, 1)
	statements := []string{"TRUNCATE stock", "TRUNCATE orders", "TRUNCATE app_locks", "TRUNCATE articles",
		fmt.Sprintf("INSERT INTO stock (id, qty) VALUES (0, %d)", cmp.Or(p.units, ampleStock))}
	for have := 1; have < rows; have *= 2 {
		statements = append(statements, fmt.Sprintf("INSERT INTO stock (id, qty) SELECT id + %d, qty FROM stock WHERE id < %d", have, rows-have))
	}
	if want := [2]int{rows, p.claims}; db.claims != want && p.claims > 0 {
		db.claims, statements = want, append(statements, "TRUNCATE claims", fmt.Sprintf(`INSERT INTO claims WITH RECURSIVE n (i) AS
			(SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 999) SELECT a.i * 1000 + b.i + 1, (a.i * 1000 + b.i) DIV %d FROM n a, n b
			WHERE a.i * 1000 + b.i < %d ORDER BY 1`, p.claims, rows*p.claims))
	}
	return db.exec(ctx, append(statements, fmt.Sprintf("DELETE FROM claims WHERE id > %d", db.claims[0]*db.claims[1]),
		fmt.Sprintf("INSERT INTO articles SELECT id, CONCAT('Article ', id) FROM stock WHERE id < %d", manyRows))...)
}

// checkBooks requires the database to agree with what the buyers were told.
func (db *database) checkBooks(ctx context.Context, p pair, a app, served int) error {
	var taken, orders, claims int
	query := fmt.Sprintf("SELECT SUM(%d - qty), (SELECT COUNT(*) FROM orders), (SELECT COUNT(*) FROM claims WHERE id > %d) FROM stock",
		cmp.Or(p.units, ampleStock), db.claims[0]*db.claims[1])
	if err := db.admin.QueryRowContext(ctx, query).Scan(&taken, &orders, &claims); err != nil {
		return err
	}
	if taken != served*a.takes || orders != served*a.orders || claims != served*a.claims {
		return fmt.Errorf("the books are wrong: %d requests were served, %d units taken, and %d orders and %d claims made", served, taken, orders, claims)
	}
	return nil
}

// route is what stands between a side's buyers and the database.
type route struct {
	addrs   []string
	proxies []*testbed.Proxy
	haproxy *exec.Cmd
	// network delays the last leg. It is nil for a pair with no delay.
	network *relay.Relay
}

func (r *route) pids() []int {
	if r.haproxy != nil {
		return []int{r.haproxy.Process.Pid}
	}
	return collect.Map(r.proxies, (*testbed.Proxy).PID)
}

func (l *lab) route(ctx context.Context, db *database, p pair, s side) (r *route, err error) {
	r = &route{}
	server := db.Addr
	if p.delay > 0 {
		if r.network, err = relay.Start(db.Addr); err != nil {
			return nil, err
		}
		r.network.SetDelay(p.delay)
		server = r.network.Addr
	}
	switch {
	case s.haproxy:
		err = r.startHAProxy(ctx, l.dir, server)
	case s.proxies == 0:
		r.addrs = []string{server}
	default:
		err = r.startProxies(ctx, l, testbed.ProxyConfig{Database: db.Database, Backend: server}, s, p.tls)
	}
	if err != nil {
		return nil, errors.Join(err, r.close())
	}
	return r, nil
}

func (r *route) startProxies(ctx context.Context, l *lab, cfg testbed.ProxyConfig, s side, secure bool) error {
	const rule = "- {table: %s.%s, column: qty, %s}\n"
	rules := fmt.Sprintf(rule, shop, "stock", s.rule)
	for i := 1; i < s.rules; i++ {
		rules += fmt.Sprintf(rule, shop, otherStock(i), s.rule)
	}
	if s.app.claims > 0 {
		rules = fmt.Sprintf("- {table: %s.claims, total: COUNT(*), per: [item], max: (SELECT qty FROM stock s WHERE s.id = claims.item), %s}", shop, s.rule)
	} else if s.app.onState {
		rules = fmt.Sprintf("- {table: %s.stock, state: version}", shop)
	}
	cfg.Store, cfg.Protect = s.store, rules
	if secure {
		cfg.BackendCA, cfg.Extra = l.certs.CA, fmt.Sprintf("tls: {cert: %q, key: %q}", l.certs.Cert, l.certs.Key)
	}
	if s.store == "redis" {
		cfg.RedisURL = l.redis.URL()
	}
	for range s.proxies {
		proxy, err := testbed.StartProxy(ctx, l.binary, cfg)
		if err != nil {
			return err
		}
		r.addrs, r.proxies = append(r.addrs, proxy.Addr), append(r.proxies, proxy)
	}
	return nil
}

func (r *route) startHAProxy(ctx context.Context, dir, backend string) error {
	addr, err := testbed.FreeAddr()
	if err != nil {
		return err
	}
	path := filepath.Join(dir, "haproxy.cfg")
	cfg := fmt.Sprintf("global\n maxconn 200\nlisten relay\n mode tcp\n bind %s\n timeout connect 5s\n timeout client 1m\n timeout server 1m\n server db %s\n", addr, backend)
	if err := os.WriteFile(path, []byte(cfg), 0o600); err != nil {
		return err
	}
	program, err := exec.LookPath("haproxy")
	if err != nil {
		program = "/usr/sbin/haproxy" // which is not on a plain user's PATH
	}
	cmd := exec.CommandContext(ctx, program, "-db", "-q", "-f", path)
	if err := cmd.Start(); err != nil {
		return err
	}
	r.addrs, r.haproxy = []string{addr}, cmd
	for range 100 {
		var probe net.Conn
		if probe, err = net.Dial("tcp", addr); err == nil {
			return probe.Close()
		}
		time.Sleep(50 * time.Millisecond)
	}
	return err
}

func (r *route) close() (err error) {
	for _, proxy := range r.proxies {
		err = errors.Join(err, proxy.Stop(), proxy.Remove())
	}
	if r.haproxy != nil {
		err = errors.Join(err, r.haproxy.Process.Kill())
		_ = r.haproxy.Wait() // it reports the kill
	}
	if r.network != nil {
		err = errors.Join(err, r.network.Close())
	}
	return err
}
