package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestKeyRules(t *testing.T) {
	const rule = "protect:\n  - key: 'stock:*'\n"
	loadText := func(text string) (*Config, error) {
		path := filepath.Join(t.TempDir(), "c.yaml")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return Load(path)
	}
	alone, err := loadText(rule + "    field: qty\n")
	if err != nil || alone.ServesMySQL || !alone.ServesRedis || alone.Locks.Server != &alone.Redis.Backend || alone.Keys[0].Name() != "redis.stock:*.qty" {
		t.Errorf("key rules alone: %+v, %v", alone, err)
	}
	both, err := loadText(rule + "  - {table: shop.stock, column: qty}\n")
	if err != nil || !both.ServesMySQL || !both.ServesRedis || both.Locks.Store != "mysql" || len(both.AllRules()) != 2 {
		t.Errorf("both kinds: %+v, %v", both, err)
	}
	for text, want := range map[string]string{
		rule + "    max: other + 1":                       "3: max: a bound of a key is a number or none",
		rule + "    table: a.b":                           "3: table: a key rule does not take this key",
		rule + "  - key: 'stock:*'":                       "3: key: an earlier rule already covers",
		"protect:\n  - key: 'a[1'":                        "2: key: expected a key or a pattern",
		rule + "redis:\n  listen: 0.0.0.0:6380":           "4: redis.listen: the address is not on loopback, so redis.accounts must list",
		rule + "redis:\n  listen: 127.0.0.1:6379":         "4: redis.listen: the address is also redis.address",
		"protect:\n  - {table: a.b, column: c, field: d}": "2: field: a column rule does not take this key",
	} {
		if _, err := loadText(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s\n got %v\nwant %s", text, err, want)
		}
	}
}
