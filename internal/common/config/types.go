package config

import (
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"stockgate/rules"
)

// Each function here returns the reader for one type of value. A reader stores
// a good value through its pointer, and otherwise reports it and stores nothing.

// scalar reads a single value without the blanks around it.
func scalar(read func(v value, text string)) func(value) {
	return func(v value) {
		if text, ok := v.text(); ok {
			read(v, strings.TrimSpace(text))
		}
	}
}

func verbatim(to *string) func(value) {
	return func(v value) { *to, _ = v.text() }
}

func nonBlank(to *string) func(value) {
	return scalar(func(v value, text string) {
		if text == "" {
			v.fail("the value is empty")
			return
		}
		*to = text
	})
}

func list[T comparable](to *[]T, item func(*T) func(value)) func(value) {
	return func(v value) {
		for _, entry := range v.items() {
			var got, none T
			if item(&got)(entry); got != none {
				*to = append(*to, got)
			}
		}
	}
}

func oneOf[T ~string](to *T, choices ...T) func(value) {
	return scalar(func(v value, text string) {
		if choice := T(strings.ToLower(text)); slices.Contains(choices, choice) {
			*to = choice
			return
		}
		names := make([]string, len(choices))
		for i, choice := range choices {
			names[i] = string(choice)
		}
		v.reject("a valid value" + Hint(text, names))
	})
}

// toggle reads one of two words.
func toggle(to *bool, off, on string) func(value) {
	return func(v value) {
		var word string
		oneOf(&word, off, on)(v)
		*to = word == on
	}
}

func boolean(to *bool) func(value) {
	return scalar(func(v value, text string) {
		switch strings.ToLower(text) {
		case "true", "yes", "on":
			*to = true
		case "false", "no", "off":
			*to = false
		default:
			v.reject("true or false")
		}
	})
}

func integer(to *int, least, most int) func(value) {
	return scalar(func(v value, text string) {
		n, err := strconv.Atoi(text)
		if err != nil || n < least || n > most {
			v.reject(fmt.Sprintf("a whole number from %d to %d", least, most))
			return
		}
		*to = n
	})
}

var plainNumber = regexp.MustCompile(`^\d+(\.\d+)?$`)

func duration(to *time.Duration, least time.Duration) func(value) {
	const most = 24 * time.Hour
	return scalar(func(v value, text string) {
		d, err := time.ParseDuration(strings.ToLower(text))
		switch {
		case plainNumber.MatchString(text):
			v.fail(v.quoted() + " has no unit; add ms, s, m or h")
		case err != nil:
			v.reject("a duration such as 500ms, 10s or 1m30s")
		case d < least || d > most:
			v.reject(fmt.Sprintf("a duration from %v to 24h", least))
		default:
			*to = d
		}
	})
}

var (
	sizeText  = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?([a-z]*)$`)
	sizeUnits = map[string]float64{
		"": 1, "b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30,
	}
)

func size[T int | int64](to *T, mostGiB int) func(value) {
	return scalar(func(v value, text string) {
		parts := sizeText.FindStringSubmatch(strings.ToLower(text))
		if parts == nil || sizeUnits[parts[2]] == 0 {
			v.reject("a size such as 64KiB, 32MiB or 1GB")
			return
		}
		n, err := strconv.ParseFloat(parts[1], 64)
		if n *= sizeUnits[parts[2]]; err != nil || n < 1<<10 || n > float64(mostGiB)*(1<<30) {
			v.reject(fmt.Sprintf("a size from 1KiB to %dGiB", mostGiB))
			return
		}
		*to = T(n)
	})
}

func address(to *Address) func(value) {
	return scalar(func(v value, text string) {
		switch {
		case isPath(text):
			*to = Address{"unix", text}
		case isHostPort(text):
			*to = Address{"tcp", text}
		default:
			v.reject("host:port, such as 127.0.0.1:3306, or the path of a Unix socket")
		}
	})
}

// optionalHostPort takes an empty value too, so that a variable can turn a listener off.
func optionalHostPort(to *string) func(value) {
	return scalar(func(v value, text string) {
		if text != "" && !isHostPort(text) {
			v.reject("host:port, such as 127.0.0.1:9307")
			return
		}
		*to = text
	})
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

func network(to *netip.Prefix) func(value) {
	return scalar(func(v value, text string) {
		if addr, err := netip.ParseAddr(text); err == nil {
			*to = netip.PrefixFrom(addr.Unmap(), addr.Unmap().BitLen())
		} else if prefix, err := netip.ParsePrefix(text); err == nil {
			*to = prefix.Masked()
		} else {
			v.reject("an IP address or a network such as 10.0.0.0/8")
		}
	})
}

// redisURL checks the form alone; the store judges the options.
func redisURL(to *string) func(value) {
	return scalar(func(v value, text string) {
		u, err := url.Parse(text)
		if err != nil || u.Opaque != "" || u.Fragment != "" || !strings.HasPrefix(u.Scheme, "redis") && u.Scheme != "unix" {
			v.reject("a URL such as redis://127.0.0.1:6379/0 or zk://127.0.0.1:2181/stockgate; percent-encode special characters in a password")
			return
		}
		*to = text
	})
}

const namePattern = "(`(?:[^`]|``)+`|[^`.]+)"

var tableText = regexp.MustCompile("^" + namePattern + `\.` + namePattern + "$")

func tableName(to *rules.TableName) func(value) {
	return scalar(func(v value, text string) {
		parts := tableText.FindStringSubmatch(text)
		if parts == nil {
			v.reject("a table with its database, such as shop.stock")
			return
		}
		*to = rules.TableName{Schema: unquoteName(parts[1]), Name: unquoteName(parts[2])}
	})
}

func columnName(to *string) func(value) {
	return func(v value) {
		nonBlank(to)(v)
		*to = unquoteName(*to)
	}
}

func unquoteName(name string) string {
	if len(name) > 2 && name[0] == '`' && name[len(name)-1] == '`' {
		return strings.ReplaceAll(name[1:len(name)-1], "``", "`")
	}
	return name
}
