package proxy

import (
	"encoding/hex"
	"fmt"
	"strings"

	"stockgate/internal/audit"
	"stockgate/internal/sqltext"
	"stockgate/rules"
)

const (
	// recordedShape and signalledText are the most characters of a shape in a record, and of a SIGNAL's message.
	recordedShape = 1024
	signalledText = 128
	// longestMessage is what clients have room for.
	longestMessage = 511
)

// refuse fails a statement, and leaves its transaction as the refusal's error promises.
func (c *conn) refuse(st *statement, refusal *rules.Refusal) (ending, error) {
	c.recordRefusal(refusal, st.plan.Shape)
	var err error
	switch {
	case !c.inTransaction():
		c.finish(audit.RolledBack, endedByRefusal)
	case refusal.Reason == rules.Conflict:
		err = c.abort(refusal, endedByRefusal)
	case refusal.Reason != rules.Duplicate:
		if c.txn.doom == nil {
			c.txn.doom = refusal
		}
		err = c.keepOpen()
	}
	if err != nil {
		return ending{}, err
	}
	return c.signal(refusal, "")
}

// signal returns a refusal's error. The server raises it too, so that SHOW
// WARNINGS and ROW_COUNT() agree with it and show nothing of a guard.
func (c *conn) signal(refusal *rules.Refusal, suffix string) (ending, error) {
	code, state := refusal.Code()
	message := refusal.Error() + suffix
	c.traces.overwritten(sqltext.Change)
	_, err := c.discard(textCommand(fmt.Sprintf("SIGNAL SQLSTATE '%s' SET MYSQL_ERRNO = %d, MESSAGE_TEXT = _utf8mb4 x'%s'",
		state, code, hex.EncodeToString([]byte(shorten(message, signalledText))))))
	return failure(code, state, c.settings.dialect.Encode(shorten(message, longestMessage))), err
}

func shorten(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit-3], "") + "..."
}

func (c *conn) newRecord(kind audit.Kind, rule *rules.Rule, row rules.Row, shape string) audit.Record {
	r := audit.Record{Kind: kind, Rule: row.Counter, Table: rule.Table.String(), Key: row.Key.Texts(), Mode: string(rule.Mode),
		Account: c.Account, Client: c.Address, Connection: c.ID, Statement: shorten(shape, recordedShape)}
	if rule.Mode == rules.Lock {
		r.Store = c.server.cfg.Locks.Store
	}
	return r
}

func (c *conn) recordRefusal(refusal *rules.Refusal, shape string) {
	change := refusal.Change
	if change == nil {
		change = &rules.Change{Row: rules.Row{Counter: refusal.Rule.Name()}}
	}
	r := c.newRecord(audit.Refusal, refusal.Rule, change.Row, shape)
	r.Outcome, r.Reason, r.Inserted = audit.Refused, string(refusal.Reason), c.inserts.recent(c.settings.dialect)
	r.Read, r.Wrote, r.Change = change.Verdict.Base, change.Value, change.Verdict.Delta
	c.server.record(&r)
}
