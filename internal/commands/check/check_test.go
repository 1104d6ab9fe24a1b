package check

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"stockgate/internal/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

func TestAWrongPasswordSaysWhereItCameFrom(t *testing.T) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		shop, _ := db.Schema(t, "CREATE TABLE stock (id INT PRIMARY KEY, qty INT)")
		for password, inspectorAtFault := range map[string]bool{db.Password: true, "wrong": false} {
			path := filepath.Join(t.TempDir(), "stockgate.yaml")
			text := fmt.Sprintf("backend: {address: %q, user: %q, password: %q}\nlocks: {store: local}\n"+
				"protect: [{table: %s.stock, column: qty}]", db.Addr, db.User, password, shop)
			if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
			for range 12 { // MariaDB's error for an unknown account depends on the name
				report := Run(t.Context(), path, Options{Timeout: time.Minute, Inspector: testbed.Name("dba"), InspectorPassword: "wrong"})
				if report.Errors != 1 || strings.Contains(report.Findings[0].Cause, InspectorPasswordEnv) != inspectorAtFault {
					t.Errorf("with the inspector at fault = %t, got %v", inspectorAtFault, report.Findings)
				}
			}
		}
	})
}
