package backend

import (
	"errors"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/serving/wire"
	"stockgate/rules"
)

type errorPacket = wire.Error

// Failure is an error that the app can be given, after which the connection goes on.
type Failure struct {
	errorPacket
	// Own marks an error of the proxy's, which tells nothing of the server's state.
	Own bool
}

// Fail returns an error of the proxy's own.
func Fail(code uint16, state, message string) *Failure {
	return &Failure{wire.Error{Code: code, State: state, Message: message}, true}
}

// FailureIn returns nil for any other error.
func FailureIn(err error) *Failure {
	failure, _ := errors.AsType[*Failure](err)
	return failure
}

// Fatal returns err if it ends the connection, as all do but a Failure and a rule's refusal.
func Fatal(err error) error {
	if _, refused := errors.AsType[*rules.Refusal](err); refused || FailureIn(err) != nil {
		return nil
	}
	return err
}

// FailedWith reports whether the server has answered with one of these errors.
func FailedWith(err error, codes ...uint16) bool {
	failure := FailureIn(err)
	return failure != nil && !failure.Own && slices.Contains(codes, failure.Code)
}

// Stops reports whether the error of a query of the proxy's is the end of the app's statement too.
// It is if it is fatal, or if that statement would have met it in the query's place.
func Stops(err error) bool {
	return Fatal(err) != nil || FailedWith(err, mysql.ER_LOCK_DEADLOCK, mysql.ER_LOCK_WAIT_TIMEOUT, mysql.ER_QUERY_INTERRUPTED, mysql.ER_CHECKREAD,
		mysql.ER_SERVER_SHUTDOWN, mysql.ER_MAX_PREPARED_STMT_COUNT_REACHED,
		wire.MariaDBTimeout, wire.MariaDBKilled, wire.MySQLTimeout, wire.MySQLIdledOut)
}

// Rejected reports whether the server refused a statement before it ran.
func Rejected(err error) bool {
	return FailedWith(err, mysql.ER_PARSE_ERROR, mysql.ER_BAD_FIELD_ERROR, mysql.ER_WRONG_FIELD_WITH_GROUP, mysql.ER_MIX_OF_GROUP_FUNC_AND_FIELDS,
		mysql.ER_TABLEACCESS_DENIED_ERROR, mysql.ER_COLUMNACCESS_DENIED_ERROR, mysql.ER_CANT_EXECUTE_IN_READ_ONLY_TRANSACTION,
		mysql.ER_OPTION_PREVENTS_STATEMENT, mysql.ER_NOT_SUPPORTED_YET, mysql.ER_WRONG_USAGE, mysql.ER_TOO_MANY_FIELDS,
		mysql.ER_WRONG_NUMBER_OF_COLUMNS_IN_SELECT, mysql.ER_CANT_AGGREGATE_2COLLATIONS, mysql.ER_MAX_PREPARED_STMT_COUNT_REACHED, mysql.ER_TABLE_NOT_LOCKED)
}

// InDoubt reports whether a statement under autocommit may have committed in spite of its error.
func InDoubt(err error) bool {
	failure := FailureIn(err)
	return Fatal(err) != nil || failure != nil && failure.State == "08S01" || FailedWith(err, mysql.ER_ERROR_DURING_COMMIT, mysql.ER_GET_ERRNO, mysql.ER_UNKNOWN_ERROR,
		mysql.ER_ERROR_ON_WRITE, mysql.ER_BINLOG_LOGGING_IMPOSSIBLE, mysql.ER_UNKNOWN_COM_ERROR, wire.MariaDBKilled, wire.MySQLHookFailed)
}
