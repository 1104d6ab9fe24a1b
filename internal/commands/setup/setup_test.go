package setup

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"stockgate/internal/common/catalog"
	"stockgate/internal/common/config"
	"stockgate/rules"
	"stockgate/rules/schema"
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

func TestDualIsNoTable(t *testing.T) {
	const limit = "(SELECT 5 FROM DUAL WHERE EXISTS (SELECT 1 FROM settings))"
	cfg, err := config.ParseRules("protect:\n  - {table: shop.stock, column: qty, max: " + limit + "}\n")
	if err != nil {
		t.Fatal(err)
	}
	grants := strings.Join((&Draft{Rules: cfg.Rules}).Grants("proxy"), "\n")
	if strings.Contains(grants, "DUAL") || !strings.Contains(grants, "`shop`.`settings`") {
		t.Errorf("want a grant on settings and none on DUAL, got:\n%s", grants)
	}
	if got, want := schema.Qualified(limit, "shop"), strings.Replace(limit, "settings", "`shop`.settings", 1); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestEveryShippedRuleMovesToOtherNames(t *testing.T) {
	const database, prefix = "my ${db}: #1", "x-y_"
	known, err := knownShops()
	if err != nil {
		t.Fatal(err)
	}
	for _, s := range slices.DeleteFunc(known, func(s *shop) bool { return s.protect == nil }) {
		for _, enforce := range []bool{false, true} {
			text := "protect:\n"
			for _, rule := range s.protect {
				adapted, err := s.adapt(rule, database, prefix, enforce)
				if text += adapted; err != nil || strings.Count(adapted, "  # ") != strings.Count(rule.HeadComment, "# ") {
					t.Fatalf("%s: %v, or a comment is missing from:\n%s", s.Title, err, adapted)
				}
			}
			cfg, err := config.ParseRules(text)
			if err != nil {
				t.Fatalf("%v in:\n%s", err, text)
			}
			unmoved := func(table rules.TableName) bool {
				name, moved := strings.CutPrefix(table.Name, prefix)
				return !moved || table.Schema != database || !slices.Contains(s.names, s.Prefix+name)
			}
			if slices.ContainsFunc(catalog.TablesRead(cfg.Rules), unmoved) || slices.ContainsFunc(cfg.Rules, func(r rules.Rule) bool { return r.Enforced() != enforce }) {
				t.Errorf("%s: want every table renamed, and every rule enforced: %t, in:\n%s", s.Title, enforce, text)
			}
		}
	}
}
