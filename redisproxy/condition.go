package redisproxy

import (
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9/helper"

	"stockgate/internal/common/audit"
	"stockgate/internal/common/number"
	"stockgate/redisproxy/internal/resp"
)

// A write may have a condition of its own, such as NX, under which Redis skips it. This file says when it does.

// stored is what a key holds. Conditions compare its text, so for them 5 is not 5.0.
type stored struct {
	number number.Number
	text   string
}

func storedIn(reply resp.Reply) stored { return stored{valueIn(reply), reply.Text()} }

// digest is what DIGEST answers.
func (s stored) digest() string { return fmt.Sprintf("%016x", helper.DigestString(s.text)) }

// conditions has those of SET's options. Each reports whether the write runs on a key that exists.
var conditions = []struct {
	option    string
	ifMissing bool
	holds     func(current stored, operand string) bool
}{
	{"NX", true, func(stored, string) bool { return false }},
	{"XX", false, func(stored, string) bool { return true }},
	{"IFEQ", false, func(current stored, text string) bool { return current.text == text }},
	{"IFNE", true, func(current stored, text string) bool { return current.text != text }},
	{"IFDEQ", false, func(current stored, digest string) bool { return strings.EqualFold(current.digest(), digest) }},
	{"IFDNE", true, func(current stored, digest string) bool { return !strings.EqualFold(current.digest(), digest) }},
}

// isConditional reports whether Redis may skip the write.
func (cmd command) isConditional() bool {
	for _, condition := range conditions {
		if cmd.hasOption(condition.option) {
			return true
		}
	}
	return cmd.ifAbsent
}

// runsOn reports whether the write's conditions hold for a value.
func (cmd command) runsOn(current stored) bool {
	missing := current.number.IsNull()
	for _, condition := range conditions {
		if !cmd.hasOption(condition.option) {
			continue
		}
		operand := ""
		if at := optionAt(cmd.Args, condition.option) + 1; at < len(cmd.Args) {
			operand = string(cmd.Args[at])
		}
		if missing && !condition.ifMissing || !missing && !condition.holds(current, operand) {
			return false
		}
	}
	return missing || !cmd.ifAbsent
}

// outcome reads from a write's reply whether it has failed or was skipped. It is empty for one that ran.
func (cmd command) outcome(reply resp.Reply) audit.Outcome {
	var skipped bool
	switch {
	case reply.IsError(""):
		return audit.Failed
	case cmd.hasOption("GET"): // the reply is the old value either way
		skipped = !cmd.runsOn(storedIn(reply))
	case cmd.ifAbsent:
		skipped = reply.Text() == "0"
	default:
		skipped = reply.IsNil() && cmd.isConditional()
	}
	if skipped {
		return audit.NoMatch
	}
	return ""
}
