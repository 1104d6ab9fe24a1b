package proxy

import (
	"errors"

	"stockgate/internal/sqlsyntax"
	"stockgate/proxy/internal/backend"
	"stockgate/rules"
)

// To ask for a connection's settings would cost its first read a round trip. So that read is planned under the settings that a
// connection like it has had, and the question goes out in front of it. If the answer is another, its result is dropped, and it runs again.

// knownLogins bounds the kinds of connection whose settings are kept.
const knownLogins = 1024

// loginKind is equal for connections that are likely to have the same settings.
type loginKind struct {
	account, driver, schema string
	collation               uint16
}

func (c *conn) kind() loginKind { return loginKind{c.Account, c.Driver, c.Schema, c.Collation} }

// learnSettings is statement.learnSettings, which also keeps the answer for the next connection.
func (c *conn) learnSettings(st *statement) error {
	if c.backend.SettingsKnown {
		return nil
	}
	status := c.txn.Status
	err := st.learnSettings()
	if err == nil && c.txn.Status == status { // or else init_connect turns autocommit off, and a read that is dropped would begin a transaction
		c.server.settings.Put(c.kind(), c.backend.Settings)
	}
	return err
}

// readOnAGuess runs the statement if it is a read that can do no harm, whatever the settings turn out to be.
func (c *conn) readOnAGuess(st *statement) (done bool, err error) {
	guess, found := c.server.settings.Get(c.kind())
	if !found || guess.Schema != c.Schema || !c.mayDropResult(st) {
		return false, nil
	}
	unplanned, unknown := *st, c.backend.Settings
	c.backend.Settings, c.backend.SettingsKnown = guess, false
	if c.rules.makePlan(st) == nil && isHarmlessRead(st) {
		err = c.protect(st)
		done = !errors.Is(err, backend.ErrOtherSettings) && !namesLostColumn(st, err)
	}
	if !c.backend.SettingsKnown {
		c.backend.Settings = unknown
	}
	if !done {
		*st = unplanned
		return false, nil
	}
	return true, err
}

// mayDropResult is for a statement that has no plan yet. Under autocommit, it would use up a SET TRANSACTION.
func (c *conn) mayDropResult(st *statement) bool {
	if st.Verb != sqlsyntax.Select || st.prepared != nil || st.origin != nil || !c.txn.Open() && !c.txn.Plain() {
		return false
	}
	return readsAlikeAnywhere(st.Text) && !c.backend.NeedsCounts(st.Statement)
}

// unknownSchema is no database's name.
const unknownSchema = "\x00"

var useWord = sqlsyntax.NewWatchlist("use")

// forgetSettings follows a statement that may have changed them. The default database is never guessed, since it says what a name means.
func (c *conn) forgetSettings(st *statement) {
	c.backend.SettingsKnown = false
	if st.Text == nil || useWord.Matches(st.SQL()) {
		c.Schema = unknownSchema
	}
}

func isHarmlessRead(st *statement) bool {
	read := st.plan.Read
	if read == nil || st.plan.Refusal != nil || st.plan.Hidden != nil {
		return false
	}
	return read.Repeatable && !read.Into && !read.Has(rules.AllRows) && read.Applies(st.call)
}
