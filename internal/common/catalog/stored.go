package catalog

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/common/database"
	"stockgate/internal/sqlsyntax"
	"stockgate/rules"
	"stockgate/rules/schema"
)

// Object is SQL that is stored in the server.
type Object struct {
	// Kind is view, procedure, function, package body, trigger or event.
	Kind string
	schema.Stored
	// On is a trigger's table, in the trigger's database.
	On string
}

// Each statement returns a kind, a database, a name, a body and a trigger's table. The server's own sys is left out.
const (
	viewsSQL    = "SELECT 'view', table_schema, table_name, view_definition, '' FROM information_schema.views WHERE table_schema <> 'sys'"
	routinesSQL = `SELECT routine_type, routine_schema, routine_name, routine_definition, '' FROM information_schema.routines
		WHERE routine_schema <> 'sys' AND routine_type <> 'PACKAGE'`
	allTriggersSQL = `SELECT 'trigger', trigger_schema, trigger_name, action_statement, event_object_table
		FROM information_schema.triggers WHERE trigger_schema <> 'sys'`
	eventsSQL = "SELECT 'event', event_schema, event_name, event_definition, '' FROM information_schema.events"

	viewColumnsSQL = `SELECT table_schema, table_name, ordinal_position, column_name
		FROM information_schema.columns WHERE table_schema = %s AND table_name IN (%s)`
)

// LoadStored returns a copy of cat with its Views and Routines. It looks through
// every database, which takes seconds on a server with very many tables.
func LoadStored(ctx context.Context, pool *database.Pool, cat *schema.Catalog, protect []rules.Rule) (*schema.Catalog, error) {
	objects, err := findObjects(ctx, pool, cat, protect, viewsSQL, routinesSQL)
	return WithObjects(cat, objects), err
}

// Objects lists those that the account can see and that may reach a protected table, triggers and events included.
func Objects(ctx context.Context, pool *database.Pool, cat *schema.Catalog, protect []rules.Rule) ([]Object, error) {
	return findObjects(ctx, pool, cat, protect, viewsSQL, routinesSQL, allTriggersSQL, eventsSQL)
}

// WithObjects returns a copy of cat whose Views and Routines are those among objects.
func WithObjects(cat *schema.Catalog, objects []Object) *schema.Catalog {
	with := *cat
	with.Views, with.Routines = nil, nil
	for _, o := range objects {
		if o.Kind == "view" {
			with.Views = append(with.Views, o.Stored)
		} else if o.IsRoutine() {
			with.Routines = append(with.Routines, o.Stored)
		}
	}
	return &with
}

// IsRoutine is true of what an app can call.
func (o Object) IsRoutine() bool { return o.Kind != "view" && o.Kind != "trigger" && o.Kind != "event" }

func findObjects(ctx context.Context, pool *database.Pool, cat *schema.Catalog, protect []rules.Rule, lists ...string) ([]Object, error) {
	if len(protect) == 0 {
		return nil, nil
	}
	s := &source{ctx: ctx, pool: pool, server: cat.Server}
	objects := s.list(lists)
	s.addViewColumns(objects, func(o Object) bool { return o.SQL == "" })
	objects = reaching(objects, cat, protect)
	s.makeExact(objects)
	if s.err != nil {
		return nil, fmt.Errorf("cannot read the views and routines: %w", s.err)
	}
	return objects, nil
}

func (s *source) list(lists []string) (objects []Object) {
	for _, statement := range lists {
		for _, row := range s.query(statement) {
			stored := schema.Stored{Name: rules.TableName{Schema: row[1].Text, Name: row[2].Text}, SQL: row[3].Text}
			objects = append(objects, Object{strings.ToLower(row[0].Text), stored, row[4].Text})
		}
	}
	slices.SortFunc(objects, func(a, b Object) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name.Schema, b.Name.Schema), cmp.Compare(a.Name.Name, b.Name.Name))
	})
	return objects
}

// reaching keeps the objects whose text has the name of a protected table, or of another such object.
// It errs toward keeping one: strings and comments count, since dynamic SQL lives in strings.
func reaching(objects []Object, cat *schema.Catalog, protect []rules.Rule) (kept []Object) {
	var reached []rules.TableName
	for _, name := range schema.TablesOf(protect) {
		reached = append(reached, name)
		for _, table := range cat.Renamed[name] {
			reached = append(reached, table.Name)
		}
	}
	chosen, texts := make([]bool, len(objects)), make([]string, len(objects))
	choose := func(i int) {
		if chosen[i] = true; objects[i].Kind == "view" || objects[i].IsRoutine() {
			reached = append(reached, objects[i].Name)
		}
	}
	for i, o := range objects {
		texts[i] = searchable(o.On + " " + o.SQL)
		if slices.ContainsFunc(protect, func(rule rules.Rule) bool {
			return slices.ContainsFunc(o.Columns, func(column string) bool { return strings.EqualFold(column, rule.Column) })
		}) {
			choose(i)
		}
	}
	for next := 0; next < len(reached); next++ {
		home, name := searchable(reached[next].Schema), searchable(reached[next].Name)
		for i, text := range texts {
			if chosen[i] {
				continue
			}
			// Dynamic SQL may be given either half of the name as it runs.
			near := strings.EqualFold(objects[i].Name.Schema, reached[next].Schema) || strings.Contains(text, home)
			if named := strings.Contains(text, name); near && named || (near || named) && objects[i].IsRoutine() && strings.Contains(text, "execute") {
				choose(i)
			}
		}
	}
	for i, o := range objects {
		if chosen[i] {
			kept = append(kept, o)
		}
	}
	return kept
}

// unquote drops the characters that are doubled within a quoted name.
var unquote = strings.NewReplacer("`", "", `"`, "", "]", "")

func searchable(text string) string { return unquote.Replace(strings.ToLower(text)) }

// makeExact replaces the SQL that information_schema gave. That has no escapes in a program's
// strings, and on MySQL it has the SELECT's own aliases after CREATE VIEW v (a, b).
func (s *source) makeExact(objects []Object) {
	s.addViewColumns(objects, func(o Object) bool { return o.SQL != "" && !s.server.MariaDB })
	for i := range objects {
		o := &objects[i]
		if s.err != nil {
			return
		}
		if o.Kind == "view" {
			if o.SQL != "" {
				o.SQL, o.Columns = withAliases(o.SQL, o.Columns), nil
			}
			continue
		}
		rows := s.query("SHOW CREATE " + o.Kind + " " + database.Ident(o.Name.Schema, o.Name.Name))
		switch database.Code(s.err) {
		case mysql.ER_SP_DOES_NOT_EXIST, mysql.ER_TRG_DOES_NOT_EXIST, mysql.ER_EVENT_DOES_NOT_EXIST, mysql.ER_BAD_DB_ERROR, mysql.ER_NO_SUCH_TABLE:
			s.err = nil // It was dropped just now, perhaps to be made again. Its body stands in until the next look.
		}
		for _, row := range rows {
			text := row[2]
			if o.Kind == "event" {
				text = row[3]
			}
			o.Mode, o.SQL = row[1].Text, cmp.Or(text.Text, o.SQL)
		}
	}
}

// addViewColumns fills in Columns for the views that are wanted.
func (s *source) addViewColumns(objects []Object, wanted func(Object) bool) {
	views, literals := map[rules.TableName]*Object{}, map[string][]string{}
	for i, o := range objects {
		if o.Kind == "view" && wanted(o) {
			views[o.Name], literals[o.Name.Schema] = &objects[i], append(literals[o.Name.Schema], database.Text(o.Name.Name))
		}
	}
	for home, names := range literals {
		rows := s.query(fmt.Sprintf(viewColumnsSQL, database.Text(home), strings.Join(names, ",")))
		sortBy(rows, 2)
		for _, row := range rows {
			if view := views[rules.TableName{Schema: home, Name: row[1].Text}]; view != nil && row[0].Text == home {
				view.Columns = append(view.Columns, row[3].Text)
			}
		}
	}
}

// withAliases renames the items of a view's first select list. The server prints each with AS and an alias.
func withAliases(query string, names []string) string {
	st := sqlsyntax.Parse([]byte(query), sqlsyntax.Dialect{Charset: "utf8mb4"})
	span, start := st.All(), 0
	for start < span.To && !st.Is(start, "select") {
		// The first member of a UNION may be in parentheses, which after a WITH follow those of its last table.
		if st.Is(start, "(") && (start == span.From || st.Is(start-1, ")")) {
			span = st.Inside(start)
			start = span.From
		} else {
			start = st.Next(start)
		}
	}
	end := st.Find(sqlsyntax.Span{From: start, To: span.To}, "from", "union", "except", "intersect", "where", "order", "limit")
	items := st.List(sqlsyntax.Span{From: min(start+1, end), To: end})
	if len(items) != len(names) {
		return query
	}
	var out bytes.Buffer
	for i := range st.All().To {
		if i > 0 {
			out.Write(st.Gap(i))
		}
		if len(items) > 0 && i == items[0].To-1 {
			name := names[0]
			if items, names = items[1:], names[1:]; st.Is(i-1, "as") {
				out.WriteString(database.Ident(name))
				continue
			}
		}
		out.Write(st.Text(i))
	}
	return out.String()
}
