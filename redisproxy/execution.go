package redisproxy

import (
	"slices"
	"time"

	"stockgate/redisproxy/internal/resp"
	"stockgate/rules"
)

// execution runs commands as one transaction: it watches their protected values, checks the writes against
// what those hold, and starts again if one changes before EXEC.
type execution struct {
	*conn
	commands []command
	// byApp is set for the app's own transaction, whose writes get their verdicts here.
	byApp bool
	// writings has those of the commands that write, as far as they have verdicts. The last is the command at lastAt.
	writings []*writing
	lastAt   int
}

// run returns the reply to EXEC, or to the command that has kept it from running.
func (e *execution) run() (reply resp.Reply, refusal *rules.Refusal, err error) {
	slots, probes := probesOf(e.commands...)
	watch := []string{"WATCH"}
	for _, s := range slots {
		if s.rule.Enforced() {
			watch = append(watch, s.key)
		}
	}
	opening := append(probes, resp.Encode("MULTI"))
	if len(watch) > 1 {
		opening = slices.Insert(opening, 0, resp.Encode(watch...))
		defer e.server.writes.Begin(slots[0].row.Counter+string(slots[0].row.Key), slots[0].rule.Hold)()
	}
	for deadline := time.Now().Add(e.LockWait()); ; {
		// An app that watches keys expects a nil, and will read again.
		if reply, refusal, err = e.try(slots, opening); err != nil || refusal != nil || !reply.IsNil() || e.txn.watched != nil {
			return reply, refusal, err
		}
		if time.Now().After(deadline) {
			return nil, &rules.Refusal{Rule: slots[0].rule.Rule, Reason: rules.Conflict, Cause: "the key kept changing while the write was checked; retry"}, nil
		}
	}
}

func (e *execution) try(slots []*slot, opening [][]byte) (resp.Reply, *rules.Refusal, error) {
	replies, err := e.link.Ask(opening...)
	if err != nil {
		return nil, nil, err
	}
	multi := len(replies) - 1
	held, failed := valuesIn(slots, replies[multi-len(slots):])
	if denied := firstError(append(replies[:multi-len(slots):multi-len(slots)], replies[multi])); denied != nil {
		failed = denied
	}
	if failed != nil {
		_, err = e.link.Ask(resp.Encode("DISCARD"), resp.Encode("UNWATCH"))
		return failed, nil, err
	}
	// A refused transaction runs empty. That shows whether the values that it was refused for are still the ones watched.
	requests, refusal := e.check(slots, held)
	if replies, err = e.link.AskMore(append(requests, resp.Encode("EXEC"))...); err != nil {
		return nil, nil, err
	}
	switch exec := replies[len(requests)]; {
	case refusal != nil && (!exec.IsNil() || e.txn.watched == nil):
		return nil, refusal, nil
	case exec.IsError("") && !e.byApp:
		return firstError(replies), nil, nil
	default:
		return exec, nil, nil
	}
}

// check returns the requests that carry out the verdicts, or a refusal.
func (e *execution) check(slots []*slot, held values) (requests [][]byte, refusal *rules.Refusal) {
	next, deleted := 0, map[rules.Row]bool{}
	for i, cmd := range e.commands {
		if !cmd.writes() {
			cmd.noteDeleted(slots, deleted)
			requests = append(requests, cmd.Raw)
			continue
		}
		cmd.forgetDeleted(held, deleted)
		if next == len(e.writings) {
			if next > 0 { // a later write to the same key comes from what this one wrote
				earlier := e.writings[next-1]
				earlier.decisions.Done(earlier.result(earlier.expected))
			}
			e.writings, e.lastAt = append(e.writings, e.plan(cmd, false)), i
			refusal = e.writings[next].decide(held)
		}
		var request []byte
		if refusal == nil {
			request, refusal = e.writings[next].apply(held)
		}
		if refusal != nil {
			return nil, refusal
		}
		requests, next = append(requests, request), next+1
	}
	return requests, nil
}

// forgetDeleted makes the values that a write finds deleted missing.
func (cmd command) forgetDeleted(held values, deleted map[rules.Row]bool) {
	for _, s := range cmd.slots {
		// To delete a value and set it is how some apps save an object, so that is checked as a plain SET.
		if deleted[s.row] && (cmd.effect != sets || cmd.isConditional()) {
			held[s.row] = stored{}
		}
		delete(deleted, s.row)
	}
}

// noteDeleted adds those of the values that a command deletes.
func (cmd command) noteDeleted(slots []*slot, deleted map[rules.Row]bool) {
	if cmd.removes {
		for _, s := range cmd.slots {
			deleted[s.row] = true
		}
	}
	if cmd.effect != deletes || len(cmd.Args) < 2 {
		return
	}
	for _, s := range slots {
		names, name := cmd.Args[1:], s.key
		if cmd.inHash {
			if names, name = cmd.Args[2:], s.rule.Field; name == "" || string(cmd.Args[1]) != s.key {
				continue
			}
		}
		if slices.ContainsFunc(names, func(arg []byte) bool { return string(arg) == name }) {
			deleted[s.row] = true
		}
	}
}
