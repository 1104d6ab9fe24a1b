package number

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]string{
		"007": "7", "+7": "7", "-0": "0", "-0.0": "0", " 9.500 ": "9.5", "1e3": "1000", ".5": "0.5", "": "NULL",
		"18446744073709551615": "18446744073709551615", "2.7755575615628914e-17": "0.000000000000000027755575615629",
	} {
		if n, ok := Parse(text); !ok || n.String() != want {
			t.Errorf("Parse(%q) = %s, %t; want %s", text, n, ok, want)
		}
	}
	for _, text := range []string{"tea", "1,5", "12abc", "0x10", "1e999999999", "1e-999999999", "NaN", strings.Repeat("9", 36)} {
		if n, ok := Parse(text); ok {
			t.Errorf("Parse(%q) = %s, want no number", text, n)
		}
	}
}

func TestArithmeticIsExact(t *testing.T) {
	for _, c := range []struct {
		a, b, difference string
		order            int
	}{
		{"0.3", "0.1", "0.2", 1},
		{"9", "10", "-1", -1},
		{"1.50", "1.5", "0", 0},
		{"-9223372036854775808", "9223372036854775807", "-18446744073709551615", -1},
		{"", "2", "-2", -1},
	} {
		a, _ := Parse(c.a)
		b, _ := Parse(c.b)
		if got := a.Sub(b); got.String() != c.difference || a.Cmp(b) != c.order || got.Sign() != c.order {
			t.Errorf("%s - %s = %s, compared %d; want %s, %d", a, b, got, a.Cmp(b), c.difference, c.order)
		}
	}
}

func TestJSONKeepsEveryDigit(t *testing.T) {
	const text = `[9007199254740993,-0.1,null,"007",""]`
	var numbers []Number
	if err := json.Unmarshal([]byte(text), &numbers); err != nil {
		t.Fatal(err)
	}
	if got, err := json.Marshal(numbers); err != nil || string(got) != text {
		t.Errorf("got %s, %v; want %s", got, err, text)
	}
}
