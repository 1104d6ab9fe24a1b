package rewrite

import (
	"slices"
	"strconv"
	"strings"

	"stockgate/internal/common/collect"
	"stockgate/rules"
	"stockgate/rules/plan"
	"stockgate/rules/schema"
)

// A row's image is what a query selects of it to tell its part in a total. This file has the SQL for images, and for the values in them.

// parentSource stands for the table that a total joins.
var parentSource = &plan.Source{}

// ownSource is a table in a query of the proxy's own. It keeps its name, as LOCK TABLES requires.
func ownSource(t *schema.Protected) *plan.Source { return &plan.Source{Table: t, Name: t.Name.Name} }

func tableName(t *schema.Protected) expr { return name(t.Name.Schema, t.Name.Name) }

// joined is a view in which the parent's columns are those of its table.
func joined(r *schema.Rule) view {
	return func(at cell) expr {
		if at.Of != parentSource {
			return nil
		}
		return name(r.Parent.Name.Schema, r.Parent.Name.Name, at.Column.Name)
	}
}

// rowID is text, with nothing in it to escape, that tells a row from the others of its table. Identical rows share one.
func rowID(s *plan.Source) expr {
	if s.Table.Primary == nil {
		return sqlf("SHA2(CONCAT_WS(',', %), 224)", commas(each("COALESCE(SHA2(CAST(% AS BINARY), 224), '')", identity(s))))
	}
	return sqlf("CONCAT_WS(',', %)", commas(each("HEX(CAST(% AS BINARY))", identity(s))))
}

func quotedID(id string) expr { return text("'" + strings.Trim(id, "'\\") + "'") }

func identity(s *plan.Source) []expr { return cols(s, s.Table.Identity) }

// The columns of a line's image, before the values of its key.
const (
	imageCounts = iota
	imageDigest
	imageAmount
	imageFrom
	imageTo
	imageKey
)

func lineImage(r *schema.Rule, s *plan.Source, v view, counts expr) []expr {
	return slices.Concat([]expr{counts, digest(r.Key, s, v)}, lineValues(r, s, v), portables(r.Key, s, v))
}

func portables(columns []*schema.Column, s *plan.Source, v view) []expr {
	return collect.Map(columns, func(column *schema.Column) expr { return portable(column, col(s, column).with(v)) })
}

// lineValues selects what lineIn reads.
func lineValues(r *schema.Rule, s *plan.Source, v view) []expr {
	values := []expr{sqlf("CONCAT(%)", signed(on(r.Amount, s)).with(typed(v))), null, null}
	for i, column := range r.Interval {
		if values[1+i] = stored(column, col(s, column).with(v)); column.Type == "date" {
			values[1+i] = sqlf("CAST(% AS DATETIME)", values[1+i])
		}
		values[1+i] = sqlf("(% + 0)", values[1+i])
	}
	return values
}

func lineIn(id string, cells Cells) rules.Line {
	return rules.Line{ID: id, Amount: cells.number(0), From: cells.number(1), To: cells.number(2)}
}

// stored is a value as its column would hold it.
func stored(column *schema.Column, value expr) expr {
	scale, length := strconv.Itoa(column.Scale), strconv.FormatInt(column.Length, 10)
	format := "CONVERT(% USING " + column.Charset + ")"
	switch {
	case column.Kind == schema.Integer || column.Kind == schema.Decimal:
		format = "CAST(% AS DECIMAL(65," + scale + "))"
	case column.Kind == schema.Float:
		format = "(% + 0e0)"
	case slices.Contains([]string{"date", "uuid", "inet4", "inet6"}, column.Type):
		format = "CAST(% AS " + column.Type + ")"
	case column.Type == "datetime" || column.Type == "time":
		format = "CAST(% AS " + column.Type + "(" + scale + "))"
	case column.Type == "timestamp": // another proxy's app may be in another time zone
		format = "UNIX_TIMESTAMP(CAST(% AS DATETIME(" + scale + ")))"
	case column.Type == "binary":
		format = "CAST(% AS BINARY(" + length + "))"
	case column.Type == "char":
		format = "RTRIM(LEFT(" + format + ", " + length + "))"
	case column.Kind == schema.Text:
		format = "LEFT(" + format + ", " + length + ")"
	case column.Charset == "":
		return value
	case column.Members != nil: // a number stands for the member at that place, unless it is one itself
		cases := []expr{text("WHEN NULL THEN NULL")}
		for i, member := range column.Members {
			if place := strconv.Itoa(i + 1); !slices.Contains(column.Members, place) {
				cases = append(cases, sqlf("WHEN '"+place+"' THEN "+format, literal(column, member, "utf8mb4")))
			}
		}
		return sqlf("(CASE "+format+" % ELSE "+format+" END)", value, join(" ", cases), value)
	}
	return sqlf(format, value)
}

// typed makes the values that a view gives compare as their columns would.
func typed(v view) view {
	return func(at cell) expr {
		switch value := v(at); {
		case value == nil:
			return nil
		case at.Column.Type == "timestamp":
			return sqlf("CAST(% AS DATETIME(6))", value)
		case at.Column.Collation != "":
			return sqlf("% COLLATE "+at.Column.Collation, stored(at.Column, value))
		default:
			return stored(at.Column, value)
		}
	}
}

// coerced gives a column what it gets, under IGNORE or a lax sql_mode, for a value that it cannot hold:
// the nearest integer in its range, and 0 or an empty string in place of NULL.
func coerced(v view) view {
	return func(at cell) expr {
		value, column := v(at), at.Column
		if value != nil && column.Kind == schema.Integer {
			limits := column.Range()
			value = sqlf("LEAST(GREATEST(%, "+limits.Min.String()+"), "+limits.Max.String()+")", stored(column, value))
		}
		switch {
		case value == nil || column.Nullable || column.AutoIncrement || column.Kind == schema.Other:
			return value
		case column.HoldsNumbers():
			return sqlf("COALESCE(%, 0)", stored(column, value))
		}
		return sqlf("COALESCE(%, '')", stored(column, value))
	}
}

// portable selects a value in a form that is the same on any connection, for spell to write back.
func portable(column *schema.Column, value expr) expr {
	if value = stored(column, value); column.Kind != schema.Binary && column.Type != "bit" {
		value = sqlf("CONVERT(% USING utf8mb4)", value)
	}
	return sqlf("CAST(% AS BINARY)", value)
}

func spell(column *schema.Column, value []byte) expr {
	switch {
	case value == nil:
		return null
	case column.Type == "timestamp":
		return sqlf("FROM_UNIXTIME(%)", literal(column, string(value), "utf8mb4"))
	}
	return literal(column, string(value), "utf8mb4")
}

// spelledRow is a view in which some columns have the values that portables selected.
func spelledRow(columns []*schema.Column, values Cells) view {
	return func(at cell) expr {
		if i := slices.Index(columns, at.Column); i >= 0 {
			return spell(at.Column, values[i])
		}
		return nil
	}
}

// digest is equal for two rows whose keys the database holds equal.
func digest(key []*schema.Column, s *plan.Source, v view) expr {
	weights := []expr{text("''")}
	for i, column := range key {
		value, format := stored(column, col(s, column).with(v)), "HEX(WEIGHT_STRING(RTRIM(%) COLLATE "+column.Collation+"))"
		switch {
		case column.Charset == "":
			format = "HEX(CONCAT(%))"
		case column.CountsTrailingSpaces():
			format = "HEX(WEIGHT_STRING(% COLLATE " + column.Collation + "))"
		}
		weights = append(weights[:i], sqlf(format, value))
	}
	return sqlf("SHA2(CAST(CONCAT(%) AS BINARY), 256)", join(", ',', ", weights))
}
