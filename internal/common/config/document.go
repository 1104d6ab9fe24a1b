package config

import (
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"sort"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"gopkg.in/yaml.v3"
)

const (
	maxFileSize = 1 << 20
	// maxNodes bounds a file with its aliases followed, which may loop or multiply.
	maxNodes = 200_000
)

var (
	yamlPrefix   = regexp.MustCompile(`^yaml: (line \d+: )?`)
	noBreakSpace = regexp.MustCompile(`^[ -]*(\w+:)?\x{a0}`)
)

// parseDocument returns the root of the text's only YAML document, or else nil with the line and the cause.
func parseDocument(text string) (root *yaml.Node, line int, cause string) {
	if len(text) > maxFileSize {
		return nil, 1, "the file is larger than 1 MiB, the limit for a configuration"
	}
	documents, err := parse(text)
	switch {
	case err != nil:
		line, cause = syntaxError(text, err)
		return nil, line, cause
	case len(documents) == 0:
		return nil, 1, "the file is empty; it needs at least the key protect"
	case len(documents) > 1:
		return nil, documents[1].Line, "a second YAML document starts here; put all keys in one, with no --- between them"
	case spend(documents[0], maxNodes) < 0:
		return nil, 1, fmt.Sprintf("the file has more than %d keys and values once its aliases are followed", maxNodes)
	}
	var source [][]rune
	for line := range strings.Lines(text) {
		source = append(source, []rune(line))
	}
	markBareTags(documents[0], source)
	return documents[0].Content[0], 0, ""
}

// ReadText returns a configuration file as UTF-8.
func ReadText(path string) (string, error) {
	text, err := readText(path)
	if err != nil {
		return "", fmt.Errorf("cannot read the configuration: %w", err)
	}
	return text, nil
}

func readText(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFileSize+1))
	return string(text), err
}

// parse returns the documents that are not empty.
func parse(text string) ([]*yaml.Node, error) {
	var documents []*yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		document := new(yaml.Node)
		if err := decoder.Decode(document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, err
		}
		if !isNull(document.Content[0]) {
			documents = append(documents, document)
		}
	}
}

// syntaxError locates and words a parser's error. The parser names the start of
// the enclosing block, or no line at all, so this finds the shortest run of
// lines that fails in the same way.
func syntaxError(text string, failure error) (line int, cause string) {
	all := strings.SplitAfter(text, "\n")
	index := sort.Search(len(all)-1, func(i int) bool {
		_, err := parse(strings.Join(all[:i+1], ""))
		return err != nil && err.Error() == failure.Error()
	})
	cause = yamlPrefix.ReplaceAllString(failure.Error(), "")
	pasted := slices.IndexFunc(all[:index+1], noBreakSpace.MatchString)
	switch at := all[index]; {
	case strings.HasPrefix(cause, "unknown anchor"): // The parser quotes it, and it may be a password.
		cause = "a value that starts with * names an anchor, and there is no such anchor; put the value in quotes"
	case strings.Contains(cause, "UTF-8"):
		cause = "the text is not UTF-8; save the file as UTF-8"
	case pasted >= 0:
		index, cause = pasted, "the line has a no-break space (U+00A0), as text pasted from a web page does; use plain spaces"
	case strings.HasPrefix(at, "```"):
		cause = "the line is a Markdown code fence; delete it"
	case strings.HasPrefix(strings.TrimLeft(at, " "), "\t"):
		cause = "the line is indented with a tab; use spaces"
	case strings.Contains(cause, "expected ','") && strings.Contains(at, "${"):
		cause += "; inside [ ] or { }, put ${VAR} in quotes"
	default:
		cause += "; check the indentation, and put a value with special characters in quotes"
	}
	return index + 1, "not valid YAML: " + cause
}

// spend takes one from the budget for each node, and stops once it is negative.
func spend(node *yaml.Node, budget int) int {
	if budget--; budget >= 0 && node.Alias != nil {
		return spend(node.Alias, budget)
	}
	for _, child := range node.Content {
		if budget < 0 {
			break
		}
		budget = spend(child, budget)
	}
	return budget
}

// markBareTags puts back a lone !, which the parser drops without a trace.
// Otherwise "where: ! deleted" would mean its opposite.
func markBareTags(node *yaml.Node, source [][]rune) {
	if node.Kind == yaml.ScalarNode && node.Style&yaml.TaggedStyle == 0 && node.Line <= len(source) {
		if line := source[node.Line-1]; node.Column <= len(line) && line[node.Column-1] == '!' {
			node.Tag, node.Style = "!", yaml.TaggedStyle
		}
	}
	for _, child := range node.Content {
		markBareTags(child, source)
	}
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.Tag == "!!null" }

func resolve(node *yaml.Node) *yaml.Node {
	if node.Alias != nil {
		return node.Alias
	}
	return node
}
