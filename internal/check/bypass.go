package check

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"stockgate/internal/catalog"
	"stockgate/rules"
)

// object is a stored object with its body split.
type object struct {
	catalog.Object
	body
}

// findBypasses warns of SQL inside the server that reaches a protected table, and of where it could not look.
func (c *checker) findBypasses(ctx context.Context, subjects []subject) error {
	found, err := catalog.Objects(ctx, c.inspector)
	if err != nil {
		return err
	}
	objects := make([]object, len(found))
	for i, o := range found {
		objects[i] = object{o, newBody(o.Body, o.Name.Schema)}
	}
	for _, s := range subjects {
		s.checkOwnTriggers(objects)
		if s.firstOfTable() {
			s.checkPrograms(objects, s.checkViews(objects))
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
	c.add(Warning, "unseen", c.cfg.Source.Problem("backend.user", fmt.Sprintf(
		"the account %q cannot see all %s, so some may write a protected table unreported; use --inspect-as with an account that holds %s",
		c.Inspector, strings.Join(hidden, ", "), strings.Join(grants, "; "))))
	return nil
}

func (s subject) checkOwnTriggers(objects []object) {
	for _, o := range objects {
		if (rules.TableName{Schema: o.Name.Schema, Name: o.On}) != s.table.Name {
			continue
		}
		columns := o.assigned()
		if i := slices.IndexFunc(columns, s.watches); i >= 0 {
			s.warn("table", "trigger", fmt.Sprintf("the trigger %s may set %s.%s after the proxy has checked the write",
				o.Name, s.rule.Table, columns[i]))
		}
	}
}

// checkPrograms takes the names by which the table can be written.
func (s subject) checkPrograms(objects []object, names []rules.TableName) {
	for _, o := range objects {
		code, near := o.Kind, o.Name.Schema == s.table.Name.Schema
		if code != "trigger" && code != "event" {
			code = "routine"
		}
		switch title := fmt.Sprintf("the %s %s", o.Kind, o.Name); {
		case o.Kind == "view":
		case slices.ContainsFunc(names, o.writes):
			s.warn("table", code, fmt.Sprintf("%s may write %s, and the proxy cannot check that", title, s.rule.Table))
		case o.dynamic() && (near || o.mentions(s.table.Name)):
			s.warn("table", code, fmt.Sprintf("%s builds SQL as it runs, which may write %s", title, s.rule.Table))
		}
	}
}

// checkViews follows views that are built on other views, too. It returns the table and all those views.
func (s subject) checkViews(objects []object) []rules.TableName {
	reached := []rules.TableName{s.table.Name}
	for i := 0; i < len(reached); i++ {
		for _, o := range objects {
			if o.Kind != "view" || slices.Contains(reached, o.Name) || !o.mentions(reached[i]) {
				continue
			}
			reached = append(reached, o.Name)
			risk := "reads %s, and a read through it takes no turn and is no write's base"
			if o.Updatable {
				risk = "can write %s, and the proxy cannot check a write through it"
			}
			s.warn("table", "view", fmt.Sprintf("the view %s "+risk, o.Name, s.rule.Table))
		}
	}
	return reached
}
