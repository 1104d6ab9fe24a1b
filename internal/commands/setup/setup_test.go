package setup

import (
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"testing"

	"gopkg.in/yaml.v3"

	"stockgate/examples/shops"
	"stockgate/internal/common/config"
	"stockgate/rules"
)

func TestDSNs(t *testing.T) {
	for dsn, want := range map[string]string{
		"u:p@/ss@tcp(db:1)/shop":            "tcp db:1 u p@/ss shop false",
		"u@unix(/run/my.sock)/shop":         "unix /run/my.sock u other shop false",
		"u@tcp(db)/shop?tls=true":           "tcp db:3306 u other shop true",
		"mysql://u:p%40%2F@[::1]/my%20shop": "tcp [::1]:3306 u p@/ my shop false",
	} {
		got, err := ParseDSN(dsn, "other")
		if text := fmt.Sprintln(got.Address.Network, got.Address.Address, got.User, got.Password, got.Database, got.TLS != nil); err != nil || text != want+"\n" {
			t.Errorf("%s: got %s, %v", dsn, text, err)
		}
	}
	for _, dsn := range []string{"u:secret", "u:secret/shop", "u:secret@db/shop", "u:a@secret/shop", "u:secret@tcp(db)/", "u:a/secret@tcp(db)",
		"mysql://u:1/secret@db/shop", "mysql://u:a@1#secret@db/shop", "mysql://u:secret%@db/shop", "mysql://u:secret@db/shop?tls=maybe"} {
		if _, err := ParseDSN(dsn, ""); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v, want an error without the password", dsn, err)
		}
	}
}

func TestEveryShippedRuleMovesToOtherNames(t *testing.T) {
	const database, prefix = "my ${db}: #1", "x-y_"
	files, _ := fs.Glob(shops.Files, "*.yaml")
	if !slices.Equal(files, []string{"opencart.yaml", "vendure.yaml"}) {
		t.Fatalf("want only the rules that have run on their shop, got %v", files)
	}
	for _, name := range files {
		s, err := readShop(name)
		var file struct{ Protect []yaml.Node }
		if err != nil || yaml.Unmarshal([]byte(s.text), &file) != nil || strings.ContainsAny(s.title, "#\n") {
			t.Fatalf("%s: %v, or its first line names no shop", name, err)
		}
		text := "protect:\n"
		for i := range file.Protect {
			adapted, err := s.adapt(&file.Protect[i], database, prefix)
			if text += adapted; err != nil {
				t.Fatal(err)
			}
		}
		cfg, err := config.ParseRules(text)
		if err != nil {
			t.Fatalf("%v in:\n%s", err, text)
		}
		var want []rules.TableName
		for _, table := range s.tables {
			want = append(want, rules.TableName{Schema: database, Name: prefix + strings.TrimPrefix(table.Name, s.prefix)})
		}
		if !slices.Equal(tablesRead(cfg.Rules), want) || slices.ContainsFunc(cfg.Rules, func(r rules.Rule) bool { return r.Enforced() }) ||
			strings.Count(text, "  # ") != strings.Count(s.text, "  # ") {
			t.Errorf("%s: want the tables %v, observe mode and every comment in:\n%s", name, want, text)
		}
	}
}
