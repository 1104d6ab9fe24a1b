// Package number holds the exact decimal values of protected columns.
package number

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/shopspring/decimal"
)

// The server compares values as DECIMAL(65,30), so these are the digits that count.
const (
	wholeDigits    = 35
	fractionDigits = 30
	longestText    = 400 // the longest spelling of a DOUBLE, with room to spare
)

// Number is a decimal, SQL's NULL, which is the zero value, or a word: the value of a column that holds a state.
// Equal numbers are equal under ==, however they were spelled.
type Number struct{ text string }

// Null is no number, and the zero value.
var Null Number

// Zero is the number 0.
var Zero = Number{"0"}

// Int returns n as a Number.
func Int(n int64) Number { return Number{strconv.FormatInt(n, 10)} }

// Parse reads a number as SQL spells it. Blank text is NULL.
// It reports false for other text and for numbers too large to compare.
func Parse(text string) (Number, bool) {
	text = strings.Trim(text, " ")
	if text == "" {
		return Number{}, true
	}
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return Int(n), true
	}
	if len(text) > longestText {
		return Number{}, false
	}
	d, err := decimal.NewFromString(text)
	if err != nil || d.Exponent() < -longestText || d.NumDigits()+int(d.Exponent()) > wholeDigits {
		return Number{}, false
	}
	return Number{d.Round(fractionDigits).String()}, true
}

// wordMark starts a word's text.
const wordMark = "'"

// ParseOrWord is Parse, with text that is no number read as a word.
func ParseOrWord(text string) Number {
	if n, ok := Parse(text); ok {
		return n
	}
	return Word(text)
}

// Word returns text as a word. It has no sign and no scale, a sum with it is NULL, and it is compared by its bytes.
func Word(text string) Number { return Number{wordMark + text} }

// IsWord reports whether n is a word.
func (n Number) IsWord() bool { return strings.HasPrefix(n.text, wordMark) }

// IsNull reports whether n is NULL.
func (n Number) IsNull() bool { return n.text == "" }

// String returns a number as an SQL literal, and a word as it is.
func (n Number) String() string {
	if n.IsNull() {
		return "NULL"
	}
	return strings.TrimPrefix(n.text, wordMark)
}

// Float is the nearest float64, for estimates. NULL is 0.
func (n Number) Float() float64 {
	f, _ := strconv.ParseFloat(n.text, 64) // a Number has at most 35 whole digits
	return f
}

// Scale is the count of digits after the point.
func (n Number) Scale() int {
	_, fraction, _ := strings.Cut(n.text, ".")
	if n.IsWord() {
		return 0
	}
	return len(fraction)
}

// Sign is -1, 0 or 1. NULL counts as zero here and in all arithmetic.
func (n Number) Sign() int {
	switch {
	case n.IsNull() || n == Zero || n.IsWord():
		return 0
	case n.text[0] == '-':
		return -1
	}
	return 1
}

// Neg returns -n.
func (n Number) Neg() Number {
	switch n.Sign() {
	case 0:
		return cmp.Or(n, Zero)
	case -1:
		return Number{n.text[1:]}
	}
	return Number{"-" + n.text}
}

// Add returns n + m.
func (n Number) Add(m Number) Number {
	if a, b, ok := small(n, m); ok {
		return Int(a + b)
	} else if n.IsWord() || m.IsWord() {
		return Number{}
	}
	return Number{n.decimal().Add(m.decimal()).String()}
}

// Sub returns n - m.
func (n Number) Sub(m Number) Number { return n.Add(m.Neg()) }

// Cmp is -1, 0 or 1 as n is less than, equal to or greater than m.
func (n Number) Cmp(m Number) int {
	if a, b, ok := small(n, m); ok {
		return cmp.Compare(a, b)
	} else if n.IsWord() || m.IsWord() {
		return strings.Compare(n.text, m.text)
	}
	return n.decimal().Cmp(m.decimal())
}

// MarshalJSON writes n as a JSON number with all its digits, a string, or null.
func (n Number) MarshalJSON() ([]byte, error) {
	if n.IsNull() {
		return []byte("null"), nil
	} else if n.IsWord() {
		return json.Marshal(n.String())
	}
	return []byte(n.text), nil
}

// UnmarshalJSON reads what MarshalJSON writes.
func (n *Number) UnmarshalJSON(data []byte) error {
	var word *string
	if json.Unmarshal(data, &word) == nil && word != nil {
		*n = Word(*word)
		return nil
	}
	var text json.Number
	if err := json.Unmarshal(data, &text); err != nil {
		return err
	}
	parsed, ok := Parse(text.String())
	if !ok {
		return fmt.Errorf("%s is too large a number", text)
	}
	*n = parsed
	return nil
}

func (n Number) decimal() decimal.Decimal {
	if n.IsNull() {
		return decimal.Zero
	}
	return decimal.RequireFromString(n.text)
}

// small returns both numbers as integers whose sum cannot overflow, if they are.
func small(n, m Number) (a, b int64, ok bool) {
	a, errA := strconv.ParseInt(n.text, 10, 62)
	b, errB := strconv.ParseInt(m.text, 10, 62)
	return a, b, errA == nil && errB == nil
}
