package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestOneMistakeGivesOneProblem(t *testing.T) {
	const oncePer = "protect:\n  - table: shop.orders\n    once_per: [a, b]\n"
	for _, c := range []struct{ text, want string }{
		{"", "1: the file is empty"},
		{"listen: 127.0.0.1:1", "1: protect: no rules are listed"},
		{"protcet: []", `1: unknown key "protcet"; did you mean "protect"?`},
		{"protect:\n  table: a.b", "1: protect: expected a list of rules"},
		{"protect:\n  - a.b", "2: expected keys with values"},
		{"protect:\n  - column: c", "2: the rule needs a table"},
		{"protect:\n  - table: a.b", "2: the rule needs a column"},
		{"protect:\n  - table: a.b\n    Colum: c", `3: unknown key "Colum"; did you mean "column"?`},
		{"protect:\n  - table: stock\n    column: c", `2: table: "stock" is not a table with its database`},
		{"protect: &a [*a]", "1: the file has more than 200000 keys and values"},
		{"protect: [{table: a.b, once_per: 'a, b'}]", "1: once_per: write a list in brackets"},
		{"protect: [{table: a.b, once_per: [a, A]}]", `1: once_per: "A" is listed twice`},
		{oneRule + "    mode: lok", `4: mode: "lok" is not a valid value; did you mean "lock"?`},
		{oneRule + "    mode: [lock]", "4: mode: expected a single value"},
		{oneRule + "    zero_rows: true", `4: zero_rows: "true" is not a valid value; the choices are`},
		{oneRule + "    column: n", "4: column is set twice; the first is on line 3"},
		{oneRule + "    once_per: [a]", "4: a rule has either column or once_per"},
		{oneRule + "    min: 5\n    max: 4.5", "4: min: 5 is above the max of 4.5"},
		{oneRule + "    max: -1", "4: max: -1 is below the default min of 0"},
		{oneRule + "    max: false", `4: max: "false" is not a number`},
		{oneRule + "    max: 1e40", `4: max: "1e40" is not a decimal number with at most 35 digits`},
		{oneRule + "    min:", `4: min: "" is not a number`},
		{oneRule + "    step: 0.0", "4: step: a purchase cannot change the column by 0"},
		{oneRule + "    step: one", `4: step: "one" is not a number`},
		{oneRule + "    version: QTY", "4: version: this is the protected column"},
		{oneRule + "    orders: sales", `4: orders: "sales" is not none or a table with its database`},
		{oneRule + "    orders: [a.b, a.c]", "4: orders: expected a single value"},
		{oneRule + "    orders: shop.stock", "4: orders: this is the protected table itself"},
		{oncePer + "    orders: shop.sales", "4: orders: a once_per rule does not take this key"},
		{oneRule + "    where: !deleted", "4: where: YAML drops a first word"},
		{oneRule + "    where: ! deleted", "4: where: YAML drops a first word"},
		{oneRule + "    hold: 5", `4: hold: "5" has no unit`},
		{oneRule + "    hold: -1s", `4: hold: "-1s" is not a duration from 1ms`},
		{oneRule + "  - {table: shop.stock, column: QTY, mode: observe}", "4: the rule on line 2 already covers"},
		{oncePer + "  - {table: shop.orders, once_per: [B, a]}", "4: the rule on line 2 already covers"},
		{oncePer + "    step: -1", "4: step: a once_per rule does not take this key"},
		{oneRule + "---\nlisten: :1", "4: a second YAML document"},
		{oneRule + "   mode: lock\n\n\n", "4: not valid YAML"},
		{oneRule + "\tmode: lock\n\n", "4: not valid YAML: the line is indented with a tab"},
		{"```yaml\n" + oneRule + "```\n", "1: not valid YAML: the line is a Markdown code fence"},
		{oneRule + "    where: 'a\n\n\n", "4: not valid YAML"},
		{oneRule + "# caf\xe9 au lait\n\n", "4: not valid YAML: the text is not UTF-8"},
		{"listen:\u00a0/a\n" + oneRule, "1: not valid YAML: the line has a no-break space"},
		{oneRule + "accounts: [${USER}]", "put ${VAR} in quotes"},
		{oneRule + strings.Repeat("#\n", 1<<19), "1: the file is larger than 1 MiB"},
		{oneRule + "listen: 3307", `4: listen: "3307" is not host:port`},
		{oneRule + "listen: 127.0.0.1:65536", "4: listen: \"127.0.0.1:65536\" is not host:port"},
		{oneRule + "listen: :3307", "4: listen: the address is not on loopback"},
		{oneRule + "listen: 0.0.0.0:3307\naccounts:", "4: listen: the address is not on loopback"},
		{oneRule + "listen: 0.0.0.0:3307\naccounts: []", "5: accounts: the list is empty"},
		{oneRule + "listen: 127.0.0.1:3306", "4: listen: the address is also backend.address"},
		{oneRule + "listen: /a\nallow: 10.0.0.0/8", "5: allow: networks mean nothing"},
		{oneRule + "admin: {listen: '127.0.0.1:3307'}", "4: admin.listen: the address is also listen"},
		{oneRule + "allow:\n  - 10.0.0.0/8\n  - 10.0.0.0/33", `6: allow: "10.0.0.0/33" is not an IP address`},
		{oneRule + "locks: redis", "4: locks: expected keys with values"},
		{oneRule + "locks:\n  leese: 1s", `5: unknown key "locks.leese"; did you mean "lease"?`},
		{oneRule + "locks:\n  url: cache:6379", "5: locks.url: the value is not a URL"},
		{oneRule + "limits:\n  connections: 4,000", `5: limits.connections: "4,000" is not a whole number`},
		{oneRule + "audit:\n  max_size: 100", `5: audit.max_size: "100" is not a size from 1KiB`},
		{oneRule + "audit:\n  max_size: 1M", `5: audit.max_size: "1M" is not a size such as`},
		{oneRule + "audit:\n  keep: 0", "5: audit.keep: write all"},
		{oneRule + "backend:\n  password: ${NOT_SET_}", "5: backend.password: the environment variable NOT_SET_ is not set"},
		{oneRule + "backend:\n  password: $PATH", "5: backend.password: an environment variable needs braces"},
		{oneRule + "backend:\n  user: ${U:-a}", "5: backend.user: ${ must start a variable"},
		{oneRule + "backend: {address: /a, tls: verify}", "4: backend.tls: backend.address has no host name"},
		{oneRule + "backend: {tls: {ca: load.go}}", "4: backend.tls.ca: the file has no PEM certificate"},
		{oneRule + "backend: {tls: {ca: absent.pem}}", `4: backend.tls.ca: cannot read "absent.pem": no such file`},
		{oneRule + "tls: {require: yes}", "4: tls.require: TLS cannot be required without"},
		{oneRule + "tls: {cert: a.pem}", "4: tls: cert and key go together"},
		{oneRule + "tls: {cert: load.go, key: load.go}", "4: tls.cert: failed to find any PEM data"},
	} {
		problems := problemsOf(t, c.text)
		if got := fmt.Sprintf("%d: %s", problems[0].Line, problems[0].Cause); len(problems) != 1 || !strings.Contains(got, c.want) {
			t.Errorf("%.200q:\n got %v\nwant %s", c.text, problems, c.want)
		}
	}
}

func TestMistakesComeTogetherInOrder(t *testing.T) {
	var got []int
	for _, p := range problemsOf(t, "listen: :1\nlocks:\n  hold: 5\n  stor: x\n"+oneRule+"    step: 0\n    mode: x\n") {
		got = append(got, p.Line)
	}
	wantEqual(t, got, []int{1, 3, 4, 8, 9})
}

func TestNoMessageQuotesAPassword(t *testing.T) {
	t.Setenv("PW", "hunter2")
	for _, text := range []string{
		"backend:\n  password: *hunter2",
		"backend:\n  password: !hunter2",
		"backend:\n  password: &hunter2",
		"backend:\n  password: [hunter2]",
		"backend:\n  password: {hunter2}",
		"backend:\n  password: @hunter2",
		"backend:\n  password: \"hunter2\\q\"",
		"backend:\n  password: a${hunter2}",
		"backend:\n  password: ${hunter2",
		"backend:\n  password:hunter2",
		"backend:\n  pasword: hunter2",
		"backend:\n  password: hunter2\n  password: hunter2",
		"backend: {password:hunter2}",
		"backend: {password=hunter2}",
		"backend: {password: a,hunter2}",
		"backend: {password: a,b,hunter2}",
		"backend:\n  address: db:1\n    password:hunter2",
		"backend:\n  address: app:hunter2@tcp(db:3306)/shop",
		"backend:\n  address: ${PW}",
		"backend: mysql://app:hunter2@db",
		"locks:\n  url: redis://:hunter2%zz@cache",
		"locks:\n  url: redis://:hunter2/x@cache",
		"locks:\n  url: http://:${PW}@cache",
		"locks:\n  store: redis://:hunter2@cache",
		"tls:\n  cert: load.go\n  key: -----BEGIN PRIVATE KEY----- hunter2",
	} {
		if got := problemsOf(t, oneRule+text).Error(); strings.Contains(got, "hunter2") {
			t.Errorf("%q: %s", text, got)
		}
	}
}
