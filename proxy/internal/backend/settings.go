package backend

import (
	"strconv"
	"strings"
	"time"

	"stockgate/internal/common/collect"
	"stockgate/internal/common/database"
	"stockgate/internal/sqlsyntax"
)

// Settings are the session's variables that matter to the proxy. It asks the
// server for them when it needs them, and again after anything that may have changed them.
type Settings struct {
	SettingsKnown    bool
	Dialect          sqlsyntax.Dialect
	Schema, TimeZone string
	// ResultCharset is empty when results come in each column's own.
	ResultCharset string
	// Repeatable is set under REPEATABLE READ, the one level at which a plain read can be stale.
	Repeatable       bool
	ReadsUncommitted bool
	ReadOnly         bool
	// Strict is set if sql_mode rejects a value that its column cannot hold.
	Strict bool
	// StrictSnapshots is MariaDB's innodb_snapshot_isolation, under which a locking read of a newer row fails.
	StrictSnapshots bool
	ReadTimeout     time.Duration
	// Server tells the server from any other. A router may have sent that question to a replica, unless ServerIsSure.
	Server       string
	ServerIsSure bool
	// Fingerprint is equal for two connections on which a statement does the same.
	Fingerprint string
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
	askedTimeZone
	askedServer
)

func settingsQuery(dialect sqlsyntax.Dialect) string {
	isolation, readOnly, strictSnapshots := "@@transaction_isolation", "@@transaction_read_only + 0", "0"
	extra := "@@max_execution_time"
	if dialect.MariaDB {
		isolation, readOnly, extra = "@@tx_isolation", "@@tx_read_only + 0", "CONCAT(@@max_statement_time, @@system_versioning_asof)"
		if hasSnapshotIsolation(dialect.Version) {
			strictSnapshots = "@@innodb_snapshot_isolation + 0"
		}
	}
	items := []string{"@@sql_mode", "@@character_set_client", "@@character_set_results", "DATABASE()", isolation, readOnly, strictSnapshots,
		"@@net_read_timeout", "@@time_zone", database.IdentitySQL(dialect.MariaDB),
		"@@foreign_key_checks + 0", "@@unique_checks + 0", "CURRENT_USER()", "@@collation_connection", "@@sql_log_bin",
		"@@sql_safe_updates", "@@innodb_lock_wait_timeout", "@@lock_wait_timeout", "@@lc_messages", "@@lc_time_names", "@@sql_notes",
		"@@session_track_transaction_info", "@@sql_select_limit", "@@group_concat_max_len", "@@div_precision_increment", "IF(ABS(@@timestamp - UNIX_TIMESTAMP(SYSDATE())) > 2, @@timestamp, 0)", extra}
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

// LearnSettings asks for the settings ahead of the app's statement, and returns the server's flags. If the server
// refuses to tell, as it does while a password is expired, that error is the statement's.
func (c *Conn) LearnSettings(next Statement) (status uint16, err error) {
	dialect := sqlsyntax.Dialect{MariaDB: c.Dialect.MariaDB, Version: c.Dialect.Version}
	result, err := c.Ask(next, settingsQuery(dialect))
	if err != nil {
		return 0, err
	}
	row := collect.Map(result.Rows[0], func(cell []byte) string { return string(cell) })
	dialect.Charset = row[askedCharset]
	seconds, _ := strconv.Atoi(row[askedReadTimeout]) // always a number
	c.Settings = Settings{
		SettingsKnown:    true,
		Dialect:          dialect.WithMode(row[askedMode]),
		Schema:           row[askedSchema],
		TimeZone:         row[askedTimeZone],
		Server:           row[askedServer],
		ResultCharset:    row[askedResultCharset],
		Repeatable:       row[askedIsolation] == "REPEATABLE-READ",
		ReadsUncommitted: row[askedIsolation] == "READ-UNCOMMITTED",
		Strict:           strings.Contains(row[askedMode], "STRICT_"),
		ReadOnly:         row[askedReadOnly] == "1",
		StrictSnapshots:  row[askedStrictSnapshots] == "1",
		ReadTimeout:      time.Duration(seconds) * time.Second,
		Fingerprint:      strings.Join(row, "\x00"),
	}
	return result.Status, nil
}

// ConfirmServer asks again which server this is. It is called inside a transaction, which a router sends to the one that takes the writes.
func (c *Conn) ConfirmServer(next Statement) error {
	result, err := c.Ask(next, "SELECT "+database.IdentitySQL(c.Dialect.MariaDB)+" LIMIT 1")
	if err == nil {
		c.Server, c.ServerIsSure = string(result.Rows[0][0]), true
	}
	return err
}
