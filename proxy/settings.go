package proxy

import (
	"bytes"
	"strconv"
	"strings"
	"time"

	"stockgate/internal/sqltext"
)

// defaultReadTimeout is both servers' default for net_read_timeout. It holds until the settings have been asked for.
const defaultReadTimeout = 30 * time.Second

// settings are the session's variables that matter to the proxy. It asks the
// server for them when it needs them, and again after anything that may have changed them.
type settings struct {
	known   bool
	dialect sqltext.Dialect
	schema  string
	// resultCharset is empty when results come in each column's own.
	resultCharset string
	// snapshots is set under REPEATABLE READ, the one level at which a plain read can be stale.
	snapshots bool
	readOnly  bool
	// strictSnapshots is MariaDB's innodb_snapshot_isolation, under which a locking read of a newer row fails.
	strictSnapshots bool
	readTimeout     time.Duration
	// fingerprint is equal for two connections on which a write does the same.
	fingerprint string
}

// The variables that are asked for, in order.
const (
	askedMode = iota
	askedCharset
	askedResultCharset
	askedSchema
	askedIsolation
	askedReadOnly
	askedStrictSnapshots
	askedReadTimeout
)

func settingsQuery(dialect sqltext.Dialect) string {
	isolation, readOnly, strictSnapshots := "@@transaction_isolation", "@@transaction_read_only + 0", "0"
	extra := "@@max_execution_time"
	if dialect.MariaDB {
		isolation, readOnly, extra = "@@tx_isolation", "@@tx_read_only + 0", "CONCAT(@@max_statement_time, @@system_versioning_asof)"
		if hasSnapshotIsolation(dialect.Version) {
			strictSnapshots = "@@innodb_snapshot_isolation + 0"
		}
	}
	items := []string{"@@sql_mode", "@@character_set_client", "@@character_set_results", "DATABASE()", isolation, readOnly, strictSnapshots,
		"@@net_read_timeout", "CURRENT_USER()", "@@collation_connection", "@@time_zone", "@@foreign_key_checks", "@@unique_checks", "@@sql_log_bin",
		"@@sql_safe_updates", "@@innodb_lock_wait_timeout", "@@lock_wait_timeout", "@@lc_messages", "@@lc_time_names", "@@sql_notes",
		"@@session_track_transaction_info", "IF(ABS(@@timestamp - UNIX_TIMESTAMP(SYSDATE())) > 2, @@timestamp, 0)", extra}
	if dialect.MariaDB || dialect.Version >= 80000 {
		items = append(items, "CURRENT_ROLE()")
	}
	return "SELECT CAST(" + strings.Join(items, " AS BINARY), CAST(") + " AS BINARY) LIMIT 1"
}

// hasSnapshotIsolation reports whether a MariaDB version has innodb_snapshot_isolation.
func hasSnapshotIsolation(version int) bool {
	first, listed := map[int]int{1006: 18, 1011: 8, 1100: 6, 1101: 5, 1102: 4, 1104: 2}[version/100]
	return listed && version%100 >= first || version >= 110500
}

// learnSettings makes the settings known before st runs. If the server refuses
// to tell, as it does while a password is expired, that error is st's.
func (c *conn) learnSettings(st *statement) (failed ending, err error) {
	if c.settings.known {
		return ending{}, nil
	}
	server := c.book.Server
	dialect := sqltext.Dialect{MariaDB: server.MariaDB, Version: server.Version}
	result, err := c.ask(st, settingsQuery(dialect))
	if err != nil || result.end.err != nil {
		return result.end, err
	}
	// The flags of the login are stale if init_connect has turned autocommit off.
	c.status = result.end.Status & lastingFlags
	row := result.rows[0]
	dialect.Charset = string(row[askedCharset])
	seconds, _ := strconv.Atoi(string(row[askedReadTimeout])) // always a number
	c.settings = settings{
		known:           true,
		dialect:         dialect.WithMode(string(row[askedMode])),
		schema:          string(row[askedSchema]),
		resultCharset:   string(row[askedResultCharset]),
		snapshots:       string(row[askedIsolation]) == "REPEATABLE-READ",
		readOnly:        string(row[askedReadOnly]) == "1",
		strictSnapshots: string(row[askedStrictSnapshots]) == "1",
		readTimeout:     time.Duration(seconds) * time.Second,
		fingerprint:     string(bytes.Join(row, []byte{0})),
	}
	return ending{}, nil
}
