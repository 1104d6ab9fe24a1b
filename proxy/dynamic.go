package proxy

import (
	"bytes"
	"strings"
	"unicode"

	"github.com/go-mysql-org/go-mysql/mysql"
	"golang.org/x/text/unicode/norm"

	"stockgate/internal/common/collect"
	"stockgate/internal/serving/wire"
	"stockgate/internal/sqlsyntax"
	"stockgate/proxy/internal/backend"
	"stockgate/rules/schema"
)

// named is a statement made by PREPARE.
type named struct {
	text   []byte
	origin origin
}

// prepareByName relays PREPARE and remembers the statement's text.
func (s *statements) prepareByName(st *statement) error {
	if err := st.learnSettings(); err != nil {
		return err
	}
	parsed := st.tokens()
	from := parsed.Find(parsed.All(), "from")
	name := statementName(parsed, from-1)
	delete(s.byName, name)
	text, err := evaluateText(st, parsed, sqlsyntax.Span{From: from + 1, To: parsed.Count()})
	if err == nil {
		err = st.forward()
	}
	if err == nil {
		collect.Put(&s.byName, name, &named{text, here(st.backend)})
	}
	return err
}

// statementName folds a name as far as the server does, which ignores case and accents.
func statementName(parsed *sqlsyntax.Statement, i int) string {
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
func evaluateText(st *statement, parsed *sqlsyntax.Statement, span sqlsyntax.Span) ([]byte, error) {
	if span.Len() <= 0 {
		return nil, nil // the server will name the mistake
	}
	source := string(parsed.Source(span))
	result, err := st.ask("SELECT CAST(CONVERT((" + source + ") USING " + st.backend.Dialect.Charset + ") AS BINARY) LIMIT 1")
	if err != nil {
		return nil, err
	}
	return result.Rows[0][0], nil
}

// resolveExecute turns EXECUTE into the statement that it runs, if the proxy has a stake in that.
func (s *statements) resolveExecute(st *statement) (err error) {
	if err := st.learnSettings(); err != nil {
		return err
	}
	parsed := st.tokens()
	all := parsed.All()
	first, using := parsed.Find(all, "execute")+1, parsed.Find(all, "using")
	target := s.byName[statementName(parsed, first)]
	if parsed.Is(first, "immediate") && using > first+1 {
		target = &named{origin: here(st.backend)}
		if target.text, err = evaluateText(st, parsed, sqlsyntax.Span{From: first + 1, To: using}); err != nil {
			return err
		}
	}
	if target == nil { // a stored routine prepared it, or nothing did
		st.Verb = sqlsyntax.Call
		return nil
	}
	inner := sqlsyntax.Parse(target.text, target.origin.dialect)
	st.Verb = sqlsyntax.Classify(target.text, target.origin.dialect)
	if st.Verb == sqlsyntax.Execute || st.Verb == sqlsyntax.Prepare {
		return backend.Fail(mysql.ER_UNSUPPORTED_PS, "HY000", "This command is not supported in the prepared statement protocol yet")
	}
	plan, _ := s.conn.rules.planText(target.text, target.origin)
	if plan.Passes() && !plan.NeedsSchema {
		s.conn.engine.Doubt(plan.Hidden)
		st.Inner = target.text
		return nil
	}
	if st.prepared != nil {
		return backend.Fail(mysql.ER_UNSUPPORTED_PS, "HY000", "stockgate: send EXECUTE of a statement on a protected table as text")
	}
	var values []string
	if arguments := (sqlsyntax.Span{From: using + 1, To: all.To}); arguments.Len() > 0 {
		if values, err = evaluateValues(st, string(parsed.Source(arguments))); err != nil {
			return err
		}
	}
	text, fits := inline(inner, values)
	if !fits {
		return backend.Fail(mysql.ER_WRONG_ARGUMENTS, "HY000", "Incorrect arguments to EXECUTE")
	}
	st.Text, st.packet, st.origin = text, nil, &target.origin
	return nil
}

// evaluateValues returns literals for the values of a list of expressions.
func evaluateValues(st *statement, list string) ([]string, error) {
	result, err := st.ask("SELECT " + list + " LIMIT 1")
	if err != nil {
		return nil, err
	}
	charset := st.backend.ResultCharset
	if charset == "" || charset == "binary" {
		charset = st.backend.Dialect.Charset
	}
	values := make([]string, len(result.Columns))
	for i, column := range result.Columns {
		values[i] = spell(column, result.Rows[0][i], charset)
	}
	return values, nil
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
	return schema.HexLiteral(charset, string(value))
}

// inline puts values in the places of a statement's parameters.
func inline(st *sqlsyntax.Statement, values []string) (text []byte, fits bool) {
	for i := range st.Count() {
		text = append(text, st.Gap(i)...)
		switch {
		case st.Kind(i) != sqlsyntax.Param:
			text = append(text, st.Text(i)...)
		case len(values) == 0:
			return nil, false
		default:
			text, values = append(text, " "+values[0]+" "...), values[1:]
		}
	}
	return text, len(values) == 0
}
