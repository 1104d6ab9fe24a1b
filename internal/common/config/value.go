package config

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"gopkg.in/yaml.v3"
)

// field is a key that a mapping may have.
type field struct {
	name string
	// read takes the key's value. On a field with keys it takes a value that is not a mapping.
	read func(value)
	keys []field
	// held is the value that the key had when the field was made, as text.
	held string
	// secret keeps every part of the value out of messages.
	secret bool
	// readsNull hands a YAML null to read. Otherwise a null is the same as no key.
	readsNull bool
}

// report collects the problems of one file.
type report struct {
	file     string
	problems Problems
}

func (r *report) add(line int, cause string) {
	r.problems = append(r.problems, Problem{r.file, line, cause})
}

// value is a node of the file, with what a message about it needs.
type value struct {
	node   *yaml.Node
	key    string // dotted, from the top of the file or of the rule
	line   int
	secret bool
	lines  lines
	report *report
}

func (v value) fail(cause string) {
	if v.key != "" {
		cause = v.key + ": " + cause
	}
	v.report.add(v.line, cause)
}

// reject reports that the value is not what its key takes.
func (v value) reject(wanted string) { v.fail(v.quoted() + " is not " + wanted) }

// quoted is the value as the file spells it, before variables are expanded.
// An @ may follow the password in a URL or DSN that was pasted in the wrong place.
func (v value) quoted() string {
	if v.secret || strings.Contains(v.node.Value, "@") || strings.Contains(strings.ToLower(v.node.Value), "password") {
		return "the value"
	}
	return quote(v.node.Value)
}

func quote(text string) string {
	const longest = 60
	if runes := []rune(text); len(runes) > longest {
		text = string(runes[:longest]) + "..."
	}
	return strconv.Quote(text)
}

// mapping reads the keys of a mapping into their fields.
func (v value) mapping(fields []field) { v.merge(fields, map[string]bool{}) }

// merge reads the keys that are not yet taken: first the mapping's own, then those that << brings in.
func (v value) merge(fields []field, taken map[string]bool) {
	if v.node.Kind != yaml.MappingNode {
		v.fail(fmt.Sprintf("expected keys with values, as in \"%s: ...\" with a space after the colon", fields[0].name))
		return
	}
	var merged []*yaml.Node
	seen := lines{}
	afterSecret := false
	for pair := range slices.Chunk(v.node.Content, 2) {
		name, line, node := resolve(pair[0]).Value, pair[0].Line, resolve(pair[1])
		known := slices.IndexFunc(fields, func(f field) bool { return f.name == name })
		switch {
		case known < 0 && pair[0].Tag != "!!merge":
			v.report.add(line, v.unknownKey(name, fields, afterSecret))
		case seen.has(name):
			v.report.add(line, fmt.Sprintf("%s is set twice; the first is on line %d", v.child(name), seen[name]))
		case known < 0 && node.Kind == yaml.SequenceNode:
			merged = node.Content
		case known < 0:
			merged = []*yaml.Node{node}
		case !taken[name]:
			taken[name] = true
			afterSecret = fields[known].secret && v.node.Style&yaml.FlowStyle != 0
			value{node, v.child(name), line, fields[known].secret, v.lines, v.report}.readInto(fields[known])
		}
		seen[name] = line
	}
	for _, node := range merged {
		v.node = resolve(node)
		v.merge(fields, taken)
	}
}

func (v value) child(name string) string { return strings.TrimPrefix(v.key+"."+name, ".") }

func (v value) unknownKey(name string, fields []field, afterSecret bool) string {
	if afterSecret { // Inside { }, the rest of a password with a comma becomes a key.
		return "unknown key after a password or URL; put a value that has a comma in quotes"
	}
	if end := strings.IndexAny(name, ":= "); end > 0 {
		return fmt.Sprintf("expected a colon and a space after %s", quote(name[:end]))
	}
	names := make([]string, len(fields))
	for i, f := range fields {
		names[i] = f.name
	}
	return "unknown key " + quote(v.child(name)) + Hint(name, names)
}

func (v value) readInto(f field) {
	if isNull(v.node) && v.node.Anchor == "" && !f.readsNull {
		return
	}
	v.lines[v.key] = v.line
	if f.keys != nil && (f.read == nil || v.node.Kind == yaml.MappingNode) {
		v.mapping(f.keys)
		return
	}
	f.read(v)
}

// items returns the entries of a list. A single value is a list of one.
func (v value) items() []value {
	if v.node.Kind != yaml.SequenceNode {
		if strings.Contains(v.node.Value, ",") {
			v.fail("write a list in brackets, as in [a, b]")
			return nil
		}
		return []value{v}
	}
	if len(v.node.Content) == 0 {
		v.fail("the list is empty; fill it or leave the key out")
	}
	items := make([]value, len(v.node.Content))
	for i, node := range v.node.Content {
		items[i] = v
		items[i].node, items[i].line = resolve(node), node.Line
	}
	return items
}

// text returns a single value with its variables expanded, or reports why it cannot.
// YAML's types play no part, so 0123 and off stay as they are spelled.
func (v value) text() (string, bool) {
	switch node := v.node; {
	case node.Kind == yaml.SequenceNode:
		v.fail("expected a single value, not a list; put text that starts with [ in quotes")
	case node.Kind == yaml.MappingNode:
		v.fail("expected a single value, not keys; put text that starts with { in quotes")
	case node.Style&yaml.TaggedStyle != 0 && node.Tag != "!!str", isNull(node) && node.Anchor != "":
		v.fail("YAML drops a first word that starts with ! or &; put the value in quotes")
	default:
		return v.expand()
	}
	return "", false
}

var reference = regexp.MustCompile(`\$\$\{|\$\{([A-Za-z_]\w*\})?`)

// lacksBraces reports whether text is a variable that is set, written as in a shell.
// Taken literally it would only show up later, as a wrong password.
func lacksBraces(text string) bool {
	name, marked := strings.CutPrefix(text, "$")
	_, set := os.LookupEnv(name)
	return marked && set
}

// expand replaces ${VAR} with the variable's value, which is not expanded again, and $${ with ${.
func (v value) expand() (text string, ok bool) {
	if lacksBraces(v.node.Value) {
		v.fail("an environment variable needs braces, as in ${NAME}")
		return "", false
	}
	ok = true
	text = reference.ReplaceAllStringFunc(v.node.Value, func(match string) string {
		if match == "$${" {
			return "${"
		}
		name := strings.TrimSuffix(match[2:], "}")
		content, set := os.LookupEnv(name)
		switch {
		case set:
			return content
		case name == "":
			v.fail("${ must start a variable, as in ${NAME}; write $${ for the characters themselves")
		case v.secret && match != v.node.Value && name != strings.ToUpper(name): // It may be part of a password.
			v.fail("the value names an environment variable that is not set; write $${ for the characters ${")
		default:
			v.fail("the environment variable " + name + " is not set")
		}
		ok = false
		return ""
	})
	return text, ok
}
