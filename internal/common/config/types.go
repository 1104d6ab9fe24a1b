package config

import (
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"stockgate/rules"
)

// parser reads one type of value from text with no blanks around it. If it reports a problem to v, its result is dropped.
type parser[T any] func(v value, text string) T

// parse reads a single value, and reports whether it was good.
func (p parser[T]) parse(v value) (got T, ok bool) {
	before := len(v.report.problems)
	if text, ok := v.text(); ok {
		got = p(v, strings.TrimSpace(text))
	}
	return got, len(v.report.problems) == before
}

// key is a field with a single value. A bad one leaves the default in place.
func key[T any](name string, to *T, p parser[T]) field {
	return field{name: name, held: fmt.Sprint(*to), read: func(v value) {
		if got, ok := p.parse(v); ok {
			*to = got
		}
	}}
}

func list[T any](name string, to *[]T, p parser[T]) field {
	return field{name: name, held: fmt.Sprintf("%#v", *to), read: func(v value) {
		for _, entry := range v.items() {
			if got, ok := p.parse(entry); ok {
				*to = append(*to, got)
			}
		}
	}}
}

func secret(f field) field {
	f.secret = true
	return f
}

// nullable is for a key to which a YAML null is a value.
func nullable(f field) field {
	f.readsNull = true
	return f
}

// verbatim keeps the blanks around a value.
func verbatim(v value, _ string) string {
	text, _ := v.text()
	return text
}

func nonBlank(v value, text string) string {
	if text == "" {
		v.fail("the value is empty")
	}
	return text
}

func oneOf[T ~string](choices ...T) parser[T] {
	return func(v value, text string) T {
		choice := T(strings.ToLower(text))
		if !slices.Contains(choices, choice) {
			v.reject("a valid value" + Hint(text, choices))
		}
		return choice
	}
}

// toggle reads one of two words.
func toggle(off, on string) parser[bool] {
	return func(v value, text string) bool { return oneOf(off, on)(v, text) == on }
}

func boolean(v value, text string) bool {
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return true
	case "false", "no", "off":
	default:
		v.reject("true or false")
	}
	return false
}

func integer(least, most int) parser[int] {
	return func(v value, text string) int {
		n, err := strconv.Atoi(text)
		if err != nil || n < least || n > most {
			v.reject(fmt.Sprintf("a whole number from %d to %d", least, most))
		}
		return n
	}
}

var plainNumber = regexp.MustCompile(`^\d+(\.\d+)?$`)

// timeSpan reads a duration of at least a millisecond.
var timeSpan = duration(time.Millisecond)

func duration(least time.Duration) parser[time.Duration] {
	return func(v value, text string) time.Duration {
		d, err := time.ParseDuration(strings.ToLower(text))
		switch {
		case plainNumber.MatchString(text):
			v.fail(v.quoted() + " has no unit; add ms, s, m or h")
		case err != nil:
			v.reject("a duration such as 500ms, 10s or 1m30s")
		case d < least || d > 24*time.Hour:
			v.reject(fmt.Sprintf("a duration from %v to 24h", least))
		}
		return d
	}
}

var (
	sizeText  = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?([a-z]*)$`)
	sizeUnits = map[string]float64{
		"": 1, "b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30,
	}
)

func size[T int | int64](mostGiB T) parser[T] {
	return func(v value, text string) T {
		parts := sizeText.FindStringSubmatch(strings.ToLower(text))
		if parts == nil || sizeUnits[parts[2]] == 0 {
			v.reject("a size such as 64KiB, 32MiB or 1GB")
			return 0
		}
		n, err := strconv.ParseFloat(parts[1], 64)
		if n *= sizeUnits[parts[2]]; err != nil || n < 1<<10 || n > float64(mostGiB<<30) {
			v.reject(fmt.Sprintf("a size from 1KiB to %dGiB", mostGiB))
		}
		return T(n)
	}
}

func address(v value, text string) Address {
	if isPath(text) {
		return Address{"unix", text}
	}
	if !isHostPort(text) {
		v.reject("host:port, such as 127.0.0.1:3306, or the path of a Unix socket")
	}
	return Address{"tcp", text}
}

// optionalHostPort takes an empty value too, so that a variable can turn a listener off.
func optionalHostPort(v value, text string) string {
	if text != "" && !isHostPort(text) {
		v.reject("host:port, such as 127.0.0.1:9307")
	}
	return text
}

func isPath(text string) bool {
	return strings.HasPrefix(text, "/") ||
		!strings.ContainsAny(text, ":@") && (strings.Contains(text, "/") || strings.HasSuffix(text, ".sock"))
}

func isHostPort(text string) bool {
	host, port, err := net.SplitHostPort(text)
	if err != nil || strings.ContainsAny(host, "@/ ") {
		return false
	}
	_, err = strconv.ParseUint(port, 10, 16)
	return err == nil
}

func network(v value, text string) netip.Prefix {
	if addr, err := netip.ParseAddr(text); err == nil {
		return netip.PrefixFrom(addr.Unmap(), addr.Unmap().BitLen())
	}
	prefix, err := netip.ParsePrefix(text)
	if err != nil {
		v.reject("an IP address or a network such as 10.0.0.0/8")
	}
	return prefix.Masked()
}

const namePattern = "(`(?:[^`]|``)+`|[^`.]+)"

var tableText = regexp.MustCompile("^" + namePattern + `\.` + namePattern + "$")

func tableName(v value, text string) rules.TableName {
	parts := tableText.FindStringSubmatch(text)
	if parts == nil {
		v.reject("a table with its database, such as shop.stock")
		return rules.TableName{}
	}
	return rules.TableName{Schema: unquoteName(parts[1]), Name: unquoteName(parts[2])}
}

func columnName(v value, text string) string { return unquoteName(nonBlank(v, text)) }

func unquoteName(name string) string {
	if len(name) > 2 && name[0] == '`' && name[len(name)-1] == '`' {
		return strings.ReplaceAll(name[1:len(name)-1], "``", "`")
	}
	return name
}
