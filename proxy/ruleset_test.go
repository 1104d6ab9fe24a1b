package proxy

import (
	"testing"
	"time"

	"stockgate/internal/testbed"
)

func TestRulesFollowViewsRoutinesAndRenames(t *testing.T) {
	server, app, _ := startShop(t)
	watched := func(name string) bool { return server.rules.current.Load().MayName([]byte(name)) }
	run := func(statement string) {
		_, err := app.ExecContext(t.Context(), statement)
		must(t, err)
	}
	for _, step := range []struct{ ddl, name string }{
		{"CREATE VIEW shelf AS SELECT * FROM stock", "shelf"},
		{"CREATE PROCEDURE clear() UPDATE shelf SET qty = 0", "clear"},
		{"RENAME TABLE stock TO old", "old"},
		{"ALTER TABLE old RENAME TO stock", "shelf"},
	} {
		if run(step.ddl); !watched(step.name) {
			t.Errorf("the rules do not know of %s after %s", step.name, step.ddl)
		}
	}
	if watched("old") {
		t.Error("the rules still know of a name that has gone")
	}

	before := server.rules.current.Load()
	direct := testbed.Open(t, testbed.Databases(t)[1].DSN(before.cfg.Backend.Address.Address, before.cfg.Rules[0].Table.Schema, ""))
	_, err := direct.ExecContext(t.Context(), "CREATE VIEW behind AS SELECT * FROM stock")
	must(t, err)
	for deadline := time.Now().Add(time.Minute); !watched("behind"); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the scan did not find a view that was made directly")
		}
	}
}
