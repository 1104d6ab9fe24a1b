package check

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"stockgate/internal/common/catalog"
	"stockgate/internal/common/database"
	"stockgate/internal/sqlsyntax"
	"stockgate/rules"
	"stockgate/rules/plan"
	"stockgate/rules/schema"
)

// findBypasses says what becomes of SQL inside the server that reaches a protected table, and where it could not look.
func (c *checker) findBypasses(ctx context.Context, subjects []subject) error {
	objects, err := catalog.Objects(ctx, c.inspector, c.catalog, c.cfg.Rules)
	if err != nil {
		return err
	}
	inspected := catalog.WithObjects(c.catalog, objects)
	own := inspected
	if c.Inspector != c.cfg.Backend.User {
		if own, err = catalog.LoadStored(ctx, c.pool, c.catalog, c.cfg.Rules); err != nil {
			return err
		}
	}
	for _, s := range subjects {
		// The first set tells what an object does, and the second what the proxy will know of that.
		rule := []rules.Rule{*s.rule}
		full, known := plan.NewSet(rule, inspected), plan.NewSet(rule, own)
		for _, o := range objects {
			switch {
			case o.Kind == "view":
				s.checkView(o, full, known, own)
			case o.IsRoutine():
				s.checkRoutine(o, full, known)
			default:
				s.checkTriggerOrEvent(o, full)
			}
		}
	}
	spots, err := catalog.BlindSpots(ctx, c.inspector)
	if len(spots) == 0 {
		return err
	}
	var hidden, grants []string
	for _, spot := range spots {
		hidden, grants = append(hidden, spot.Objects), append(grants, spot.Grant)
	}
	c.addAt(Warning, "unseen", "backend.user", fmt.Sprintf(
		"the account %q cannot see all %s, so some may write a protected table unreported; use --inspect-as with an account that holds %s",
		c.Inspector, strings.Join(hidden, ", "), strings.Join(grants, "; ")))
	return nil
}

func (s subject) parse(stored schema.Stored) *sqlsyntax.Statement {
	server := s.catalog.Server
	return sqlsyntax.Parse([]byte(stored.SQL), sqlsyntax.Dialect{MariaDB: server.MariaDB, Version: server.Version, Charset: "utf8mb4"}.WithMode(stored.Mode))
}

// refused words a refusal, which a rule in observe mode only records.
func (s subject) refused() string {
	if s.rule.Enforced() {
		return "refused through the proxy"
	}
	return "refused through the proxy once the rule is enforced,"
}

func (s subject) checkView(o catalog.Object, full, known *plan.Set, own *schema.Catalog) {
	if tables, _ := full.View(o.Name); len(tables) == 0 {
		return
	}
	tables, seenThrough := known.View(o.Name)
	readable := slices.ContainsFunc(own.Views, func(view schema.Stored) bool { return view.Name == o.Name && view.SQL != "" })
	grant := fmt.Sprintf("grant the account %q SELECT and SHOW VIEW on it", s.cfg.Backend.User)
	outcome := "is not seen through, so writes to it are " + s.refused() + " unless the account is listed under exempt"
	switch {
	case seenThrough:
		outcome = "is seen through, so reads and updates of it are checked like the table's"
	case len(tables) == 0:
		outcome = "is hidden from the proxy, so its reads and writes pass unchecked; " + grant + " and on the views that it uses"
	case !readable:
		outcome += "; to let the proxy read it, " + grant
	}
	verb := "reaches"
	if o.SQL == "" {
		verb = "has a column named like"
	}
	s.warn("table", "view", fmt.Sprintf("the view %s %s %s and %s", o.Name, verb, s.rule.Name(), outcome))
}

func (s subject) checkRoutine(o catalog.Object, full, known *plan.Set) {
	title := fmt.Sprintf("the %s %s", o.Kind, o.Name)
	if full.Program(o.Stored).Writes() == nil {
		if o.Name.Schema == s.table.Name.Schema && s.firstOfTable() && s.parse(o.Stored).Body().Dynamic {
			s.warn("table", "routine", fmt.Sprintf("%s builds SQL as it runs, which may write %s; calls of it pass unchecked", title, s.rule.Table))
		}
		return
	}
	name := database.Ident(o.Name.Name)
	if o.Kind == "package body" {
		name += ".member"
	}
	call := s.parse(schema.Stored{SQL: "CALL " + name + "()"})
	outcome := "so a call of it is " + s.refused() + " unless the account is listed under exempt"
	switch {
	case known.Plan(call, call.Tree(), o.Name.Schema).Writes() != nil:
	case known.Names[strings.ToLower(o.Name.Name)] != nil:
		outcome = "and calls of it pass unchecked"
	default:
		outcome = fmt.Sprintf("and calls of it pass unchecked, since the account %q may not read it or what it uses", s.cfg.Backend.User)
	}
	s.warn("table", "routine", fmt.Sprintf("%s may write %s, %s", title, s.rule.Name(), outcome))
}

func (s subject) checkTriggerOrEvent(o catalog.Object, full *plan.Set) {
	if full.Program(o.Stored).Writes() != nil {
		s.warn("table", o.Kind, fmt.Sprintf("the %s %s may write %s, and that write bypasses the proxy", o.Kind, o.Name, s.rule.Name()))
	}
	on := s.catalog.Server.Fold(rules.TableName{Schema: o.Name.Schema, Name: o.On})
	at := slices.IndexFunc(s.tables(), func(table *schema.Table) bool { return s.catalog.Server.Fold(table.Name) == on })
	if at < 0 {
		return
	}
	table := s.tables()[at]
	st := s.parse(o.Stored)
	for i := range st.All().To {
		assigned := st.Is(i+3, ":=") || st.Is(i+3, "=") && st.Is(i-1, "set", ",")
		if assigned && st.Is(i+1, ".") && strings.EqualFold(st.Name(i), "new") && s.watches(table, st.Name(i+2)) {
			s.warn("table", "trigger", fmt.Sprintf("the trigger %s may set %s.%s after the proxy has checked the write", o.Name, table.Name, st.Name(i+2)))
			return
		}
	}
}
