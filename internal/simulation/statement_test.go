package simulation

import (
	"fmt"
	"strconv"

	"stockgate/rules"
)

// rowID is a row of stock, whose qty counts, or with isSeat a row of seats, whose holder is a state.
type rowID struct {
	isSeat bool
	id     int
}

func (r rowID) table() string {
	if r.isSeat {
		return "seats"
	}
	return "stock"
}

func (r rowID) column() string {
	if r.isSeat {
		return "holder"
	}
	return "qty"
}

func (r rowID) String() string { return fmt.Sprintf("%s %d", r.table(), r.id) }

// verb is the kind of a command.
type verb uint8

const (
	read verb = iota
	lockingRead
	set         // qty = 9
	checkedSet  // qty = 9 WHERE qty = 10
	move        // qty = qty - 1
	guardedMove // qty = qty - 1 WHERE qty >= 1
	insertOrder
	begin
	commit
	rollback
	ping
	reset
	disconnect
)

func (v verb) isRead() bool  { return v == read || v == lockingRead }
func (v verb) isWrite() bool { return set <= v && v <= guardedMove }
func (v verb) isMove() bool  { return v == move || v == guardedMove }

// statement is a command as the wire shows it.
type statement struct {
	verb verb
	row  rowID
	// value is what a write sets or moves by. Base is what the app has read, which only a checkedSet shows.
	value, base int
	// whole is set if it names the row's other column too.
	whole bool
}

func (st statement) sql() string { return st.spell(strconv.Itoa) }

func (st statement) shape() string { return st.spell(func(int) string { return "?" }) }

func (st statement) spell(literal func(int) string) string {
	table, column, where := st.row.table(), st.row.column(), " WHERE id = "+literal(st.row.id)
	switch st.verb {
	case lockingRead:
		where += " FOR UPDATE"
	case checkedSet:
		where += " AND " + column + " = " + literal(st.base)
	case guardedMove:
		where += " AND " + column + " >= " + literal(-st.value)
	}
	switch {
	case st.verb.isRead() && st.whole:
		return "SELECT " + column + ", name FROM " + table + where
	case st.verb.isRead():
		return "SELECT " + column + " FROM " + table + where
	case st.verb.isMove() && st.value < 0:
		return "UPDATE stock SET qty = qty - " + literal(-st.value) + where
	case st.verb.isMove():
		return "UPDATE stock SET qty = qty + " + literal(st.value) + where
	case st.verb.isWrite() && st.whole:
		return "UPDATE " + table + " SET " + column + " = " + literal(st.value) + ", name = 'tea'" + where
	case st.verb.isWrite():
		return "UPDATE " + table + " SET " + column + " = " + literal(st.value) + where
	case st.verb == insertOrder:
		return "INSERT INTO orders (item) VALUES (" + literal(st.row.id) + ")"
	}
	return [...]string{begin: "BEGIN", commit: "COMMIT", rollback: "ROLLBACK", ping: "pings", reset: "resets", disconnect: "disconnects"}[st.verb]
}

// The errors that are the server's own. The others are the reasons for a refusal.
const (
	deadlock rules.Reason = "deadlock"
	killed   rules.Reason = "killed"
)

// reply is what the app gets.
type reply struct {
	// value is the one that was read, or the count of changed rows.
	value int
	err   rules.Reason
}
