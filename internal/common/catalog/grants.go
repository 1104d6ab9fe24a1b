package catalog

import (
	"fmt"
	"regexp"
	"strings"

	"stockgate/internal/common/database"
	"stockgate/rules"
)

const grantsSQL = `SELECT grantee, NULL, NULL, TRUE FROM information_schema.user_privileges
		WHERE grantee = %[1]s AND privilege_type = '%[2]s'
	UNION ALL SELECT grantee, table_schema, NULL, privilege_type = '%[2]s' FROM information_schema.schema_privileges
		WHERE grantee = %[1]s
	UNION ALL SELECT grantee, table_schema, table_name, TRUE FROM information_schema.table_privileges
		WHERE grantee = %[1]s AND privilege_type = '%[2]s'`

// grants tells where an account itself, not through a role, holds one privilege.
// The server hides what an account has no privilege on, and gives no error.
type grants struct {
	source *source
	global bool
	// schemas has each pattern with any grant on it, and whether the privilege is among them.
	schemas map[string]bool
	tables  map[rules.TableName]bool
}

func (s *source) grants(grantee, privilege string) *grants {
	rows := s.query(fmt.Sprintf(grantsSQL, database.Text(grantee), privilege))
	g := &grants{source: s, schemas: map[string]bool{}, tables: map[rules.TableName]bool{}}
	for _, row := range rows {
		switch schema, table := s.fold(row[1].Text), s.fold(row[2].Text); {
		case row[0].Text != grantee:
		case row[1].Null:
			// information_schema does not show the databases that a global grant was revoked from.
			g.global = !s.partialRevokes
		case row[2].Null:
			g.schemas[schema] = g.schemas[schema] || row[3].Int() == 1
		default:
			g.tables[rules.TableName{Schema: schema, Name: table}] = true
		}
	}
	return g
}

// cover tests a table, or a whole database if name has only that.
func (g *grants) cover(name rules.TableName) bool {
	name = rules.TableName{Schema: g.source.fold(name.Schema), Name: g.source.fold(name.Name)}
	switch {
	case g.global || g.tables[name]:
		return true
	case g.source.partialRevokes: // It turns wildcards off.
		return g.schemas[name.Schema]
	}
	// The server applies only one of the patterns that match, so all must agree.
	covered := false
	for pattern, held := range g.schemas {
		if like(pattern, name.Schema) {
			if !held {
				return false
			}
			covered = true
		}
	}
	return covered
}

var patternPart = regexp.MustCompile(`(?s)\\?.`)

// like matches a database's name against a grant's pattern.
func like(pattern, name string) bool {
	expr := patternPart.ReplaceAllStringFunc(pattern, func(part string) string {
		switch part {
		case "%":
			return ".*"
		case "_":
			return "."
		}
		return regexp.QuoteMeta(strings.TrimPrefix(part, `\`))
	})
	matched, _ := regexp.MatchString("^"+expr+"$", name)
	return matched
}
