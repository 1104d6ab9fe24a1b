package catalog

import (
	"context"
	"database/sql"
	"fmt"

	"stockgate/internal/common/database"
	"stockgate/rules"
)

// Apart reports whether a write to a table surely leaves a protected one alone: it is a
// table that can roll back, it is known to have no triggers, and no foreign key joins the two.
func Apart(ctx context.Context, db *sql.DB, table, protected rules.TableName) (bool, error) {
	cat, err := Load(ctx, db, []rules.TableName{table})
	if err != nil || cat.Tables[table] == nil || !cat.Tables[table].NoTriggers || !cat.Tables[table].Transactional {
		return false, err
	}
	references := func(from, to rules.TableName) string {
		return fmt.Sprintf("SELECT 1 FROM information_schema.key_column_usage WHERE table_schema = %s AND table_name = %s AND LOWER(referenced_table_name) = LOWER(%s)",
			database.Text(from.Schema), database.Text(from.Name), database.Text(to.Name))
	}
	keys, err := database.Query(ctx, db, references(table, protected)+" UNION ALL "+references(protected, table))
	return len(keys) == 0, err
}
