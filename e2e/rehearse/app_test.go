// Package rehearse_test rehearses small apps of each kind on real servers, and then holds a sale under the rules that come out.
package rehearse_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"

	"stockgate/internal/testbed"
)

func TestMain(m *testing.M) {
	_ = mysql.SetLogger(&mysql.NopLogger{}) // the job's connection ends with each proxy
	testbed.Main(m)
}

// app is a shop that is described by its SQL. Each line of buy is one of:
//
//	check: SQL   a SELECT of how much is left; the buyer leaves if that is too little
//	order: SQL   an INSERT whose id becomes {order}
//	next         the start of another request
//	SQL          any other statement
//
// {units} is how many are bought, {left} what the check leaves after that, {buyer} a number of the buyer's own, and {now} the app's clock.
type app struct {
	tables []string
	// look has the statements of a page view, which also come before each purchase.
	look, buy, restock string
	// orders counts those that were placed.
	orders string
	// takesOne is set if a purchase uses up one, whatever its units.
	takesOne      bool
	ignoresErrors bool
	// serial has it serve one buyer at a time.
	serial bool
	// closesLate has the close of a request's connection reach the proxy only after the next request.
	closesLate bool
}

// connections is how an app gets one for a request.
type connections string

const (
	newEach connections = "new"
	kept    connections = "kept"
	// pooled apps send each statement outside a transaction on another connection.
	pooled connections = "pooled"
)

type style struct {
	connections
	prepared bool
}

func (s style) String() string {
	return string(s.connections) + map[bool]string{false: "-text", true: "-prepared"}[s.prepared]
}

var errSoldOut = errors.New("sold out")

// server runs an app against one address.
type server struct {
	app
	style
	dsn    string
	buyers *atomic.Int64
	// idle has the connections that are kept, each as a pool of one. The one that has been idle for longest is used next.
	idle chan *sql.DB
	mu   sync.Mutex
}

func newServer(t *testing.T, a app, s style, dsn string, buyers *atomic.Int64, workers int) *server {
	srv := &server{app: a, style: s, dsn: dsn + fmt.Sprintf("&interpolateParams=%t", !s.prepared), buyers: buyers, idle: make(chan *sql.DB, workers)}
	for range workers {
		db := testbed.Open(t, srv.dsn)
		db.SetMaxOpenConns(1)
		srv.idle <- db
	}
	return srv
}

// request is one visitor's way through the app.
type request struct {
	*server
	db            *sql.DB
	inTransaction bool
	values        map[string]string
	unclosed      []*sql.DB
}

func (r *request) connect() (err error) {
	if r.db == nil && r.connections == newEach {
		r.db, err = sql.Open("mysql", r.dsn)
	} else if r.db == nil {
		r.db = <-r.idle
	}
	return err
}

func (r *request) disconnect() {
	switch {
	case r.db == nil:
		return
	case r.inTransaction:
		_, _ = r.db.Exec("ROLLBACK") // the connection may be gone
		_, _ = r.db.Exec("UNLOCK TABLES")
	}
	switch {
	case r.connections != newEach:
		r.idle <- r.db
	case r.closesLate:
		r.unclosed = append(r.unclosed, r.db)
	default:
		_ = r.db.Close()
	}
	r.db, r.inTransaction = nil, false
}

func (r *request) end() {
	r.disconnect()
	for _, db := range r.unclosed {
		_ = db.Close()
	}
}

var placeholder = regexp.MustCompile(`\{\w+\}`)

func (r *request) run(line string) error {
	if line == "next" {
		r.disconnect()
		return nil
	}
	if err := r.connect(); err != nil {
		return err
	}
	kind, statement, found := strings.Cut(line, ": ")
	if !found {
		statement = line
	}
	var args []any // which database/sql asks for
	statement = placeholder.ReplaceAllStringFunc(statement, func(name string) string {
		if n, err := strconv.Atoi(r.values[name]); err == nil {
			args = append(args, n)
		} else {
			args = append(args, r.values[name])
		}
		return "?"
	})
	defer func() {
		if r.connections == pooled && !r.inTransaction {
			r.disconnect()
		}
	}()
	if kind == "check" {
		return r.check(r.db.QueryRow(statement, args...))
	}
	result, err := r.db.Exec(statement, args...)
	r.inTransaction = (r.inTransaction || line == "BEGIN" || strings.HasPrefix(line, "LOCK")) && line != "COMMIT" && line != "UNLOCK TABLES"
	if err == nil && kind == "order" {
		id, _ := result.LastInsertId()
		r.values["{order}"] = fmt.Sprint(id)
	}
	if r.ignoresErrors {
		return nil
	}
	return err
}

func (r *request) check(result *sql.Row) error {
	var left int
	if err := result.Scan(&left); err != nil {
		return err
	}
	units, _ := strconv.Atoi(r.values["{units}"])
	if r.takesOne {
		units = 1
	}
	if r.values["{left}"] = fmt.Sprint(left - units); left < units {
		return errSoldOut
	}
	return nil
}

func (s *server) serve(script string, units int) error {
	buyer := s.buyers.Add(1) + 500
	// The app's clock is in another zone than the server's.
	r := &request{server: s, values: map[string]string{"{units}": fmt.Sprint(units), "{buyer}": fmt.Sprint(buyer), "{order}": "0",
		"{email}": fmt.Sprintf("private%d@example.com", buyer), "{now}": time.Now().UTC().Add(-8 * time.Hour).Format(time.DateTime)}}
	defer r.end()
	for line := range strings.Lines(script) {
		if line = strings.TrimSpace(line); line == "" {
			continue
		}
		if err := r.run(line); err != nil {
			return err
		}
	}
	return nil
}

func (s *server) checkOut(units int) error {
	if s.serial {
		s.mu.Lock()
		defer s.mu.Unlock()
	}
	return s.serve(s.look+"\nnext\n"+s.buy, units)
}

// jobTables are those of a background job, whose writes look much like a purchase's.
var jobTables = []string{
	"CREATE TABLE stock_left (id INT PRIMARY KEY, quantity INT, stock INT)", "INSERT INTO stock_left VALUES (77, 90000, 90000)",
	"CREATE TABLE job_orders (id INT AUTO_INCREMENT PRIMARY KEY, product_id INT, quantity INT)",
}

// runJob works on a connection of its own until ctx ends. The proxy may not be up yet, or any longer.
func runJob(ctx context.Context, db *sql.DB) {
	for ctx.Err() == nil {
		_, _ = db.Exec("UPDATE stock_left SET quantity = quantity - 2, stock = stock - 3 WHERE id = 77")
		_, _ = db.Exec("INSERT INTO job_orders (product_id, quantity) VALUES (77, 3)")
		select {
		case <-ctx.Done():
		case <-time.After(250 * time.Millisecond):
		}
	}
}
