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
		file := oneRule
		if key == "check_at" {
			file = strings.Replace(oneRule, "column: qty", "total: SUM(qty)", 1)
		}
		defaults := mustLoad(t, file)
		defaults.ServesRedis = strings.HasPrefix(key, "redis.") // any such key starts that listener
		got := mustLoad(t, file+line)
		got.Rules[0].Min.Implied = true
		wantEqual(t, got, defaults)
	}
	inCode := append(keysOf("", newLoader("").fields()), ruleKeys...)
	wantEqual(t, slices.Sorted(slices.Values(documented)), slices.Sorted(slices.Values(inCode)))
}
