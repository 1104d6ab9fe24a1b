package audit

import (
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"time"
	"unicode"
	"unicode/utf8"

	"stockgate/internal/common/number"
)

// appendRecord appends a record's line. It writes what Record's tags describe,
// several times faster than encoding/json, because every sale passes through it.
func appendRecord(b []byte, r *Record) []byte {
	b = strconv.AppendInt(append(b, `{"v":`...), int64(r.Version), 10)
	b = r.Time.UTC().AppendFormat(append(b, `,"time":"`...), time.RFC3339Nano)
	b = appendString(append(b, `","kind":`...), string(r.Kind))
	b = appendText(b, `,"rule":`, r.Rule)
	b = appendText(b, `,"table":`, r.Table)
	b = appendKey(b, r.Key)
	b = appendText(b, `,"mode":`, r.Mode)
	b = appendText(b, `,"store":`, r.Store)
	b = appendText(b, `,"account":`, r.Account)
	b = appendText(b, `,"client":`, r.Client)
	b = appendCount(b, `,"connection":`, uint64(r.Connection))
	b = appendText(b, `,"outcome":`, string(r.Outcome))
	b = appendText(b, `,"reason":`, r.Reason)
	b = appendNumber(b, `,"read":`, r.Read)
	b = appendNumber(b, `,"wrote":`, r.Wrote)
	b = appendNumber(b, `,"change":`, r.Change)
	b = appendText(b, `,"room":`, string(r.Room))
	b = appendText(b, `,"orders":`, r.Orders)
	b = appendCount(b, `,"rows":`, r.Rows)
	b = appendMillis(b, `,"waited_ms":`, r.WaitedMS)
	b = appendMillis(b, `,"held_ms":`, r.HeldMS)
	b = appendText(b, `,"statement":`, r.Statement)
	b = appendCount(b, `,"merged":`, uint64(max(r.Merged, 0)))
	if r.LeaseLost {
		b = append(b, `,"lease_lost":true`...)
	}
	if len(r.Inserted) > 0 {
		b = appendJSON(b, `,"inserted":`, r.Inserted)
	}
	if len(r.Taken) > 0 {
		b = appendJSON(b, `,"taken":`, r.Taken)
	}
	if len(r.Tables) > 0 {
		b = appendJSON(b, `,"tables":`, r.Tables)
	}
	if r.Observed != nil {
		b = appendJSON(b, `,"observed":`, r.Observed)
	}
	b = appendCount(b, `,"lost":`, r.Lost)
	return append(b, "}\n"...)
}

func appendText(b []byte, label, text string) []byte {
	if text == "" {
		return b
	}
	return appendString(append(b, label...), text)
}

func appendCount(b []byte, label string, n uint64) []byte {
	if n == 0 {
		return b
	}
	return strconv.AppendUint(append(b, label...), n, 10)
}

func appendNumber(b []byte, label string, n number.Number) []byte {
	if n.IsWord() {
		return appendString(append(b, label...), textOrHex(n.String()))
	}
	if n.IsNull() {
		return b
	}
	return append(append(b, label...), n.String()...)
}

func appendMillis(b []byte, label string, ms float64) []byte {
	if math.IsNaN(ms) || math.IsInf(ms, 0) {
		ms = 0
	}
	return strconv.AppendFloat(append(b, label...), ms, 'f', -1, 64)
}

func appendKey(b []byte, key []string) []byte {
	if len(key) == 0 {
		return b
	}
	b = append(b, `,"key":[`...)
	for _, part := range key {
		b = append(appendString(b, textOrHex(part)), ',')
	}
	b[len(b)-1] = ']'
	return b
}

func textOrHex(value string) string {
	if utf8.ValidString(value) {
		return value
	}
	return fmt.Sprintf("0x%x", value)
}

func appendJSON[T []Inserted | []Taken | []string | *Observed](b []byte, label string, v T) []byte {
	text, _ := json.Marshal(v) // None of the types has a value that cannot be encoded.
	b = append(b, label...)
	for _, r := range string(text) {
		b = appendRune(b, r)
	}
	return b
}

func appendString(b []byte, s string) []byte {
	b = append(b, '"')
	plain := 0
	for plain < len(s) && s[plain] >= ' ' && s[plain] <= '~' && s[plain] != '"' && s[plain] != '\\' {
		plain++
	}
	b = append(b, s[:plain]...)
	for _, r := range s[plain:] {
		if r == '"' || r == '\\' {
			b = append(b, '\\')
		}
		b = appendRune(b, r)
	}
	return append(b, '"')
}

// appendRune also escapes what JSON lets pass but a terminal or an editor would act on.
func appendRune(b []byte, r rune) []byte {
	if r < ' ' || r > '~' && unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp, unicode.Bidi_Control) {
		return fmt.Appendf(b, `\u%04x`, r)
	}
	return utf8.AppendRune(b, r)
}
