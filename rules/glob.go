package rules

import (
	"regexp"
	"strings"
)

var globPart = regexp.MustCompile(`(?s)\\.|\[(?:\\.|[^\]\\])*\]|.`)

// Glob compiles a pattern as Redis's KEYS reads it: with *, ?, [a-z], [^a] and \ before a character that means itself.
func Glob(pattern string) (*regexp.Regexp, error) {
	return regexp.Compile(`(?s)^` + globPart.ReplaceAllStringFunc(pattern, func(part string) string {
		switch {
		case part == "*":
			return ".*"
		case part == "?":
			return "."
		case part[0] == '[':
			return part
		}
		return regexp.QuoteMeta(strings.TrimPrefix(part, `\`))
	}) + `$`)
}
