package setup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"

	"stockgate/examples/shops"
	"stockgate/internal/commands/suggest"
	"stockgate/internal/common/catalog"
	"stockgate/internal/common/config"
	"stockgate/internal/common/database"
	"stockgate/internal/common/plain"
	"stockgate/internal/sqlsyntax"
	"stockgate/rules"
	"stockgate/rules/schema"
)

// shopDatabase is what the shipped rules call the shop's database.
const shopDatabase = "shop"

// shop is software that init knows.
type shop struct {
	// Prefix is what its tables' names start with by default, such as oc_.
	Title, Prefix string
	// Tables are without the prefix. A database that has them all has the shop.
	Tables []string
	// Settings are what the operator must be told, if a query gives a row or there is none.
	Settings []struct{ If, Say string }

	// protect has its rules, if any, and names each table that those and the queries use.
	protect []yaml.Node
	names   []string
}

func knownShops() (all []*shop, err error) {
	files, _ := fs.Glob(shops.Files, "*.init.yaml") // fails only for a bad pattern
	for _, file := range files {
		s := &shop{}
		if err := s.read(strings.TrimSuffix(file, ".init.yaml")); err != nil {
			return nil, fmt.Errorf("the built-in %s: %w", file, err)
		}
		all = append(all, s)
	}
	return all, nil
}

func (s *shop) read(name string) error {
	text, err := fs.ReadFile(shops.Files, name+".init.yaml")
	if err = cmp.Or(err, yaml.Unmarshal(text, s)); err != nil {
		return err
	}
	if text, err = fs.ReadFile(shops.Files, name+".yaml"); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	cfg, err := config.ParseRules(string(text))
	var file struct{ Protect []yaml.Node }
	if err = cmp.Or(err, yaml.Unmarshal(text, &file)); err != nil {
		return err
	}
	used := catalog.TablesRead(cfg.Rules)
	for _, setting := range s.Settings {
		used = append(used, catalog.TablesIn("("+setting.If+")", shopDatabase)...)
	}
	for _, table := range used {
		s.names = append(s.names, table.Name)
	}
	s.protect = file.Protect
	return nil
}

// addKnownShops adds the rules of each shop that the database has, once for each prefix that it has it under.
func (d *Draft) addKnownShops(ctx context.Context) error {
	known, err := knownShops()
	for _, s := range known {
		for _, table := range d.tables {
			prefix, found := strings.CutSuffix(table, s.Tables[0])
			if found && !slices.ContainsFunc(s.Tables, func(name string) bool { return !slices.Contains(d.tables, prefix+name) }) {
				err = errors.Join(err, d.addShop(ctx, s, prefix))
			}
		}
	}
	return err
}

func (d *Draft) addShop(ctx context.Context, s *shop, prefix string) error {
	found := "The tables are those of " + s.Title
	if prefix != "" {
		found += ", with the prefix " + prefix
	}
	d.knowsShop = true
	d.protect.WriteString("\n")
	d.note(found + ".")
	for _, setting := range s.Settings {
		if setting.If != "" {
			query := schema.Qualified("EXISTS ("+s.rename(setting.If, d.Database, prefix)+")", d.Database)
			// Another version may lack a table or a column. Then the setting is not known to be right.
			if rows, err := database.Query(ctx, d.pool, "SELECT "+query); err == nil && rows[0][0].Text == "0" {
				continue
			}
		}
		d.note(setting.Say)
	}
	before := len(d.Rules)
	for _, rule := range s.protect {
		text, err := s.adapt(rule, d.Database, prefix, d.Enforce)
		if err != nil {
			return err
		}
		e, err := d.try(ctx, text)
		if err != nil {
			return err
		}
		d.add(e)
	}
	if unfit := len(s.protect) - (len(d.Rules) - before); unfit > 0 {
		d.Notes = append(d.Notes, fmt.Sprintf("Left out: %s that this database does not fit. The file says why.", plain.Count(unfit, "rule")))
	}
	return nil
}

// adapt prints one of the shop's rules, with its comments, for other names. Unless it is to be enforced, it is in observe mode.
func (s *shop) adapt(rule yaml.Node, database, prefix string, enforce bool) (string, error) {
	mode := &yaml.Node{Kind: yaml.ScalarNode, Value: string(rules.Observe)}
	var content []*yaml.Node
	for pair := range slices.Chunk(rule.Content, 2) {
		value := *cmp.Or(pair[1].Alias, pair[1])
		value.Anchor = ""
		switch key := pair[0].Value; {
		case key == "mode" && !enforce:
			mode.LineComment = config.EnforceWith + value.Value
			continue
		case slices.Contains([]string{"table", "orders", "total", "join", "where", "min", "max"}, key):
			value.Value = strings.ReplaceAll(s.rename(value.Value, database, prefix), "${", "$${")
			if value.Style == yaml.FoldedStyle { // the encoder would put it on one line
				value.Style, value.Value = yaml.LiteralStyle, wrap(value.Value)
			}
		}
		content = append(content, pair[0], &value)
	}
	if rule.Content = content; !enforce {
		rule.Content = append(content, &yaml.Node{Kind: yaml.ScalarNode, Value: "mode"}, mode)
	}
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	if err := encoder.Encode(map[string][]yaml.Node{"protect": {rule}}); err != nil {
		return "", err
	}
	err := encoder.Close()
	return strings.TrimRight(strings.TrimPrefix(text.String(), "protect:\n"), "\n") + "\n", err
}

// rename replaces the shop's database and prefix in SQL. A column that is named like a table keeps its name.
func (s *shop) rename(sql, database, prefix string) string {
	st := sqlsyntax.Parse([]byte(sql), sqlsyntax.Dialect{})
	isDatabase := func(i int) bool { return st.IsName(i) && st.Name(i) == shopDatabase && st.Is(i+1, ".") }
	var out strings.Builder
	for i := range st.Count() {
		out.Write(st.Gap(i))
		standsForTable := i == 0 || isDatabase(i-2) || st.Is(i-1, "from", "join") || st.Is(i+1, ".")
		switch {
		case isDatabase(i):
			out.WriteString(suggest.SQLName(database))
		case st.IsName(i) && standsForTable && slices.Contains(s.names, st.Name(i)):
			out.WriteString(suggest.SQLName(prefix + strings.TrimPrefix(st.Name(i), s.Prefix)))
		default:
			out.Write(st.Text(i))
		}
	}
	return out.String()
}

// lineWidth is the column after which SQL goes on in a new line, at its next clause.
const lineWidth = 70

func wrap(sql string) string {
	st := sqlsyntax.Parse([]byte(sql), sqlsyntax.Dialect{})
	var out strings.Builder
	lineStart := 0
	for i := range st.Count() {
		if len(st.Gap(i)) > 0 && out.Len()-lineStart > lineWidth && st.Is(i, "from", "left", "join", "where", "and") && !st.Is(i-1, "left") {
			out.WriteByte('\n')
			lineStart = out.Len()
		} else {
			out.Write(st.Gap(i))
		}
		out.Write(st.Text(i))
	}
	return out.String()
}
