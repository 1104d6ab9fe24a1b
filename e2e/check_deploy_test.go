package e2e

import (
	"os"
	"strings"
	"testing"

	"gopkg.in/yaml.v3"

	"stockgate/internal/testbed"
)

func TestCheckPassesTheShippedConfigurations(t *testing.T) {
	t.Parallel()
	read := func(path string) string {
		text, err := os.ReadFile("../" + path)
		must(t, err)
		return string(text)
	}
	var configMap struct{ Data map[string]string }
	must(t, yaml.Unmarshal([]byte(read("examples/deploy/kubernetes.yaml")), &configMap))
	db := testbed.Databases(t)[0]
	shop, _ := db.Schema(t, "CREATE TABLE stock (id INT PRIMARY KEY, qty INT)")
	here := strings.NewReplacer("shop.stock", shop+".stock", "127.0.0.1:3306", db.Addr,
		"  user: stockgate", "  #", "backend:\n", "backend:\n  user: "+db.User+"\n")
	for name, text := range map[string]string{
		"sample":     read("config.yaml"),
		"manual":     opsMatches(t, "../docs/configuration.md", "(?s)```yaml\n(.*?)```")[0][1],
		"compose":    read("examples/deploy/compose/stockgate/config.yaml"),
		"kubernetes": configMap.Data["config.yaml"],
	} {
		path := t.TempDir() + "/" + name + ".yaml"
		must(t, os.WriteFile(path, []byte(here.Replace(text)), 0o600))
		env := []string{"STOCKGATE_DB_ADDRESS=" + db.Addr, "STOCKGATE_DB_PASSWORD=" + db.Password}
		wantText(t, runStockgateWith(t, env, 0, "check", "--config", path), "1 rule checked, 0 errors")
	}
}
