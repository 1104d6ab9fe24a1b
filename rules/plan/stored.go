package plan

import (
	"fmt"
	"strings"

	"stockgate/internal/sqlsyntax"
	"stockgate/rules"
	"stockgate/rules/schema"
)

// deepestStored is past the nesting that a server takes. A view or routine that nests deeper is not read.
const deepestStored = 10_000

// addStored works out what the catalog's views and routines do. They may use each other, so each is read when first needed.
func (s *Set) addStored(catalog *schema.Catalog) {
	s.views, s.routines = map[rules.TableName]func() *relation{}, map[rules.TableName]func() *Plan{}
	for _, view := range catalog.Views {
		s.views[s.Server.Fold(view.Name)] = once(func() *relation { return s.readView(view) })
	}
	// A procedure and a function may share a name. They count as one.
	bodies := map[rules.TableName]schema.Stored{}
	for _, routine := range catalog.Routines {
		name := s.routineName(routine.Name)
		routine.SQL += "\n;\n" + bodies[name].SQL
		bodies[name] = routine
	}
	for name, routine := range bodies {
		s.routines[name] = once(func() *Plan { return s.Program(routine) })
	}
	for name, view := range s.views {
		for _, table := range view().tables {
			s.watch(name, table.RuleOn(nil))
		}
	}
	for name, routine := range s.routines {
		if does := routine(); does.Writes() != nil || does.Hidden != nil {
			s.watch(name, rules.Stricter(does.Writes(), s.anyRule))
		}
	}
}

// once makes a value at the first call. A call from within that gets an empty one.
func once[T relation | Plan](build func() *T) func() *T {
	var value *T
	return func() *T {
		if value == nil {
			value = new(T)
			value = build()
		}
		return value
	}
}

func (s *Set) routineName(name rules.TableName) rules.TableName {
	return rules.TableName{Schema: s.Server.Fold(name).Schema, Name: strings.ToLower(name.Name)}
}

func (s *Set) parse(stored schema.Stored) *sqlsyntax.Statement {
	dialect := sqlsyntax.Dialect{MariaDB: s.Server.MariaDB, Version: s.Server.Version, Charset: "utf8mb4"}.WithMode(stored.Mode)
	if st := sqlsyntax.Parse([]byte(stored.SQL), dialect); st.Depth <= deepestStored {
		return st
	}
	return sqlsyntax.Parse(nil, dialect)
}

// Program says what a routine, a trigger or an event does. Its Writes and Hidden are all that is set.
func (s *Set) Program(program schema.Stored) *Plan {
	st := s.parse(program)
	body, lower := st.Body(), strings.ToLower(program.SQL)
	// SQL that it puts together matters if a protected table's name is among the pieces.
	if body.Dynamic {
		body.Dynamic = false
		for name := range s.tables {
			body.Dynamic = body.Dynamic || strings.Contains(lower, strings.ToLower(name.Name))
		}
	}
	return s.Plan(st, body, program.Name.Schema)
}

// readView takes a view whose SQL is hidden to pass on each protected column whose name it has.
func (s *Set) readView(view schema.Stored) *relation {
	st := s.parse(view)
	if tree := st.Tree(); tree.Query != nil {
		p := &planner{Statement: st, set: s, database: view.Name.Schema, plan: &Plan{}}
		r := (&scope{planner: p}).relation(tree.Query, nil)
		r.isView = true
		return r
	}
	r := &relation{isView: true, outputs: map[string]output{}, all: exposure{}}
	for _, table := range s.tables {
		for _, name := range view.Columns {
			if table != nil && table.Counter(table.Column(name)) != nil {
				passed := exposure{{counter: table.Counter(table.Column(name))}: true}
				r.tables = append(r.tables, table)
				r.add(output{name, table, table.Column(name), passed})
			}
		}
	}
	return r
}

// View reports which protected tables a view reaches, and whether its reads and updates are seen through.
func (s *Set) View(name rules.TableName) (tables []*schema.Protected, seenThrough bool) {
	if view := s.views[s.Server.Fold(name)]; view != nil {
		return view().tables, view().through != nil
	}
	return nil, false
}

// routine returns what a call does, or nil if it reaches no protected table.
func (p *planner) routine(call *sqlsyntax.Expr) *Plan {
	if call.Op != sqlsyntax.Function || len(p.set.routines) == 0 {
		return nil
	}
	name := rules.TableName{Schema: p.database, Name: call.Last()}
	if len(call.Path) > 1 {
		name.Schema = call.Path[len(call.Path)-2]
	}
	// The qualifier may be one of MariaDB's packages, which counts as one routine.
	inPackage := rules.TableName{Schema: p.database, Name: name.Schema}
	if len(call.Path) > 2 {
		inPackage.Schema = call.Path[0]
	}
	for _, name := range []rules.TableName{name, inPackage}[:min(len(call.Path), 2)] {
		if routine := p.set.routines[p.set.routineName(name)]; routine != nil {
			return routine()
		}
	}
	return nil
}

func (p *planner) refuseWritingRoutines(tree *sqlsyntax.Tree) {
	if len(p.set.routines) == 0 {
		return
	}
	tree.Expr().Find(func(e *sqlsyntax.Expr) bool {
		if does := p.routine(e); does != nil {
			p.refuse(does.Writes(), fmt.Sprintf("the routine %s writes it where that cannot be checked; "+
				"list the account under exempt if the routine keeps the stock right by itself", strings.Join(e.Path, ".")))
		}
		return false
	})
}
