package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"gopkg.in/yaml.v3"

	"stockgate/internal/common/config"
)

var shopNames = []string{"opencart", "openmage", "prestashop", "vendure", "woocommerce", "zencart"}

func shopFile(name string) string { return filepath.Join("..", "examples", "shops", name) }

func TestShopConfigsLoad(t *testing.T) {
	t.Setenv("STOCKGATE_DB_USER", "stockgate")
	t.Setenv("STOCKGATE_DB_PASSWORD", "secret")
	for _, shop := range shopNames {
		if _, err := config.Load(shopFile(shop + ".yaml")); err != nil {
			t.Error(err)
		}
	}
}

// TestShops plays each shop's races, directly and under the rules in its shipped file.
func TestShops(t *testing.T) {
	for _, shop := range shopNames {
		paths, err := filepath.Glob(shopFile(shop + "_*.race"))
		if err != nil || len(paths) == 0 {
			t.Fatalf("no races for %s: %v", shop, err)
		}
		for _, path := range paths {
			t.Run(strings.TrimSuffix(filepath.Base(path), ".race"), func(t *testing.T) { playShopRace(t, shop, path) })
		}
	}
}

func playShopRace(t *testing.T, shop, path string) {
	script, err := readRaceScript(path)
	must(t, err)
	if !script.unprotected {
		t.Fatal("the script does not show the race without the proxy")
	}
	script.rules = shopRules(t, shop, script)
	var runs sync.WaitGroup
	for _, variant := range script.variants() {
		runs.Go(func() {
			t.Run(strings.Join(variant.tags, "-"), func(t *testing.T) {
				if err := playScript(t, script, variant, *scriptPatience); err != nil {
					t.Error(err)
				}
			})
		})
	}
	runs.Wait()
}

// shopRules returns the shipped rules for the tables that the script makes.
// A script that repeats over modes sets the mode of those that name none.
func shopRules(t *testing.T, shop string, script *raceScript) string {
	text, err := os.ReadFile(shopFile(shop + ".yaml"))
	must(t, err)
	var file struct{ Protect []map[string]yaml.Node }
	must(t, yaml.Unmarshal(text, &file))
	for _, rule := range file.Protect {
		// The rule that holds an anchor may be left out below.
		for key, value := range rule {
			if value.Alias != nil {
				rule[key] = yaml.Node{Kind: yaml.ScalarNode, Value: value.Alias.Value}
			}
		}
		if rule["mode"].Value == "" && slices.ContainsFunc(script.variants(), func(v scriptVariant) bool { return v.has("lock") }) {
			rule["mode"] = yaml.Node{Kind: yaml.ScalarNode, Value: "$mode"}
		}
	}
	rules, err := yaml.Marshal(slices.DeleteFunc(file.Protect, func(rule map[string]yaml.Node) bool {
		create := "CREATE TABLE " + strings.TrimPrefix(rule["table"].Value, scriptSchema+".") + " "
		return !slices.ContainsFunc(script.setup, func(line scriptLine) bool { return strings.HasPrefix(line.text, create) })
	}))
	must(t, err)
	return string(rules)
}
