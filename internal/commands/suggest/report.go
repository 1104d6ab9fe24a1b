package suggest

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"stockgate/internal/common/number"
	"stockgate/internal/common/plain"
)

// unknownDatabase stands in for a name that the log does not give.
const unknownDatabase = "DATABASE"

// Report is what a log suggests. It holds names and statement shapes, and no
// literal from the log but those in a Where: keys of settings, flags and states.
type Report struct {
	Statements  int `json:"statements"`
	Connections int `json:"connections"`
	// Skipped counts the statements that were too large, too deep or wrongly quoted.
	Skipped int `json:"skipped"`
	// Unparsed counts the reads and writes that the parser rejected, and FirstUnparsed is the line of the first.
	Unparsed      int `json:"unparsed"`
	FirstUnparsed int `json:"first_unparsed,omitempty"`
	// Found counts the rules before Options.Top cut the list.
	Found int    `json:"found"`
	Rules []Rule `json:"rules"`
}

// Rule is a proposed entry under protect, with its reasons.
type Rule struct {
	Rank  int `json:"rank"`
	Score int `json:"score"`
	// Database is empty if the log does not show it.
	Database    string        `json:"database"`
	Table       string        `json:"table"`
	Column      string        `json:"column,omitempty"`
	OncePer     []string      `json:"once_per,omitempty"`
	During      []string      `json:"during,omitempty"`
	Total       string        `json:"total,omitempty"`
	Per         []string      `json:"per,omitempty"`
	Join        string        `json:"join,omitempty"`
	Mode        string        `json:"mode"`
	Where       string        `json:"where,omitempty"`
	Max         string        `json:"max,omitempty"`
	Step        number.Number `json:"step,omitzero"`
	Connections string        `json:"connections,omitempty"`
	// Orders is database.table, as a configuration spells it, for an app that commits its order before its take.
	Orders string `json:"orders,omitempty"`
	orders table
	// terms has the parts of a column's Where.
	terms []term

	Writes   int      `json:"writes"`
	Evidence []string `json:"evidence"`
	Example  Example  `json:"example"`
	// Advice has what the operator must decide.
	Advice []string `json:"advice,omitempty"`
}

// Example is the shapes of a write and of the read before it, if there was one.
type Example struct {
	Read  string `json:"read,omitempty"`
	Write string `json:"write"`
	// Line is where the log has the write.
	Line int `json:"line"`
}

// WriteYAML prints the report as a configuration file that has only protect.
func (r *Report) WriteYAML(to io.Writer) error {
	out := bufio.NewWriter(to)
	fmt.Fprintf(out, "# Read %s of %s.\n", plain.Count(r.Statements, "statement"), plain.Count(r.Connections, "connection"))
	if r.Skipped > 0 {
		fmt.Fprintf(out, "# Skipped %d: over 1 MiB, nested too deeply, or with quotes that do not pair up.\n", r.Skipped)
	}
	if r.Unparsed > 0 {
		fmt.Fprintf(out, "# Could not parse %s, the first on line %d. No rule is based on those.\n", plain.Count(r.Unparsed, "statement"), r.FirstUnparsed)
	}
	if len(r.Rules) == 0 {
		fmt.Fprint(out, "# Found no counter and no check before an insert. The log must cover a purchase.\nprotect: []\n")
		return out.Flush()
	}
	if r.Found > len(r.Rules) {
		fmt.Fprintf(out, "# These are the first %d of %d rules; --top 0 prints all.\n", len(r.Rules), r.Found)
	}
	fmt.Fprint(out, "# They are guesses, the likeliest first. Delete those that guard nothing scarce,\n"+
		"# then run stockgate check. In observe mode a rule changes nothing for the app.\n"+
		"# Delete its mode line to enforce it in the default mode, auto.\nprotect:")
	for _, rule := range r.Rules {
		rule.WriteYAML(out)
	}
	return out.Flush()
}

// WriteYAML prints the rule as an entry under protect, after a new line and its reasons.
func (r *Rule) WriteYAML(out io.Writer) {
	comment := func(text string) { fmt.Fprintf(out, "  # %s\n", printable(text)) }
	field := func(name, value string) {
		if value != "" {
			fmt.Fprintf(out, "    %s: %s\n", name, Scalar(value))
		}
	}
	list := func(name string, columns []string) {
		spelled := make([]string, len(columns))
		for i, column := range columns {
			spelled[i] = Scalar(configName(column))
		}
		if len(spelled) > 0 {
			fmt.Fprintf(out, "    %s: [%s]\n", name, strings.Join(spelled, ", "))
		}
	}
	fmt.Fprintf(out, "\n  # Rank %d, score %d\n", r.Rank, r.Score)
	for _, sentence := range r.Evidence {
		comment("  " + sentence)
	}
	if r.Example.Read != "" {
		comment("Read:  " + r.Example.Read)
	}
	comment(fmt.Sprintf("Write: %s (line %d)", r.Example.Write, r.Example.Line))
	for _, sentence := range r.Advice {
		comment("Note:  " + sentence)
	}
	fmt.Fprintf(out, "  - table: %s\n", Scalar(configTable(r.Database, r.Table)))
	if r.Column != "" {
		field("column", configName(r.Column))
	}
	field("total", r.Total)
	list("per", r.Per)
	list("once_per", r.OncePer)
	list("during", r.During)
	field("join", r.Join)
	field("mode", r.Mode)
	field("where", r.Where)
	field("max", r.Max)
	if !r.Step.IsNull() {
		fmt.Fprintf(out, "    step: %s\n", r.Step)
	}
	field("connections", r.Connections)
	field("orders", r.Orders)
}

var (
	plainName = regexp.MustCompile(`^\w+$`)
	// plainYAML fits names and simple SQL, and nothing that YAML reads as more than text.
	plainYAML = regexp.MustCompile("^[A-Za-z_(]([\\w.()*<>=' `-]*[\\w)'`])?$")
	yamlWord  = regexp.MustCompile(`(?i)^(null|true|false|yes|no|on|off|y|n)$`)
)

func configTable(database, name string) string {
	return configName(cmp.Or(database, unknownDatabase)) + "." + configName(name)
}

func configName(name string) string {
	if plainName.MatchString(name) {
		return name
	}
	return backticked(name)
}

// Scalar spells text so that YAML, and then the expansion of ${NAME}, give it back.
func Scalar(text string) string {
	if plainYAML.MatchString(text) && !yamlWord.MatchString(text) {
		return text
	}
	return strconv.Quote(strings.ReplaceAll(text, "${", "$${"))
}

// printable keeps text on one line, and free of what a terminal would obey.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return '?'
	}, text)
}
