package auditquery

import (
	"fmt"
	"io"

	"stockgate/internal/common/audit"
	"stockgate/internal/common/plain"
)

// Caveats are the reasons why an answer may not be the whole truth.
type Caveats struct {
	// Gaps counts the places where a proxy could not write, and Lost the records missing there.
	Gaps int    `json:"gaps"`
	Lost uint64 `json:"lost_records"`
	// Torn lines are not whole records. Foreign ones are JSON of another format or version.
	Torn    int `json:"torn_lines"`
	Foreign int `json:"foreign_lines"`
	// Unknown counts writes whose commit the server never answered, whichever outcomes were asked for.
	Unknown int `json:"unknown_outcomes"`
	// Keyless counts records that a filter by key left out though they may concern that row.
	Keyless int `json:"keyless_records"`
	// Overtaken is set when a file was deleted or truncated while its log was being read.
	Overtaken bool `json:"overtaken"`

	firstForeign string
}

func (c *Caveats) addForeign(file string, line *audit.VersionError) {
	if c.Foreign++; c.Foreign == 1 {
		c.firstForeign = file + ": " + line.Error()
	}
}

// Notes puts the caveats in words.
func (c *Caveats) Notes() (notes []string) {
	note := func(applies bool, text string) {
		if applies {
			notes = append(notes, text)
		}
	}
	note(c.Gaps > 0, plain.Count(c.Lost, "record")+" lost in "+plain.Count(c.Gaps, "gap")+", when a proxy could not write its log")
	note(c.Torn > 0, plain.Count(c.Torn, "torn line")+" skipped")
	note(c.Foreign > 0, plain.Count(c.Foreign, "line")+" of another format skipped; "+c.firstForeign)
	note(c.Unknown > 0, plain.Count(c.Unknown, "write")+" with an unknown outcome, which only the database can settle; see --outcome unknown")
	note(c.Keyless > 0, plain.Count(c.Keyless, "record")+" with no key may concern this row too; see --key -")
	note(c.Overtaken, "a file was deleted or truncated during the reading, so records may be missing")
	return notes
}

func printNotes(w io.Writer, notes []string) {
	for _, note := range notes {
		fmt.Fprintln(w, "warning:", plain.Text(note))
	}
}
