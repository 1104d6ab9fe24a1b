package backend

import (
	"bytes"
	"strconv"
	"strings"
	"time"
	"unique"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/common/database"
	"stockgate/internal/serving/wire"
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
	// MostPrepared is max_prepared_stmt_count, which all of the server's connections share.
	MostPrepared int
	// Server tells the server from any other. A router may have sent that question to a replica, unless ServerIsSure.
	Server       string
	ServerIsSure bool
	Fingerprint  Fingerprint
}

// Fingerprint is equal for two connections on which a statement does the same.
type Fingerprint = unique.Handle[string]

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
	askedMostPrepared
	askedTimeZone
)

// settingsQuery has the variables in one column, which costs the server a third less, and then the server's identity.
func settingsQuery(dialect sqlsyntax.Dialect) string {
	isolation, readOnly, strictSnapshots := "@@transaction_isolation", "@@transaction_read_only + 0", "0"
	extra := "@@max_execution_time"
	if dialect.MariaDB {
		isolation, readOnly, extra = "@@tx_isolation", "@@tx_read_only + 0", "@@max_statement_time, @@system_versioning_asof"
		if hasSnapshotIsolation(dialect.Version) {
			strictSnapshots = "@@innodb_snapshot_isolation + 0"
		}
	}
	items := []string{"@@sql_mode", "@@character_set_client", "IFNULL(@@character_set_results, X'')", "IFNULL(DATABASE(), X'')",
		isolation, readOnly, strictSnapshots, "@@net_read_timeout", "@@max_prepared_stmt_count", "@@time_zone",
		"@@foreign_key_checks", "@@unique_checks", "CURRENT_USER()", "@@collation_connection", "@@sql_log_bin",
		"@@sql_safe_updates", "@@innodb_lock_wait_timeout", "@@lock_wait_timeout", "@@lc_messages", "@@lc_time_names", "@@sql_notes",
		"@@session_track_transaction_info", "@@sql_select_limit", "@@group_concat_max_len", "@@div_precision_increment", "IF(ABS(@@timestamp - UNIX_TIMESTAMP(SYSDATE())) > 2, @@timestamp, 0)", extra}
	if dialect.MariaDB || dialect.Version >= 80000 {
		items = append(items, "CURRENT_ROLE()")
	}
	return "SELECT CAST(CONCAT_WS(X'00', " + strings.Join(items, ", ") + ") AS BINARY) a, " + database.IdentitySQL(dialect.MariaDB) + " b" + oneRow
}

// hasSnapshotIsolation reports whether a MariaDB version has innodb_snapshot_isolation.
func hasSnapshotIsolation(version int) bool {
	first, listed := map[int]int{1006: 18, 1011: 8, 1100: 6, 1101: 5, 1102: 4, 1104: 2}[version/100]
	return listed && version%100 >= first || version >= 110500
}

// LearnSettings asks for the settings ahead of the app's statement, and returns the server's flags. If the server
// refuses to tell, as it does while a password is expired, that error is the statement's.
func (c *Conn) LearnSettings(next Statement) (status uint16, err error) {
	result, err := c.Ask(next, settingsQuery(c.Dialect))
	if err == nil {
		err = c.takeSettings(result)
	}
	return result.Status, err
}

// LearnSettingsAhead is LearnSettings for a statement that is sent whatever they are. It takes no round trip.
func (c *Conn) LearnSettingsAhead(next Statement, learnt func(status uint16) error) {
	sql, read := c.question(next, settingsQuery(c.Dialect))
	c.postAhead(append([]byte{mysql.COM_QUERY}, sql...), func() error {
		result, err := read()
		if err == nil {
			err = c.takeSettings(result)
		}
		if err != nil {
			return err
		}
		return learnt(result.Status)
	})
}

// ErrOtherSettings takes the place of the reply to a read that was planned under a wrong guess.
var ErrOtherSettings = Fail(mysql.ER_UNKNOWN_ERROR, "HY000", "stockgate: the session's settings are not as assumed")

// ConfirmSettingsAhead is for a read that was planned under Settings, and the server's flags, while they were not known.
func (c *Conn) ConfirmSettingsAhead(assumed uint16) {
	guess := c.forReads()
	c.LearnSettingsAhead(Statement{Verb: sqlsyntax.Select}, func(status uint16) error {
		if c.forReads() == guess && (status^assumed)&mysql.SERVER_STATUS_AUTOCOMMIT == 0 {
			return nil
		}
		c.SettingsKnown = false
		return ErrOtherSettings
	})
}

func (s *Settings) forReads() Settings {
	return Settings{Dialect: s.Dialect, Schema: s.Schema, ResultCharset: s.ResultCharset, Repeatable: s.Repeatable, ReadOnly: s.ReadOnly}
}

func (c *Conn) takeSettings(result Result) error {
	dialect := sqlsyntax.Dialect{MariaDB: c.Dialect.MariaDB, Version: c.Dialect.Version}
	all := string(bytes.Join(result.Rows[0], []byte{0}))
	row := strings.Split(all, "\x00")
	if len(row) <= askedTimeZone {
		return wire.ErrMalformed
	}
	dialect.Charset = row[askedCharset]
	seconds, _ := strconv.Atoi(row[askedReadTimeout]) // always a number
	mostPrepared, _ := strconv.Atoi(row[askedMostPrepared])
	c.Settings = Settings{
		SettingsKnown:    true,
		Dialect:          dialect.WithMode(row[askedMode]),
		Schema:           row[askedSchema],
		TimeZone:         row[askedTimeZone],
		Server:           row[len(row)-1],
		ResultCharset:    row[askedResultCharset],
		Repeatable:       row[askedIsolation] == "REPEATABLE-READ",
		ReadsUncommitted: row[askedIsolation] == "READ-UNCOMMITTED",
		Strict:           strings.Contains(row[askedMode], "STRICT_"),
		ReadOnly:         row[askedReadOnly] == "1",
		StrictSnapshots:  row[askedStrictSnapshots] == "1",
		ReadTimeout:      time.Duration(seconds) * time.Second,
		MostPrepared:     mostPrepared,
		Fingerprint:      unique.Make(all),
	}
	return nil
}

// ConfirmServer asks again which server this is. It is called inside a transaction, which a router sends to the one that takes the writes.
func (c *Conn) ConfirmServer(next Statement) error {
	result, err := c.Ask(next, "SELECT "+database.IdentitySQL(c.Dialect.MariaDB)+" LIMIT 1")
	if err == nil {
		c.Server, c.ServerIsSure = string(result.Rows[0][0]), true
	}
	return err
}
