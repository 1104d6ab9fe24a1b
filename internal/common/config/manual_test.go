package config

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"stockgate/rules"
)

const manual = "../../../docs/configuration.md"

func keysOf(prefix string, fields []field) []string {
	var keys []string
	for _, f := range fields {
		if f.keys == nil {
			keys = append(keys, prefix+f.name)
		}
		keys = append(keys, keysOf(prefix+f.name+".", f.keys)...)
	}
	return keys
}

func TestManualHasEveryKeyAndItsDefault(t *testing.T) {
	ruleKeys := keysOf("", ruleFields(new(rules.Rule)))
	defaults := mustLoad(t, oneRule)
	var documented []string
	for _, row := range regexp.MustCompile("(?m)^\\| `([a-z_.]+)` \\| (?:`(.+?)` \\|)?").FindAllStringSubmatch(readFile(t, manual), -1) {
		key, stated := row[1], row[2]
		documented = append(documented, key)
		if stated == "" {
			continue
		}
		line := strings.Replace(key, ".", ":\n  ", 1) + ": " + stated
		if slices.Contains(ruleKeys, key) {
			line = "    " + line
		}
		got := mustLoad(t, oneRule+line)
		got.Rules[0].Min.Implied = true
		wantEqual(t, got, defaults)
	}
	inCode := append(keysOf("", newLoader("").fields()), ruleKeys...)
	wantEqual(t, slices.Sorted(slices.Values(documented)), slices.Sorted(slices.Values(inCode)))
}

func TestManualExamplesLoad(t *testing.T) {
	t.Setenv("STOCKGATE_DB_PASSWORD", "pw")
	examples := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(readFile(t, manual), -1)
	if len(examples) == 0 {
		t.Fatal("the manual has no example")
	}
	for _, example := range examples {
		mustLoad(t, example[1])
	}
}
