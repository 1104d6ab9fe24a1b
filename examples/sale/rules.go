package sale

import (
	"fmt"
	"strings"

	"gopkg.in/yaml.v3"
)

// Database is the database that the examples' stockgate.yaml files name.
const Database = "stockgate_example"

// Settings changes keys of a rule. Each value is a YAML scalar; an empty one removes its key.
type Settings map[string]string

// Rules returns, as YAML, the list under protect in the app's stockgate.yaml, for
// tables installed in database. The nth Settings applies to the nth rule, and the
// first rule is always the stock's.
func (a App) Rules(database string, changes ...Settings) (string, error) {
	var file struct{ Protect []map[string]yaml.Node }
	text := strings.ReplaceAll(a.Config, Database+".", database+".")
	if err := yaml.Unmarshal([]byte(text), &file); err != nil {
		return "", fmt.Errorf("read the %s rules: %w", a.Name, err)
	}
	if len(changes) > len(file.Protect) {
		return "", fmt.Errorf("settings for %d rules, but %s has %d", len(changes), a.Name, len(file.Protect))
	}
	for i, settings := range changes {
		for key, value := range settings {
			if value == "" {
				delete(file.Protect[i], key)
			} else {
				file.Protect[i][key] = yaml.Node{Kind: yaml.ScalarNode, Value: value}
			}
		}
	}
	rules, err := yaml.Marshal(file.Protect)
	return string(rules), err
}
