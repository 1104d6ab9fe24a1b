package setup

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"stockgate/internal/commands/suggest"
	"stockgate/internal/common/catalog"
	"stockgate/internal/common/database"
	"stockgate/internal/common/plain"
	"stockgate/rules"
	"stockgate/rules/schema"
)

// proxyPasswordEnv is where the drafted file takes the password of the proxy's account from.
const proxyPasswordEnv = "STOCKGATE_DB_PASSWORD"

func (d *Draft) comment(text string) { fmt.Fprintf(&d.protect, "  # %s\n", plain.Text(text)) }

func (d *Draft) heading(text string) {
	d.protect.WriteString("\n")
	d.comment(text)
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
		list = " []"
	}
	return fmt.Sprintf(`# Written by stockgate init. Every rule is in observe mode: the proxy records
# what it would have refused, and changes nothing for the app. To enforce a
# rule, delete its mode line, or write the mode that the comment there names.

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
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	_, err = file.WriteString(d.YAML(account))
	if err = errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

// tablesRead lists the tables that the proxy's account must be able to read.
func tablesRead(all []rules.Rule) []rules.TableName {
	names := schema.TablesOf(all)
	for _, r := range all {
		for _, name := range slices.Concat(catalog.TablesIn(r.Total, r.Table.Schema), catalog.TablesIn(r.Where, r.Table.Schema), catalog.TablesIn(r.Min.SQL, r.Table.Schema), catalog.TablesIn(r.Max.SQL, r.Table.Schema)) {
			if !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names
}

// Grants returns the statements that give an account what the rules and the default lock store need.
func (d *Draft) Grants(account string) (grants []string) {
	grant := func(privileges, object string) {
		if statement := fmt.Sprintf("GRANT %s ON %s TO %s;", privileges, object, suggest.SQLName(account)); !slices.Contains(grants, statement) {
			grants = append(grants, statement)
		}
	}
	read := tablesRead(d.Rules)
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
	lines := []string{fmt.Sprintf("Wrote %s with %s in observe mode.", path, plain.Count(len(d.Rules), "rule"))}
	for _, title := range d.Shops {
		lines = append(lines, "The tables are those of "+title+".")
	}
	switch {
	case len(d.Shops) > 0:
	case !d.sawLog:
		lines = append(lines, "This is no shop that stockgate knows. For better rules, give init a general log that covers a purchase.")
	case len(d.Rules) == 0:
		lines = append(lines, "The log shows nothing to protect in this database. It must cover a purchase.")
	default:
		lines = append(lines, "The rules are guesses. Read them, and delete those that guard nothing scarce.")
	}
	lines = append(lines, "", "1. Create the proxy's account, with a password of your choice:", "",
		"   CREATE USER "+suggest.SQLName(account)+" IDENTIFIED BY '...';")
	for _, statement := range d.Grants(account) {
		lines = append(lines, "   "+statement)
	}
	config := " --config " + shellWord(path)
	lines = append(lines, "", "2. Start the proxy, and point the app at "+d.listen()+":", "",
		"   export "+proxyPasswordEnv+"=...", "   stockgate check"+config, "   stockgate serve"+config,
		"", "3. After some sales, see what the rules would have refused:", "", "   stockgate audit observed"+config)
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
