package proxy

import (
	"bytes"
	"encoding/hex"
	"strings"
	"unicode"

	"github.com/go-mysql-org/go-mysql/mysql"
	"golang.org/x/text/unicode/norm"

	"stockgate/internal/sqltext"
	"stockgate/internal/wire"
)

// named is a statement made by PREPARE.
type named struct {
	text   []byte
	origin origin
}

// prepareByName relays PREPARE and remembers the statement's text.
func (c *conn) prepareByName(st *statement) (ending, error) {
	if failed, err := c.learnSettings(st); err != nil || failed.err != nil {
		return failed, err
	}
	parsed := sqltext.Parse(st.text, c.settings.dialect)
	from := parsed.Find(parsed.All(), "from")
	name := statementName(parsed, from-1)
	delete(c.statements.byName, name)
	text, failed, err := c.evaluateText(st, parsed, sqltext.Span{From: from + 1, To: parsed.All().To})
	if err != nil || failed.err != nil {
		return failed, err
	}
	end, err := c.forward(st)
	if err == nil && end.err == nil {
		if c.statements.byName == nil {
			c.statements.byName = map[string]*named{}
		}
		c.statements.byName[name] = &named{text, origin{c.settings.schema, c.settings.dialect}}
	}
	return end, err
}

// statementName folds a name as far as the server does, which ignores case and accents.
func statementName(parsed *sqltext.Statement, i int) string {
	return strings.Map(func(r rune) rune {
		switch {
		case unicode.Is(unicode.Mn, r):
			return -1
		case r == 'ß':
			return 's'
		}
		return unicode.ToLower(unicode.ToUpper(r))
	}, norm.NFD.String(parsed.Name(i)))
}

// evaluateText asks the server for the SQL that a literal, a variable or an expression holds.
func (c *conn) evaluateText(st *statement, parsed *sqltext.Statement, span sqltext.Span) ([]byte, ending, error) {
	if span.Len() <= 0 {
		return nil, ending{}, nil // the server will name the mistake
	}
	source := string(parsed.Source(span))
	result, err := c.ask(st, "SELECT CAST(CONVERT(("+source+") USING "+c.settings.dialect.Charset+") AS BINARY) LIMIT 1")
	if err != nil || result.end.err != nil {
		return nil, result.end, err
	}
	return result.rows[0][0], ending{}, nil
}

// resolveExecute turns EXECUTE into the statement that it runs, if the proxy has a stake in that.
func (c *conn) resolveExecute(st *statement) (failed ending, err error) {
	if failed, err := c.learnSettings(st); err != nil || failed.err != nil {
		return failed, err
	}
	parsed := sqltext.Parse(st.text, c.settings.dialect)
	all := parsed.All()
	first, using := parsed.Find(all, "execute")+1, parsed.Find(all, "using")
	target := c.statements.byName[statementName(parsed, first)]
	if parsed.Is(first, "immediate") && using > first+1 {
		target = &named{origin: origin{c.settings.schema, c.settings.dialect}}
		if target.text, failed, err = c.evaluateText(st, parsed, sqltext.Span{From: first + 1, To: using}); err != nil || failed.err != nil {
			return failed, err
		}
	}
	if target == nil { // a stored routine prepared it, or nothing did
		st.verb = sqltext.Call
		return ending{}, nil
	}
	inner := sqltext.Parse(target.text, target.origin.dialect)
	if st.verb = sqltext.Classify(target.text, target.origin.dialect); st.verb == sqltext.Execute || st.verb == sqltext.Prepare {
		return failure(mysql.ER_UNSUPPORTED_PS, "HY000", "This command is not supported in the prepared statement protocol yet"), nil
	}
	plan, _ := c.book.Plan(target.text, target.origin.schema, target.origin.dialect, c.book.limits())
	if plan.Read == nil && plan.Write == nil && plan.Refusal == nil && !plan.NeedsSchema {
		for _, counter := range plan.Unlearnable {
			c.bases.Doubt(counter, c.inTransaction())
		}
		st.inner = target.text
		return ending{}, nil
	}
	if st.prepared != nil {
		return failure(mysql.ER_UNSUPPORTED_PS, "HY000", "stockgate: send EXECUTE of a statement on a protected table as text"), nil
	}
	var values []string
	if arguments := (sqltext.Span{From: using + 1, To: all.To}); arguments.Len() > 0 {
		if values, failed, err = c.evaluateValues(st, string(parsed.Source(arguments))); err != nil || failed.err != nil {
			return failed, err
		}
	}
	text, fits := inline(inner, values)
	if !fits {
		return failure(mysql.ER_WRONG_ARGUMENTS, "HY000", "Incorrect arguments to EXECUTE"), nil
	}
	st.text, st.command, st.origin = text, nil, &target.origin
	return ending{}, nil
}

// evaluateValues returns literals for the values of a list of expressions.
func (c *conn) evaluateValues(st *statement, list string) ([]string, ending, error) {
	result, err := c.ask(st, "SELECT "+list+" LIMIT 1")
	if err != nil || result.end.err != nil {
		return nil, result.end, err
	}
	charset := c.settings.resultCharset
	if charset == "" || charset == "binary" {
		charset = c.settings.dialect.Charset
	}
	values := make([]string, len(result.columns))
	for i, column := range result.columns {
		values[i] = spell(column, result.rows[0][i], charset)
	}
	return values, ending{}, nil
}

func spell(column wire.Column, value []byte, charset string) string {
	switch {
	case value == nil:
		return "NULL"
	case column.Type.IsNumber():
		return string(value)
	case !bytes.ContainsFunc(value, func(r rune) bool { return r < ' ' || r > '~' || r == '\'' || r == '\\' }):
		return "'" + string(value) + "'"
	case column.Binary:
		charset = "binary"
	}
	return "_" + charset + " x'" + hex.EncodeToString(value) + "'"
}

// inline puts values in the places of a statement's parameters.
func inline(st *sqltext.Statement, values []string) (text []byte, fits bool) {
	for i := range st.All().To {
		text = append(text, st.Gap(i)...)
		switch {
		case st.Kind(i) != sqltext.Param:
			text = append(text, st.Text(i)...)
		case len(values) == 0:
			return nil, false
		default:
			text, values = append(text, " "+values[0]+" "...), values[1:]
		}
	}
	return text, len(values) == 0
}
