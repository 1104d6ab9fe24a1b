package main

import (
	"strings"
	"testing"

	"stockgate/examples/sale"
	"stockgate/internal/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

// flashsale runs the command, and returns its output with runs of white space made one space.
func flashsale(t *testing.T, args ...string) (string, error) {
	var out strings.Builder
	command := newCommand()
	command.SetArgs(args)
	command.SetOut(&out)
	command.SetErr(&out)
	err := command.ExecuteContext(t.Context())
	return strings.Join(strings.Fields(out.String()), " "), err
}

func TestEachRunStartsFromAFreshStock(t *testing.T) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		dsn := db.DSN(db.Addr, "", "")
		admin := testbed.Open(t, dsn)
		t.Cleanup(func() {
			if _, err := admin.Exec("DROP DATABASE IF EXISTS " + sale.Database); err != nil {
				t.Error(err)
			}
		})
		for app := range apps {
			for _, way := range []string{"--prepared", "--via=" + db.Addr} {
				out, err := flashsale(t, app, "--dsn", dsn, "--stock=7", "--buyers=1", way)
				if want := "stock 7 sold 7 left 0 oversold 0 told sold out 1 refused 0"; err != nil || !strings.HasPrefix(out, want) {
					t.Errorf("%s %s printed %q with the error %v, want %q", app, way, out, err, want)
				}
			}
		}
	})
}

func TestMistakesAreNamedWithoutThePassword(t *testing.T) {
	db := testbed.Databases(t)[0]
	for _, test := range []struct{ app, dsn, want string }{
		{"bakery", "", "choose warehouse, voucher or checkout"},
		{"voucher", "", "--dsn is required"},
		{"voucher", "app:secret/", "not of the form"},
		{"voucher", "app:secret@" + db.Addr + "/", "not of the form"},
		{"voucher", "app:secret@tcp(" + db.Addr + ")/shop", "only in the database " + sale.Database},
	} {
		out, err := flashsale(t, test.app, "--dsn", test.dsn)
		if err == nil || !strings.Contains(out, test.want) || strings.Contains(out, "secret") {
			t.Errorf("%s with %q printed %q, want an error with %q and no password", test.app, test.dsn, out, test.want)
		}
	}
}
