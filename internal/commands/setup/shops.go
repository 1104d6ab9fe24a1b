package setup

import (
	"context"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"

	"stockgate/examples/shops"
	"stockgate/internal/commands/suggest"
	"stockgate/internal/common/config"
	"stockgate/internal/sqlsyntax"
	"stockgate/rules"
)

// markers has a table of the shop's own, for those whose rules would also fit other software or an older version.
var markers = map[string]string{"opencart.yaml": "subscription_plan"}

// shop is one of the files that ship with stockgate.
type shop struct {
	title, text string
	// tables has all that its rules use, the first rule's own first. Prefix is what their names start with, such as oc_.
	tables []rules.TableName
	prefix string
}

func readShop(file string) (*shop, error) {
	text, err := fs.ReadFile(shops.Files, file)
	if err != nil {
		return nil, err
	}
	s := &shop{text: string(text)}
	cfg, err := config.ParseRules(s.text)
	if err != nil {
		return nil, err
	}
	s.title, _, _ = strings.Cut(strings.TrimPrefix(s.text, "# For "), ". ")
	s.tables = tablesRead(cfg.Rules)
	if word, _, found := strings.Cut(s.tables[0].Name, "_"); found &&
		!slices.ContainsFunc(s.tables, func(t rules.TableName) bool { return !strings.HasPrefix(t.Name, word+"_") }) {
		s.prefix = word + "_"
	}
	return s, nil
}

// addKnownShops adds the rules of each shop that the database has, once for each prefix that it has it under.
func (d *Draft) addKnownShops(ctx context.Context) error {
	files, err := fs.Glob(shops.Files, "*.yaml")
	if err != nil {
		return err
	}
	for _, file := range files {
		s, err := readShop(file)
		if err != nil {
			return fmt.Errorf("the built-in %s: %w", file, err)
		}
		for _, table := range d.tables {
			prefix, found := strings.CutSuffix(table, strings.TrimPrefix(s.tables[0].Name, s.prefix))
			if !found || markers[file] != "" && !slices.Contains(d.tables, prefix+markers[file]) {
				continue
			}
			if err := d.addShop(ctx, s, prefix); err != nil {
				return err
			}
		}
	}
	return nil
}

// addShop takes the tables to be the shop's if half of its rules fit them. Another version may lack a table or a column.
func (d *Draft) addShop(ctx context.Context, s *shop, prefix string) error {
	var file struct{ Protect []yaml.Node }
	if err := yaml.Unmarshal([]byte(s.text), &file); err != nil {
		return err
	}
	entries, fit := make([]entry, len(file.Protect)), 0
	for i := range file.Protect {
		text, err := s.adapt(&file.Protect[i], d.Database, prefix)
		if err != nil {
			return err
		}
		if entries[i], err = d.try(ctx, text); err != nil {
			return err
		} else if entries[i].unfit == "" {
			fit++
		}
	}
	if fit*2 < len(entries) {
		return nil
	}
	title := s.title
	if prefix != "" {
		title += ", with the prefix " + prefix
	}
	d.Shops = append(d.Shops, title)
	d.heading("The tables are those of " + title + ". These are the rules that stockgate ships for it.")
	for _, e := range entries {
		d.add(e)
	}
	return nil
}

// adapt prints one of the shop's rules, with its comments, for other names and in observe mode.
func (s *shop) adapt(rule *yaml.Node, database, prefix string) (string, error) {
	mode := &yaml.Node{Kind: yaml.ScalarNode, Value: string(rules.Observe)}
	var content []*yaml.Node
	for pair := range slices.Chunk(rule.Content, 2) {
		switch key, value := pair[0].Value, pair[1]; key {
		case "mode":
			mode.LineComment = "to enforce it, write " + value.Value
			continue
		case "table", "orders", "join", "where", "min", "max":
			value.Value = strings.ReplaceAll(s.rename(value.Value, database, prefix), "${", "$${")
			if value.Style == yaml.FoldedStyle { // the encoder would put it on one line
				value.Style, value.Value = yaml.LiteralStyle, wrap(value.Value)
			}
		}
		content = append(content, pair...)
	}
	rule.Content = append(content, &yaml.Node{Kind: yaml.ScalarNode, Value: "mode"}, mode)
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	if err := encoder.Encode(map[string][]*yaml.Node{"protect": {rule}}); err != nil {
		return "", err
	}
	err := encoder.Close()
	return strings.TrimRight(strings.TrimPrefix(text.String(), "protect:\n"), "\n") + "\n", err
}

// rename replaces the shop's database and prefix in SQL. A column that is named like a table keeps its name.
func (s *shop) rename(sql, database, prefix string) string {
	st := sqlsyntax.Parse([]byte(sql), sqlsyntax.Dialect{})
	isDatabase := func(i int) bool { return st.IsName(i) && st.Name(i) == s.tables[0].Schema && st.Is(i+1, ".") }
	var out strings.Builder
	for i := range st.All().To {
		out.Write(st.Gap(i))
		standsForTable := i == 0 || isDatabase(i-2) || st.Is(i-1, "from", "join") || st.Is(i+1, ".")
		switch {
		case isDatabase(i):
			out.WriteString(suggest.SQLName(database))
		case st.IsName(i) && standsForTable && slices.Contains(s.tables, rules.TableName{Schema: s.tables[0].Schema, Name: st.Name(i)}):
			out.WriteString(suggest.SQLName(prefix + strings.TrimPrefix(st.Name(i), s.prefix)))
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
	for i := range st.All().To {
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
