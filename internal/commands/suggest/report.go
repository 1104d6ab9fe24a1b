package suggest

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"stockgate/internal/common/collect"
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
	Mode        string        `json:"mode"`
	Where       string        `json:"where,omitempty"`
	Max         string        `json:"max,omitempty"`
	Step        number.Number `json:"step,omitzero"`
	Connections string        `json:"connections,omitempty"`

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

// YAML returns the report as a configuration file that has only protect.
func (r *Report) YAML() string {
	text := fmt.Sprintf("# Read %s of %s.\n", plain.Count(r.Statements, "statement"), plain.Count(r.Connections, "connection"))
	if r.Skipped > 0 {
		text += fmt.Sprintf("# Skipped %d: over 1 MiB, nested too deeply, or with quotes that do not pair up.\n", r.Skipped)
	}
	if r.Unparsed > 0 {
		text += fmt.Sprintf("# Could not parse %s, the first on line %d. No rule is based on those.\n", plain.Count(r.Unparsed, "statement"), r.FirstUnparsed)
	}
	if r.Found > len(r.Rules) {
		text += fmt.Sprintf("# These are the first %d of %d rules; --top 0 prints all.\n", len(r.Rules), r.Found)
	}
	if r.Found == 0 {
		text += "# Found no counter and no check before an insert. The log must cover a purchase.\nprotect: []\n"
	} else {
		text += "# They are candidates, the likeliest first. In observe mode a rule changes nothing for the app.\nprotect:"
	}
	for _, rule := range r.Rules {
		text += "\n" + rule.YAML()
	}
	return text + "\n# A log shows no results, so it proves no rule. To find the rule and watch it work,\n" +
		"# run this on a staging shop: stockgate rehearse --config FILE\n"
}

// YAML returns the rule as an entry under protect, after its reasons.
func (r *Rule) YAML() string {
	text := fmt.Sprintf("  # Rank %d, score %d\n", r.Rank, r.Score)
	add := func(label string, values ...string) {
		for _, value := range values {
			if value != "" {
				text += "  " + label + " " + plain.Text(value) + "\n"
			}
		}
	}
	add("#  ", r.Evidence...)
	add("# Read: ", r.Example.Read)
	add("# Write:", fmt.Sprintf("%s (line %d)", r.Example.Write, r.Example.Line))
	add("# Note: ", r.Advice...)
	add("- table:", Scalar(configName(cmp.Or(r.Database, unknownDatabase))+"."+configName(r.Table)))
	add("  column:", Scalar(configName(r.Column)))
	add("  total:", Scalar(r.Total))
	add("  per:", nameList(r.Per))
	add("  once_per:", nameList(r.OncePer))
	add("  during:", nameList(r.During))
	add("  mode:", r.Mode)
	add("  where:", Scalar(r.Where))
	add("  max:", Scalar(r.Max))
	if !r.Step.IsNull() {
		add("  step:", r.Step.String())
	}
	add("  connections:", r.Connections)
	return text
}

func nameList(columns []string) string {
	if columns == nil {
		return ""
	}
	return "[" + strings.Join(collect.Map(collect.Map(columns, configName), Scalar), ", ") + "]"
}

var (
	plainName = regexp.MustCompile(`^\w*$`)
	// plainYAML fits names and simple SQL, and nothing that YAML reads as more than text.
	plainYAML = regexp.MustCompile("^$|^[A-Za-z_(]([\\w.()*<>=' `-]*[\\w)'`])?$")
	yamlWord  = regexp.MustCompile(`(?i)^(null|true|false|yes|no|on|off|y|n)$`)
)

func configName(name string) string {
	if plainName.MatchString(name) {
		return name
	}
	return anyServer.Quote(name)
}

// Scalar spells text so that YAML, and then the expansion of ${NAME}, give it back. Empty text stays empty.
func Scalar(text string) string {
	if plainYAML.MatchString(text) && !yamlWord.MatchString(text) {
		return text
	}
	return strconv.Quote(strings.ReplaceAll(text, "${", "$${"))
}
