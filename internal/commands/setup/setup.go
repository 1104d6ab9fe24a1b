// Package setup drafts a first configuration from a database's tables and an app's general log.
// It changes nothing in the database.
package setup

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"stockgate/internal/commands/suggest"
	"stockgate/internal/common/catalog"
	"stockgate/internal/common/config"
	"stockgate/internal/common/database"
	"stockgate/rules"
	"stockgate/rules/schema"
)

// maxGuesses bounds the rules that come from the log, or from the names of columns.
const maxGuesses = 10

// Draft is a configuration in the making.
type Draft struct {
	Target
	Options
	// Rules has those in force, which are a known shop's. Guesses are written as comments.
	Rules, Guesses []rules.Rule
	// Notes are what the operator must be told of a known shop.
	Notes []string

	pool    *database.Pool
	catalog *schema.Catalog
	// tables has the names of those in the catalog, sorted.
	tables []string
	// protect is the text under that key.
	protect   strings.Builder
	knowsShop bool
}

// Options says how to draft.
type Options struct {
	// Analyze reads the app's general log. It is nil if there is none.
	Analyze func(suggest.Options) (*suggest.Report, error)
	// Enforce leaves a known shop's rules in their own modes, and not in observe.
	Enforce bool
}

// Inspect drafts the rules for a database.
func Inspect(ctx context.Context, target Target, options Options) (*Draft, error) {
	d := &Draft{Target: target, Options: options, pool: database.Open(target.Backend, 1).With(database.Session{ReadOnly: true})}
	defer d.pool.Close()
	err := d.logIn(ctx)
	if err == nil {
		err = d.loadTables(ctx)
	}
	if err == nil {
		err = d.addKnownShops(ctx)
	}
	if err == nil && d.Analyze != nil {
		err = d.addSuggestions(ctx)
	}
	if err == nil && !d.knowsShop && d.Guesses == nil {
		err = d.addNamedLikeStock(ctx)
	}
	return d, err
}

// logIn gives up on a server that stays full, for which the pool would wait for ever.
func (d *Draft) logIn(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	_, err := database.Exec(ctx, d.pool, "DO 0")
	return err
}

func (d *Draft) loadTables(ctx context.Context) error {
	rows, err := database.Query(ctx, d.pool, "SHOW TABLES FROM "+database.Ident(d.Database))
	if err != nil {
		return fmt.Errorf("cannot list the tables: %w", err)
	}
	names := make([]rules.TableName, len(rows))
	for i, row := range rows {
		names[i] = rules.TableName{Schema: d.Database, Name: row[0].Text}
	}
	if d.catalog, err = catalog.Load(ctx, d.pool, names); err != nil {
		return err
	}
	for name := range d.catalog.Tables {
		d.tables = append(d.tables, name.Name)
	}
	if slices.Sort(d.tables); len(d.tables) == 0 {
		return fmt.Errorf("the database %q has no table that the account %q may see", d.Database, d.User)
	}
	return nil
}

func (d *Draft) definition(databaseName, table string) *schema.Table {
	wanted := d.catalog.Server.Fold(rules.TableName{Schema: databaseName, Name: table})
	for name, definition := range d.catalog.Tables {
		if d.catalog.Server.Fold(name) == wanted {
			return definition
		}
	}
	return nil
}

// entry is the YAML of one rule with its comments. Unfit says why it does not fit the database, if it does not.
type entry struct {
	text, unfit string
	rule        rules.Rule
}

// try loads a rule as it will be written, and has the server check it.
func (d *Draft) try(ctx context.Context, text string) (entry, error) {
	e := entry{text: text}
	cfg, err := config.ParseRules("protect:\n" + text)
	if err == nil {
		e.rule, cfg.Backend.User = cfg.Rules[0], d.User
		own := &schema.Catalog{Server: d.catalog.Server, Tables: map[rules.TableName]*schema.Table{}}
		for _, name := range schema.TablesOf(cfg.Rules) {
			own.Tables[name] = d.definition(name.Schema, name.Name)
		}
		err = catalog.Verify(ctx, d.pool, cfg, own)
	}
	if problems, ok := errors.AsType[config.Problems](err); ok {
		e.unfit, err = problems[0].Cause, nil
	}
	return e, err
}

// add writes a known shop's rule, as a comment if it is unfit.
func (d *Draft) add(e entry) {
	if e.unfit != "" {
		d.addAsComment(e)
		return
	}
	d.Rules = append(d.Rules, e.rule)
	d.protect.WriteString("\n" + e.text)
}

// guess writes a rule that nobody has seen work. A wrong one can fail every checkout, so it is never in force.
func (d *Draft) guess(ctx context.Context, text string) error {
	e, err := d.try(ctx, text)
	if d.addAsComment(e); e.unfit == "" {
		d.Guesses = append(d.Guesses, e.rule)
	}
	return err
}

func (d *Draft) addAsComment(e entry) {
	if d.protect.WriteString("\n"); e.unfit != "" {
		d.comment("Left out: " + e.unfit)
	}
	for line := range strings.Lines(e.text) {
		if !strings.HasPrefix(line, "  #") {
			line = "  # " + strings.TrimPrefix(line, "  ")
		}
		d.protect.WriteString(line)
	}
}

func (d *Draft) addSuggestions(ctx context.Context) error {
	report, err := d.Analyze(suggest.Options{Database: d.Database})
	if err != nil {
		return err
	}
	// A general log has the statements of every database on the server.
	found := slices.DeleteFunc(report.Rules, func(r suggest.Rule) bool {
		return d.definition(r.Database, r.Table) == nil || d.covers(r)
	})
	if len(found) == 0 {
		d.heading(fmt.Sprintf("The general log gave no further rule for %s. It must cover a purchase.", d.Database))
		return nil
	}
	d.heading("Candidates from the general log, the likeliest first. stockgate rehearse shows which rule works.")
	if d.Rules != nil {
		d.comment("The shop's own rules above are usually enough.")
	}
	if len(found) > maxGuesses {
		d.comment(fmt.Sprintf("stockgate suggest --top 0 prints %d more.", len(found)-maxGuesses))
	}
	for _, r := range found[:min(len(found), maxGuesses)] {
		if err := d.guess(ctx, r.YAML()); err != nil {
			return err
		}
	}
	return nil
}

func (d *Draft) covers(r suggest.Rule) bool {
	return slices.ContainsFunc(d.Rules, func(known rules.Rule) bool {
		return strings.EqualFold(known.Table.Name, r.Table) && strings.EqualFold(known.Column, r.Column)
	})
}

var (
	stockColumn    = regexp.MustCompile(`(?i)^((num|count|qty|quantity|units|seats|tickets)_?)?((in_?)?stock|inventory|on_?hand|available|remaining|left)(_?(count|qty|quantity|level))?$`)
	quantityColumn = regexp.MustCompile(`(?i)^(qty|quantity|count|units)$`)
	stockTable     = regexp.MustCompile(`(?i)(stock|inventor(y|ie)|product|good|sku|variant)s?$`)
	lineTable      = regexp.MustCompile(`(?i)order|cart|basket|invoice`)
)

// addNamedLikeStock is the last resort, for a shop that is not known and has no log.
func (d *Draft) addNamedLikeStock(ctx context.Context) error {
	for _, name := range d.tables {
		for _, c := range d.definition(d.Database, name).Columns {
			likely := stockColumn.MatchString(c.Name) || quantityColumn.MatchString(c.Name) && stockTable.MatchString(name)
			if !likely || !c.HoldsNumbers() || c.Type == "tinyint" || lineTable.MatchString(name) || len(d.Guesses) == maxGuesses {
				continue
			}
			err := d.guess(ctx, fmt.Sprintf("  # A candidate by its name alone. stockgate rehearse shows which rule works.\n  - table: %s\n    column: %s\n    mode: observe\n",
				suggest.Scalar(suggest.SQLName(d.Database)+"."+suggest.SQLName(name)), suggest.Scalar(c.Name)))
			if err != nil {
				return err
			}
		}
	}
	return nil
}
