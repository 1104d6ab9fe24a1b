// Package check tests a configuration against the live database and lock
// store, and looks for what a proxy cannot see or undo. It changes nothing.
package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"golang.org/x/sys/unix"

	"stockgate/internal/common/catalog"
	"stockgate/internal/common/config"
	"stockgate/internal/common/database"
	"stockgate/lockmgr/stores"
	"stockgate/rules"
	"stockgate/rules/schema"
)

// InspectorPasswordEnv is the environment variable with the password of Options.Inspector.
const InspectorPasswordEnv = "STOCKGATE_INSPECT_PASSWORD"

// Options are the choices of whoever runs a check.
type Options struct {
	// Timeout bounds each step: the catalog, the store, the stored objects and each scan of a table.
	Timeout time.Duration
	// NoScan leaves the tables' rows unread.
	NoScan bool
	// Inspector, if set, is the account that looks for stored objects and at other
	// accounts' grants, which takes privileges that backend.user should not have.
	Inspector, InspectorPassword string
}

type checker struct {
	Options
	*Report
	cfg             *config.Config
	catalog         *schema.Catalog
	pool, inspector *database.Pool
}

// Run checks the configuration at path. Whatever goes wrong is a finding.
// The findings are in the order of their lines, errors first.
func Run(ctx context.Context, path string, options Options) *Report {
	c := &checker{Options: options, Report: &Report{File: path, Findings: []Finding{}}}
	var err error
	if c.cfg, err = config.Load(path); err == nil {
		c.run(ctx)
	} else if !c.addProblems("config", err) {
		c.add(Error, "config", config.Problem{File: path, Line: 1, Cause: err.Error()})
	}
	slices.SortStableFunc(c.Findings, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(a.Level, b.Level), cmp.Compare(a.Line, b.Line))
	})
	return c.Report
}

func (c *checker) run(ctx context.Context) {
	c.Rules = len(c.cfg.AllRules())
	c.checkAuditPath()
	if c.Rules == 0 {
		c.addAt(Warning, "no_rules", "protect", "there are no rules, so nothing is protected")
	}
	c.Complete = !c.cfg.ServesRedis || c.checkKeys(ctx)
	if c.cfg.ServesMySQL {
		c.Complete = c.checkTables(ctx) && c.Complete
	} else if c.Complete || c.cfg.Locks.Server == nil {
		c.checkStore(ctx)
	}
}

// checkTables reports whether it got through.
func (c *checker) checkTables(ctx context.Context) bool {
	c.pool = readOnly(c.cfg.Backend)
	defer c.pool.Close()
	inspector := c.cfg.Backend
	if c.Inspector != "" {
		inspector.User, inspector.Password = c.Inspector, c.InspectorPassword
	}
	c.Inspector, c.inspector = inspector.User, readOnly(inspector)
	defer c.inspector.Close()

	err := c.step(ctx, c.verify)
	reached := err == nil || c.addProblems("schema", err)
	if !reached {
		c.failBackend(err)
	}
	if reached || c.cfg.Locks.Store != "mysql" {
		c.checkStore(ctx)
	}
	if err != nil {
		return false
	}
	if err := c.findRisks(ctx); err != nil {
		// backend.user has logged in by now, so the password at fault is not the file's.
		if loginDenied(err) && c.Inspector != c.cfg.Backend.User {
			err = fmt.Errorf("%w; --inspect-as takes its password from %s", err, InspectorPasswordEnv)
		}
		c.failBackend(err)
		return false
	}
	return true
}

// loginDenied covers both of MariaDB's answers to an unknown account, which it picks by a hash of the name.
func loginDenied(err error) bool {
	code := database.Code(err)
	return code == mysql.ER_ACCESS_DENIED_ERROR || code == mysql.ER_ACCESS_DENIED_NO_PASSWORD_ERROR
}

// readOnly returns a pool on which the server itself refuses any write.
func readOnly(backend config.Backend) *database.Pool {
	return database.Open(backend, 1).With(database.Session{ReadOnly: true})
}

func (c *checker) step(ctx context.Context, do func(context.Context) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, c.Timeout, fmt.Errorf("no answer within %v; see --timeout", c.Timeout))
	defer cancel()
	return do(ctx)
}

func (c *checker) verify(ctx context.Context) (err error) {
	if c.catalog, err = catalog.Load(ctx, c.pool, schema.TablesOf(c.cfg.Rules)); err != nil {
		return err
	}
	return catalog.Verify(ctx, c.pool, c.cfg, c.catalog)
}

func (c *checker) findRisks(ctx context.Context) error {
	var subjects []subject
	for i := range c.cfg.Rules {
		rule := &c.cfg.Rules[i]
		s := subject{c, i, rule, c.catalog.Tables[rule.Table], catalog.Bind(c.catalog, rule)}
		if err := c.step(ctx, s.checkTable); err != nil {
			return err
		}
		s.checkRows(ctx)
		subjects = append(subjects, s)
	}
	if len(subjects) == 0 {
		return nil
	}
	if err := c.step(ctx, c.checkErrorMessages); err != nil {
		return err
	}
	if err := c.step(ctx, c.checkServerForTotals); err != nil {
		return err
	}
	return c.step(ctx, func(ctx context.Context) error { return c.findBypasses(ctx, subjects) })
}

// addAt adds a finding at a key of the file.
func (c *checker) addAt(level Level, code, key, cause string) {
	c.add(level, code, c.cfg.Source.Problem(key, cause))
}

// addProblems reports whether err was a list of mistakes in the file.
func (c *checker) addProblems(code string, err error) bool {
	problems, ok := errors.AsType[config.Problems](err)
	for _, problem := range problems {
		c.add(Error, code, problem)
	}
	return ok
}

func (c *checker) failBackend(err error) {
	key := "backend.address"
	if loginDenied(err) {
		key = "backend.user"
	}
	c.addAt(Error, "backend", key, "backend: "+err.Error())
}

func (c *checker) checkStore(ctx context.Context) {
	err := c.step(ctx, func(ctx context.Context) error { return stores.Check(ctx, c.cfg.Locks, c.cfg.Backend) })
	if err == nil {
		return
	}
	key, cause := "locks.url", "locks: "+err.Error()
	if c.cfg.Locks.Store == "mysql" {
		key = "locks.table"
	}
	if code := database.Code(err); code == mysql.ER_TABLEACCESS_DENIED_ERROR || code == mysql.ER_DBACCESS_DENIED_ERROR {
		cause += fmt.Sprintf("; grant the account SELECT, INSERT, UPDATE, DELETE, CREATE ON %s.*", database.Ident(c.cfg.Locks.Table.Schema))
	}
	if slices.ContainsFunc(c.cfg.AllRules(), c.needsStore) {
		c.addAt(Error, "store", key, cause)
	} else {
		c.addAt(Warning, "store", key, cause+"; the store is not needed until a rule is in auto or lock mode")
	}
}

// needsStore is true for a rule whose readers take turns, and for a total that must keep to one Galera node.
func (c *checker) needsStore(rule rules.Rule) bool {
	onCluster := c.catalog != nil && c.catalog.Server.Cluster != ""
	return rule.TakesTurns() || onCluster && rule.IsTotal() && rule.Enforced()
}

// checkAuditPath only warns, since the proxy may run as another user or on another host.
func (c *checker) checkAuditPath() {
	path := c.cfg.Audit.Path
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = unix.Access(filepath.Dir(path), unix.W_OK)
	case err == nil && info.IsDir():
		err = unix.EISDIR
	case err == nil:
		err = unix.Access(path, unix.W_OK)
	}
	if err != nil {
		c.addAt(Warning, "audit_path", "audit.path",
			fmt.Sprintf("audit.path: a proxy run here, by this user, could not write %q and would not start: %v", path, err))
	}
}
