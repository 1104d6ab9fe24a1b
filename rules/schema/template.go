package schema

import (
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"stockgate/internal/sqlsyntax"
)

// Template is an expression from a rule, respelled to mean the same on any connection, with the table's columns set apart.
type Template []Piece

// Piece is a Column, or else SQL in ASCII, or with IsName an identifier to quote.
type Piece struct {
	Column *Column
	Text   string
	IsName bool
	// Lost marks the name of a column that the table does not have.
	Lost bool
}

// Uses reports whether the expression reads a column.
func (t Template) Uses(column *Column) bool {
	return column != nil && slices.ContainsFunc(t, func(p Piece) bool { return p.Column == column })
}

func parse(sql string) (*sqlsyntax.Statement, *sqlsyntax.Expr) {
	st := sqlsyntax.Parse([]byte(sql), sqlsyntax.Dialect{})
	return st, st.Expr(st.All())
}

// CheckExpression reports why sql cannot be a rule's min, max or where.
func CheckExpression(sql string) error {
	st, e := parse(sql)
	switch {
	case st.Find(st.All(), ",") < st.All().To:
		return errors.New("it has a comma, so it is not one expression; write a decimal with a point, as in 0.5")
	case e.Find(func(e *sqlsyntax.Expr) bool { return e.Op == sqlsyntax.Opaque && st.Is(e.From, "(") && e.Len() == 1 }) != nil:
		return errors.New("a parenthesis is not closed")
	case e.Find(func(e *sqlsyntax.Expr) bool {
		return e.Op == sqlsyntax.Subquery || e.Op == sqlsyntax.UserValue || st.Kind(e.From) == sqlsyntax.Param
	}) != nil:
		return errors.New("it may use the row's own columns, but no subquery, variable or parameter")
	case e.Find(func(e *sqlsyntax.Expr) bool { return e.Op == sqlsyntax.Opaque }) != nil:
		return errors.New("it is not one expression")
	case e.SideEffect(nil) != "":
		return fmt.Errorf("it uses %s, which may have side effects or change from call to call", e.SideEffect(nil))
	case e.Find(func(e *sqlsyntax.Expr) bool { return e.Op == sqlsyntax.Column && len(e.Path) > 1 }) != nil:
		return errors.New("name the columns without their table")
	}
	return nil
}

func (t *Table) template(sql string) (pieces Template) {
	st, e := parse(sql)
	columns := map[int]*sqlsyntax.Expr{}
	e.Walk(func(e *sqlsyntax.Expr) bool {
		if e.Op == sqlsyntax.Column {
			columns[e.From] = e
		}
		return true
	})
	for i := 0; i < st.All().To; i++ {
		if len(st.Gap(i)) > 0 {
			pieces = append(pieces, Piece{Text: " "})
		}
		piece := Piece{Text: string(st.Text(i))}
		switch named := columns[i]; {
		case named != nil:
			name := named.Path[len(named.Path)-1]
			piece, i = Piece{Column: t.Column(name), Text: name, IsName: true, Lost: t.Column(name) == nil}, named.To-1
		case st.Kind(i) == sqlsyntax.Name:
			piece = Piece{Text: st.Name(i), IsName: true}
		case st.Kind(i) == sqlsyntax.String && (piece.Text[0] != '\'' || strings.Contains(piece.Text, `\`) || !sqlsyntax.IsASCII(piece.Text)):
			piece.Text = " " + HexLiteral("utf8mb4", st.Content(i))
		case st.Is(i, "||"):
			piece.Text = " OR "
		}
		pieces = append(pieces, piece)
	}
	return pieces
}

// HexLiteral reads the same in every sql_mode, and holds nothing to escape.
func HexLiteral(charset, value string) string {
	return "_" + charset + " x'" + hex.EncodeToString([]byte(value)) + "'"
}

// requiredWords finds the text columns that a where holds to one string.
func (t *Table) requiredWords(where string) map[*Column]string {
	words := map[*Column]string{}
	st, e := parse(where)
	for _, term := range e.Conjuncts() {
		if !term.Is(sqlsyntax.Operator, "=") || term.Args[0].Op != sqlsyntax.Column || term.Args[1].Len() != 1 || st.Kind(term.Args[1].From) != sqlsyntax.String {
			continue
		}
		column := t.Column(term.Args[0].Path[0])
		if word, ok := Word(st.Content(term.Args[1].From)); ok && column != nil && column.Kind == Text {
			words[column] = word
		}
	}
	return words
}

// Word returns a string in a form in which two that differ are different under every usual collation.
// It reports false if there is none.
func Word(text string) (string, bool) {
	return strings.ToLower(strings.TrimRight(text, " ")), !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' })
}
