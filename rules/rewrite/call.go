package rewrite

import (
	"stockgate/internal/common/number"
	"stockgate/internal/sqlsyntax"
	"stockgate/rules"
	"stockgate/rules/plan"
	"stockgate/rules/schema"
)

// Call is one execution of a statement.
type Call struct {
	*sqlsyntax.Statement
	// Prepared statements take their values from Args.
	Prepared bool
	Args     []Arg
	// ResultCharset is character_set_results; empty for NULL.
	ResultCharset string
	// LockedTables is set under LOCK TABLES, where a statement may name each table once.
	LockedTables bool
	// Restoring is set for an insert into a table that the connection has just created or emptied. Its new rows are not held to the bounds.
	Restoring bool
	// Unread, if it is set, reports whether the connection has no value of a protected column in mind.
	Unread func(counter string) bool
	// lock is the locking clause of a Look. lockAt has, in order, the tokens before which a probe gives the app's subqueries one.
	lock   string
	lockAt []int
}

// Arg is a parameter's value in text form.
type Arg struct {
	Text   []byte // nil for NULL
	String bool
}

// Query is SQL to send in the protocol of the Call that it was made from. With no Text, it stands for the app's statement as it is.
type Query struct {
	Text []byte
	Args []QueryArg
}

// QueryArg fills a ? of a Query: with Number, or if that is empty with the call's Param.
type QueryArg struct {
	Param  int
	Number string
}

// spelled returns a value token's content, and whether it is a string. It is nil for NULL.
func (c *Call) spelled(token int) (content []byte, isString bool) {
	switch c.Kind(token) {
	case sqlsyntax.String:
		return []byte(c.Content(token)), true
	case sqlsyntax.Param:
		if i := c.ParamIndex(token); i < len(c.Args) {
			return c.Args[i].Text, c.Args[i].String
		}
		return nil, false
	}
	return c.Text(token), false
}

// number reports false unless the constant is a number, quoted or not.
func (c *Call) number(k sqlsyntax.Constant) (number.Number, bool) {
	content, _ := c.spelled(k.Token)
	n, ok := number.Parse(string(content))
	if !ok || n.IsNull() {
		return number.Null, false
	}
	if k.Negated {
		n = n.Neg()
	}
	return n, true
}

// word returns a string constant in the form of schema.Word.
func (c *Call) word(k sqlsyntax.Constant) (string, bool) {
	content, isString := c.spelled(k.Token)
	word, plain := schema.Word(string(content))
	return word, isString && plain && !k.Negated && content != nil
}

// excludes reports whether conditions keep every row of s outside all the rules.
func (c *Call) excludes(where plan.Conditions, s *plan.Source, all []*schema.Rule) bool {
	word := func(column *schema.Column) (string, bool) {
		if pin, _ := where.Pin(s.Cell(column)); pin.IsConstant {
			return c.word(pin.Constant)
		}
		return "", false
	}
	return schema.Covering(all, word) == nil
}

// key returns the primary key that conditions pin, if it can be known
// without the database. That is so for integers only: text has many spellings.
func (c *Call) key(where plan.Conditions, s *plan.Source) (rules.Key, bool) {
	values := make([]string, len(s.Table.Primary))
	for i, column := range s.Table.Primary {
		pin, _ := where.Pin(s.Cell(column))
		if !pin.IsConstant || column.Kind != schema.Integer {
			return "", false
		}
		n, ok := c.number(pin.Constant)
		if !ok || n.Scale() > 0 {
			return "", false
		}
		values[i] = n.String()
	}
	return rules.NewKey(values...), len(values) > 0
}

// unique reports whether conditions pin a unique index of s in a way that
// lets the server use it, and so leave at most one row.
func (c *Call) unique(where plan.Conditions, s *plan.Source) bool {
	return where.PinsUnique(s, func(pin plan.Condition) bool {
		content, isString := c.spelled(pin.Constant.Token)
		return pin.IsConstant && content != nil && (pin.Column.Kind != schema.Text || isString) // '1' and '01' both equal 1
	})
}
