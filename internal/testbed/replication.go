package testbed

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/go-sql-driver/mysql"
)

// Pair is a primary and a read-only replica that can change places. Both have the same User and Password.
// On MariaDB that account can write to a read-only server, so an app needs one without READ_ONLY ADMIN.
type Pair struct {
	words   replicationWords
	servers [2]*Database
	// switches counts the promotions, so it tells which server is the primary.
	switches atomic.Int64
}

// replicationWords is the SQL in which the flavors differ.
type replicationWords struct {
	readOnly, position, wait string
	// follow takes a port, a user, a password, and the file and offset to start from.
	follow string
}

var replicationSQL = map[Flavor]replicationWords{
	MySQL: {
		readOnly: "SET GLOBAL super_read_only = ON",
		position: "SHOW BINARY LOG STATUS",
		wait:     "SOURCE_POS_WAIT",
		follow: `CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = %s, SOURCE_USER = '%s', SOURCE_PASSWORD = '%s',
			SOURCE_LOG_FILE = '%s', SOURCE_LOG_POS = %s, SOURCE_CONNECT_RETRY = 1, SOURCE_RETRY_COUNT = 1000, GET_SOURCE_PUBLIC_KEY = 1`,
	},
	MariaDB: {
		readOnly: "SET GLOBAL read_only = ON",
		position: "SHOW MASTER STATUS",
		wait:     "MASTER_POS_WAIT",
		follow: `CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = %s, MASTER_USER = '%s', MASTER_PASSWORD = '%s',
			MASTER_LOG_FILE = '%s', MASTER_LOG_POS = %s, MASTER_CONNECT_RETRY = 1`,
	},
}

// StartPair starts two empty servers side by side, as StartDatabase does, and has one replicate the other.
func StartPair(ctx context.Context, flavor Flavor, extraArgs ...string) (*Pair, error) {
	p := &Pair{words: replicationSQL[flavor]}
	var errs [2]error
	var starts sync.WaitGroup
	for i := range p.servers {
		args := slices.Concat([]string{fmt.Sprint("--server-id=", i+1), "--log-bin=binlog", "--relay-log=relay", "--binlog-format=ROW"}, extraArgs)
		starts.Go(func() { p.servers[i], errs[i] = StartDatabase(ctx, flavor, args...) })
	}
	starts.Wait()
	err := errors.Join(errs[:]...)
	if err == nil {
		err = p.join(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, p.Stop())
	}
	return p, nil
}

func (p *Pair) join(ctx context.Context) error {
	primary, replica := p.Primary(), p.replica()
	if err := replica.administer(ctx, fmt.Sprintf("ALTER USER '%s' IDENTIFIED BY '%s'", replica.User, primary.Password)); err != nil {
		return err
	}
	replica.Password = primary.Password
	if err := p.makeReadOnly(ctx, replica); err != nil {
		return err
	}
	start, err := p.position(ctx, primary)
	if err != nil {
		return err
	}
	return p.Follow(ctx, start)
}

// Primary returns the server that takes writes. It may be called during a switchover.
func (p *Pair) Primary() *Database { return p.servers[p.switches.Load()%2] }

func (p *Pair) replica() *Database { return p.servers[1-p.switches.Load()%2] }

// Stop ends both servers and removes their data.
func (p *Pair) Stop() (err error) {
	for _, d := range p.servers {
		if d != nil {
			err = errors.Join(err, d.Stop())
		}
	}
	return err
}

// LogPosition is a place in a server's binary log.
type LogPosition struct{ file, offset string }

// Promote makes the primary read-only, waits for the replica to catch up, and makes that the primary. The old
// primary keeps its connections, and its data stands still until Follow is given the position that Promote returns.
func (p *Pair) Promote(ctx context.Context) (start LogPosition, err error) {
	old, promoted := p.Primary(), p.replica()
	if err := p.makeReadOnly(ctx, old); err != nil {
		return start, err
	}
	end, err := p.position(ctx, old)
	if err != nil {
		return start, err
	}
	if err := p.awaitPosition(ctx, promoted, end); err != nil {
		return start, err
	}
	if start, err = p.position(ctx, promoted); err != nil {
		return start, err
	}
	err = promoted.administer(ctx, "STOP REPLICA", "RESET REPLICA ALL",
		"SET GLOBAL innodb_flush_log_at_trx_commit = DEFAULT, GLOBAL sync_binlog = DEFAULT", "SET GLOBAL read_only = OFF")
	if err == nil {
		p.switches.Add(1)
	}
	return start, err
}

// Follow has the replica apply the primary's log from a position on. To keep up, it does not wait for its disk.
func (p *Pair) Follow(ctx context.Context, start LogPosition) error {
	primary := p.Primary()
	follow := fmt.Sprintf(p.words.follow, portOf(primary.Addr), primary.User, primary.Password, start.file, start.offset)
	return p.replica().administer(ctx, "SET GLOBAL innodb_flush_log_at_trx_commit = 2, GLOBAL sync_binlog = 0", follow, "START REPLICA")
}

// makeReadOnly gives way and tries again. It waits for the writes that are running and holds
// back new ones, so it is stuck if a running write waits for a transaction that has more to write.
func (p *Pair) makeReadOnly(ctx context.Context, d *Database) error {
	const lockWaitTimeout, deadlock = 1205, 1213
	ctx, cancel := context.WithTimeout(ctx, processTimeout)
	defer cancel()
	for {
		err := d.administer(ctx, "SET lock_wait_timeout = 1", p.words.readOnly)
		failure, ok := errors.AsType[*mysql.MySQLError](err)
		if !ok || failure.Number != lockWaitTimeout && failure.Number != deadlock {
			return err
		}
	}
}

func (p *Pair) position(ctx context.Context, d *Database) (at LogPosition, err error) {
	err = d.withConn(ctx, func(conn *sql.Conn) error {
		var doDB, ignoreDB, gtids string
		row := conn.QueryRowContext(ctx, p.words.position)
		if d.Flavor == MariaDB {
			return row.Scan(&at.file, &at.offset, &doDB, &ignoreDB)
		}
		return row.Scan(&at.file, &at.offset, &doDB, &ignoreDB, &gtids)
	})
	return at, err
}

func (p *Pair) awaitPosition(ctx context.Context, replica *Database, at LogPosition) error {
	return replica.withConn(ctx, func(conn *sql.Conn) error {
		// The result is -1 after the timeout, and NULL if replication has stopped.
		query := fmt.Sprintf("SELECT COALESCE(%s('%s', %s, %.0f), -1) >= 0", p.words.wait, at.file, at.offset, processTimeout.Seconds())
		var reached bool
		if err := conn.QueryRowContext(ctx, query).Scan(&reached); err != nil || reached {
			return err
		}
		return replica.process.explain(fmt.Errorf("the replica did not reach %s:%s", at.file, at.offset))
	})
}

// administer runs statements in order on one connection.
func (d *Database) administer(ctx context.Context, statements ...string) error {
	return d.withConn(ctx, func(conn *sql.Conn) error {
		for _, statement := range statements {
			if _, err := conn.ExecContext(ctx, statement); err != nil {
				return fmt.Errorf("%s: %w", strings.ReplaceAll(statement, d.Password, "..."), err)
			}
		}
		return nil
	})
}

// withConn opens a new connection, so that it works after a restart.
func (d *Database) withConn(ctx context.Context, use func(*sql.Conn) error) error {
	pool, err := sql.Open("mysql", d.DSN(d.Addr, "", ""))
	if err != nil {
		return err
	}
	defer pool.Close()
	conn, err := pool.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return use(conn)
}
