package rehearse

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"

	"stockgate/internal/commands/suggest"
	"stockgate/internal/common/config"
	"stockgate/rules"
)

var sqlName = suggest.SQLName

// rule is an entry under protect, as it is written.
type rule struct {
	Table       string   `yaml:"table"`
	Column      string   `yaml:"column,omitempty"`
	Total       string   `yaml:"total,omitempty"`
	Per         []string `yaml:"per,flow,omitempty"`
	OncePer     []string `yaml:"once_per,flow,omitempty"`
	During      []string `yaml:"during,flow,omitempty"`
	Join        string   `yaml:"join,omitempty"`
	Where       string   `yaml:"where,omitempty"`
	Max         string   `yaml:"max,omitempty"`
	Step        int      `yaml:"step,omitempty"`
	Connections string   `yaml:"connections,omitempty"`
	Orders      string   `yaml:"orders,omitempty"`
	ZeroRows    string   `yaml:"zero_rows,omitempty"`
	CheckAt     string   `yaml:"check_at,omitempty"`
	Wait        string   `yaml:"wait,omitempty"`
	Mode        string   `yaml:"mode,omitempty"`
	OnOversell  string   `yaml:"on_oversell,omitempty"`
	InTime      bool     `yaml:"in_time,omitempty"`
	// why is the comment above it.
	why string
}

// spelled is a table's name for the keys table and orders.
func (t table) spelled() string {
	if strings.ContainsAny(t.Name.Schema+t.Name.Name, ".` ") {
		return t.sql()
	}
	return t.Name.String()
}

// plan is the rules to add to the file for one race. With none, the file's own are tried.
type plan []rule

func (p plan) isReservation() bool { return len(p) > 1 }

func (p plan) startsLike(other plan) bool { return reflect.DeepEqual(p[0], other[0]) }

func (r rule) node() *yaml.Node {
	var node yaml.Node
	_ = node.Encode(r) // which fails only for a type that YAML cannot hold
	node.HeadComment = r.why
	return &node
}

func encode(node *yaml.Node) string {
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	_ = encoder.Encode(node) // the node is made of what has been parsed or encoded before
	return text.String()
}

func indent(text string) string {
	return "  " + strings.ReplaceAll(strings.TrimSpace(text), "\n", "\n  ") + "\n"
}

// valueOf returns the value of a mapping's key, or an empty node.
func valueOf(mapping *yaml.Node, key string) *yaml.Node {
	for pair := range slices.Chunk(mapping.Content, 2) {
		if pair[0].Value == key {
			return pair[1]
		}
	}
	return &yaml.Node{}
}

// flatten writes out the keys that a mapping takes from another with <<, so that a change to that one does not reach it.
func flatten(mapping *yaml.Node) {
	var all map[string]yaml.Node
	_ = mapping.Decode(&all) // it has been loaded
	own := slices.DeleteFunc(slices.Collect(slices.Chunk(mapping.Content, 2)), func(pair []*yaml.Node) bool { return pair[0].Value == "<<" })
	mapping.Content = slices.Concat(own...)
	for _, key := range slices.Sorted(maps.Keys(all)) {
		if valueOf(mapping, key).IsZero() {
			mapping.Content = append(mapping.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: key}, new(all[key]))
		}
	}
}

// isSame reports whether an entry of the file is a rule on the same thing. Marker picks one name of a key-value table.
func (r rule) isSame(entry *yaml.Node, marker string) bool {
	var own rule
	_ = entry.Decode(&own) // a key that does not fit the type stays empty
	thing := func(r rule) string {
		return strings.ReplaceAll(r.Table+r.Column+r.Total+strings.Join(slices.Concat(r.Per, r.OncePer), ","), "`", "")
	}
	return strings.EqualFold(thing(own), thing(r)) && (own.Where == "" || r.Column == "" || strings.Contains(own.Where, marker))
}

// complete returns a configuration's text with a plan in it, and the rules that the plan or the purchase concerns.
// Those are enforced. A rule that is there already keeps its own keys, and gains those that it lacks.
func (p plan) complete(text string, c *checkout) (whole, concerned string) {
	var document yaml.Node
	_ = yaml.Unmarshal([]byte(text), &document) // it has been loaded
	flatten(document.Content[0])
	protect := valueOf(document.Content[0], "protect")
	protect.Style, protect.LineComment = 0, ""
	for _, entry := range protect.Content {
		flatten(entry)
	}
	for _, r := range p {
		i := slices.IndexFunc(protect.Content, func(entry *yaml.Node) bool { return r.isSame(entry, c.marker) })
		if i < 0 {
			protect.Content = append(protect.Content, r.node())
			continue
		}
		for pair := range slices.Chunk(r.node().Content, 2) {
			if entry := protect.Content[i]; valueOf(entry, pair[0].Value).IsZero() {
				entry.Content = append(entry.Content, pair...)
			}
		}
	}
	shown := &yaml.Node{Kind: yaml.SequenceNode}
	for _, entry := range protect.Content {
		name := valueOf(entry, "table").Value
		if c.writes(strings.ReplaceAll(name, "`", "")) || slices.ContainsFunc(p, func(r rule) bool { return r.Table == name }) {
			enforce(entry)
			shown.Content = append(shown.Content, entry)
		}
	}
	return encode(&document), encode(shown)
}

// enforce takes a rule out of observe mode, into the mode that init has named in a comment.
func enforce(entry *yaml.Node) {
	if mode := valueOf(entry, "mode"); strings.EqualFold(mode.Value, string(rules.Observe)) {
		_, named, _ := strings.Cut(mode.LineComment, config.EnforceWith)
		mode.Value, mode.LineComment = cmp.Or(named, string(rules.Auto)), ""
	}
}
