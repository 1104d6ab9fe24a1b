package setup

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"stockgate/internal/commands/suggest"
	"stockgate/internal/common/catalog"
	"stockgate/internal/common/config"
	"stockgate/internal/common/database"
	"stockgate/internal/common/plain"
)

// proxyPasswordEnv is where the drafted file takes the password of the proxy's account from.
const proxyPasswordEnv = "STOCKGATE_DB_PASSWORD"

func (d *Draft) comment(text string) { fmt.Fprintf(&d.protect, "  # %s\n", plain.Text(text)) }

func (d *Draft) heading(text string) {
	d.protect.WriteString("\n")
	d.comment(text)
}

// note says something in the file, and again once that is written.
func (d *Draft) note(text string) {
	d.comment(text)
	d.Notes = append(d.Notes, text)
}

func (d *Draft) listen() string {
	if strings.HasSuffix(d.Address.Address, ":3307") {
		return "127.0.0.1:3308"
	}
	return "127.0.0.1:3307"
}

// YAML returns the configuration for a proxy that logs in as account. It has no password.
func (d *Draft) YAML(account string) string {
	security, list := "", ""
	if d.TLS != nil && d.TLS.InsecureSkipVerify {
		security = "  tls: unverified\n"
	} else if d.TLS != nil {
		security = "  tls: verify\n"
	}
	if len(d.Rules) == 0 {
		list = " [] # stockgate rehearse finds the rules"
	}
	return fmt.Sprintf(`# Written by stockgate init. In observe mode the proxy records what a rule would
# have refused, and changes nothing for the app. To enforce such a rule, delete
# its mode line, or write the mode that the comment there names.

# Point the app here. It logs in with its own account, as before.
listen: %s

backend:
  address: %s
  # The proxy's own account. Its password comes from the environment.
  user: %s
  password: ${%s}
%s
audit:
  path: audit.jsonl

# Health checks, metrics and the live page.
# admin:
#   listen: 127.0.0.1:9307

protect:%s%s`, d.listen(), suggest.Scalar(d.Address.Address), suggest.Scalar(account), proxyPasswordEnv, security, list, "\n"+strings.TrimPrefix(d.protect.String(), "\n"))
}

// Create writes the configuration to a new file. It fails if anything is at path, a link included.
func (d *Draft) Create(path, account string) error {
	return config.Create(path, d.YAML(account), 0o644)
}

// Grants returns the statements that give an account what the rules and the default lock store need.
// With no rule that is any table, since a rehearsal reads the rows that a checkout writes.
func (d *Draft) Grants(account string) (grants []string) {
	grant := func(privileges, object string) {
		if statement := fmt.Sprintf("GRANT %s ON %s TO %s;", privileges, object, suggest.SQLName(account)); !slices.Contains(grants, statement) {
			grants = append(grants, statement)
		}
	}
	if d.Rules == nil {
		grant("SELECT", database.Ident(d.Database)+".*")
	}
	read := catalog.TablesRead(d.Rules)
	for _, name := range read {
		grant("SELECT", database.Ident(name.Schema, name.Name))
	}
	for _, r := range d.Rules {
		if name := r.Orders; name.Name != "" && !slices.Contains(read, name) {
			grant("REFERENCES", database.Ident(name.Schema, name.Name))
		}
	}
	grant("SELECT, INSERT, UPDATE, DELETE, CREATE", "`stockgate`.*")
	return grants
}

// PrintSteps says what was written to path, and what to do next.
func (d *Draft) PrintSteps(w io.Writer, path, account string) error {
	how, outcome, report := "in observe mode", "would have refused", "observed"
	if d.Enforce && d.Rules != nil {
		how, outcome, report = "enforced", "have refused", "refusals"
	}
	written := plain.Count(len(d.Rules), "rule") + " " + how
	if d.Rules == nil {
		written = "no rules yet"
	}
	lines := append([]string{fmt.Sprintf("Wrote %s with %s.", path, written)}, d.Notes...)
	if !d.knowsShop {
		lines = append(lines, "This is no shop that stockgate knows.")
	}
	if d.Guesses != nil {
		lines = append(lines, fmt.Sprintf("It has %s as comments. A wrong rule can fail every checkout, so enforce none untried.", plain.Count(len(d.Guesses), "candidate")))
	}
	lines = append(lines, "", "1. Create the proxy's account, with a password of your choice:", "",
		"   CREATE USER "+suggest.SQLName(account)+" IDENTIFIED BY '...';")
	for _, statement := range d.Grants(account) {
		lines = append(lines, "   "+statement)
	}
	config := " --config " + shellWord(path)
	password := "   export " + proxyPasswordEnv + "=..."
	if d.Rules == nil {
		lines = append(lines, "", "2. On a staging shop, point the app at "+d.listen()+", and find the rule with a few purchases:", "",
			password, "   stockgate rehearse"+config)
	} else {
		lines = append(lines, "", "2. Start the proxy, and point the app at "+d.listen()+":", "",
			password, "   stockgate check"+config, "   stockgate serve"+config,
			"", "3. After some sales, see what the rules "+outcome+":", "", "   stockgate audit "+report+config)
	}
	for i, line := range lines {
		lines[i] = plain.Text(line)
	}
	_, err := fmt.Fprintln(w, strings.Join(lines, "\n"))
	return err
}

func shellWord(text string) string {
	if strings.ContainsAny(text, " \t'\"\\$`&|;<>()*?[]{}#~!") {
		return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
	}
	return text
}
