package e2e

import (
	"cmp"
	"database/sql"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"gopkg.in/yaml.v3"

	"stockgate/internal/testbed"
)

// scriptSchema is the name by which a script knows its own fresh schema.
const scriptSchema = "shop"

// scriptStage is what one run of a script plays on: a schema, accounts and proxies.
type scriptStage struct {
	t        *testing.T
	script   *raceScript
	variant  scriptVariant
	db       *testbed.Database
	schema   string
	admin    *sql.DB
	accounts map[string]string // the script's name to the server's
	proxies  map[int]*scriptProxy
}

func newScriptStage(t *testing.T, script *raceScript, variant scriptVariant) (*scriptStage, error) {
	s := &scriptStage{t: t, script: script, variant: variant, accounts: map[string]string{}, proxies: map[int]*scriptProxy{}}
	databases := testbed.Databases(t)
	s.db = databases[slices.IndexFunc(databases, func(db *testbed.Database) bool { return variant.has(string(db.Flavor)) })]
	s.schema, s.admin = s.db.Schema(t)
	s.admin.SetMaxOpenConns(1) // so that a SET in the setup holds for the rest of it
	for _, line := range script.setup {
		if !line.when.hold(variant) {
			continue
		}
		if _, err := s.admin.Exec(s.expand(line.text)); err != nil {
			return nil, line.errorf("%w", err)
		}
	}
	for _, line := range script.accounts {
		if !line.when.hold(variant) {
			continue
		}
		if err := s.grant(line.text); err != nil {
			return nil, line.errorf("%w", err)
		}
	}
	return s, s.startProxies()
}

// grant carries out "name: privileges", and makes the account on its first line.
func (s *scriptStage) grant(text string) error {
	name, privileges, _ := strings.Cut(text, ":")
	if s.accounts[name] == "" {
		user := testbed.Name(name)
		if _, err := s.admin.Exec(fmt.Sprintf("CREATE USER '%s' IDENTIFIED BY '%s'", user, s.db.Password)); err != nil {
			return err
		}
		s.accounts[name] = user
		s.t.Cleanup(func() {
			if _, err := s.admin.Exec(fmt.Sprintf("DROP USER '%s'", user)); err != nil {
				s.t.Error(err)
			}
		})
	}
	if !strings.Contains(privileges, " ON ") {
		privileges += " ON " + scriptSchema + ".*"
	}
	_, err := s.admin.Exec(fmt.Sprintf("GRANT %s TO '%s'", s.expand(privileges), s.accounts[name]))
	return err
}

func (s *scriptStage) startProxies() error {
	for _, spec := range s.script.conns {
		if spec.proxy == 0 || s.proxies[spec.proxy] != nil || s.variant.has(tagUnprotected) {
			continue
		}
		cfg, err := s.proxyConfig()
		if err != nil {
			return err
		}
		if s.proxies[spec.proxy], err = startScriptProxy(s.t, cfg); err != nil {
			return fmt.Errorf("start proxy %d: %w", spec.proxy, err)
		}
	}
	return nil
}

// restartProxy puts a new proxy, with a new audit log, in the place of the first.
func (s *scriptStage) restartProxy() error {
	if s.proxies[1] == nil {
		return nil
	}
	if err := s.proxies[1].stop(); err != nil {
		return err
	}
	delete(s.proxies, 1)
	return s.startProxies()
}

func (s *scriptStage) proxyConfig() (testbed.ProxyConfig, error) {
	// No timer fires unless the script sets it, however slowly its steps go.
	locks := map[string]string{"hold": "5m", "wait": "5m"}
	if err := yaml.Unmarshal([]byte(s.expand(s.script.locks)), &locks); err != nil {
		return testbed.ProxyConfig{}, fmt.Errorf("locks: %w", err)
	}
	cfg := testbed.ProxyConfig{
		Database: s.db, Store: locks["store"],
		Protect: s.expand(s.script.rules), Extra: s.expand(s.script.config),
	}
	delete(locks, "store")
	for key, value := range locks {
		cfg.Locks += key + ": " + value + "\n"
	}
	for name, user := range s.accounts {
		word := regexp.MustCompile(`\b` + regexp.QuoteMeta(name) + `\b`)
		cfg.Extra, cfg.Protect = word.ReplaceAllLiteralString(cfg.Extra, user), word.ReplaceAllLiteralString(cfg.Protect, user)
	}
	return cfg.For(s.t), nil
}

func (s *scriptStage) dial(name string) (*scriptConn, error) {
	spec, addr := s.script.conns[name], s.db.Addr
	if proxy := s.proxies[spec.proxy]; proxy != nil {
		addr = proxy.addr
	}
	if spec.account != "" && s.accounts[spec.account] == "" {
		return nil, fmt.Errorf("no account named %s", spec.account)
	}
	user := cmp.Or(s.accounts[spec.account], s.db.User)
	return dialScriptConn(addr, user, s.db.Password, s.schema, spec, s.variant.has(tagPrepared))
}

var (
	scriptVariableSyntax = regexp.MustCompile(`\$\w+`)
	scriptSchemaSyntax   = regexp.MustCompile(`\b` + scriptSchema + `\b`)
)

// fill puts in the run's values of the repeat variables.
func (s *scriptStage) fill(text string) string {
	return scriptVariableSyntax.ReplaceAllStringFunc(text, func(match string) string {
		return cmp.Or(s.variant.values[match[1:]], match)
	})
}

// expand turns a script's text into what the server and the proxy are given.
func (s *scriptStage) expand(text string) string {
	return scriptSchemaSyntax.ReplaceAllLiteralString(s.fill(text), s.schema)
}

// inScriptWords turns the run's own names back into the script's.
func (s *scriptStage) inScriptWords(text string) string {
	for name, user := range s.accounts {
		text = strings.ReplaceAll(text, user, name)
	}
	return strings.ReplaceAll(text, s.schema, scriptSchema)
}
