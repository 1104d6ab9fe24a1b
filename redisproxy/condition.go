package redisproxy

import (
	"fmt"
	"slices"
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

// conditions has the options under which SET may be skipped.
var conditions = []string{"NX", "XX", "IFEQ", "IFNE", "IFDEQ", "IFDNE"}

// isConditional reports whether Redis may skip the write.
func (cmd command) isConditional() bool {
	return cmd.ifAbsent || slices.ContainsFunc(conditions, cmd.hasOption)
}

// runsOn reports whether the write's conditions hold for a value.
func (cmd command) runsOn(current stored) bool {
	exists := !current.number.IsNull()
	for _, option := range conditions {
		if !cmd.hasOption(option) {
			continue
		}
		operand := ""
		if at := optionAt(cmd.Args, option) + 1; at < len(cmd.Args) {
			operand = string(cmd.Args[at])
		}
		matches := exists
		switch option {
		case "IFEQ", "IFNE":
			matches = exists && current.text == operand
		case "IFDEQ", "IFDNE":
			matches = exists && strings.EqualFold(current.digest(), operand)
		}
		if negated := option == "NX" || strings.HasSuffix(option, "NE"); matches == negated {
			return false
		}
	}
	return !exists || !cmd.ifAbsent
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
