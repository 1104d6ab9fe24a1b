package proxy

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"stockgate/proxy/internal/backend"
	"stockgate/rules/rewrite"
)

// A group's lock is the server's GET_LOCK on the app's own connection, so it holds whatever befalls the lock store.
// InnoDB cannot see who waits for it. So it is never held across a statement that can wait for a row lock:
// only across a look and an undo, across a COMMIT, or across a write to a table that has no row locks.

const locksPerStatement = 100

// lock takes the locks of groups that are in order.
func (j *groupJudge) lock(groups ...*rewrite.Group) (err error) {
	seconds := int(math.Ceil(j.looker.timeout.Seconds()))
	for chunk := range slices.Chunk(groups, locksPerStatement) {
		calls := make([]string, len(chunk))
		for i, g := range chunk {
			calls[i], j.locks = fmt.Sprintf("GET_LOCK('%s', %d)", g.Lock, seconds), append(j.locks, g.Lock)
		}
		result, err := j.st.ask("SELECT " + strings.Join(calls, " AND ") + " LIMIT 1")
		switch {
		case err != nil:
			return err
		case result.Rows[0][0] == nil:
			return errInterrupted
		case string(result.Rows[0][0]) != "1":
			return chunk[0].Rule.Conflict("another connection holds the group's lock; retry")
		}
	}
	return nil
}

// unlock gives back those of the locks that the connection holds.
func (j *groupJudge) unlock(names ...string) error {
	var calls []string
	given := make(map[string]bool, len(names))
	for _, name := range names {
		given[name] = true
	}
	j.locks = slices.DeleteFunc(j.locks, func(name string) bool {
		if given[name] {
			calls = append(calls, "RELEASE_LOCK('"+name+"')")
		}
		return given[name]
	})
	if calls == nil {
		return nil
	}
	_, err := j.st.backend.Exec("DO " + strings.Join(calls, ", "))
	return backend.Fatal(err)
}

// release gives back every lock once the statement is over. If the connection has gone, as after COMMIT RELEASE, the app is still owed the reply.
func (j *groupJudge) release(failure error) error {
	if len(j.locks) > 0 && (j.st.backend.SaveDiagnostics(&j.st.end, failure) != nil || j.unlock(j.locks...) != nil) {
		j.st.backend.Close()
	}
	return failure
}
