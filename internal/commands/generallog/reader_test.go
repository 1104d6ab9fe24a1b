package generallog

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding/unicode"
)

const banner = "/usr/sbin/mysqld, Version: 8.0.36 (Source distribution). started with:\n" +
	"Tcp port: 3306  Unix socket: /run/mysqld.sock\nTime                 Id Command    Argument\n"

func entries(t *testing.T, log string) []string {
	t.Helper()
	names := map[Command]string{Connect: "connect", InitDB: "init", Statement: "sql", Oversized: "oversized", Quit: "quit"}
	var got []string
	err := Read(strings.NewReader(log), func(e Entry) {
		got = append(got, fmt.Sprintf("%d %s %d %s %s", e.Line, e.Time.Format("15:04:05"), e.Connection, names[e.Command], e.Argument))
	})
	if err != nil {
		t.Fatal(err)
	}
	return got
}

func TestFormats(t *testing.T) {
	want := []string{
		"4 09:05:01 7 connect shop",
		"5 09:05:01 1234567 init other",
		"7 09:05:01 7 sql SELECT qty\n\n\t\t5 FROM stock",
		"13 09:05:02 1234567 sql COMMIT",
		"14 09:05:02 7 quit ",
	}
	body := func(first, same, next, long, login string) string {
		return banner + first + "    7 Connect\t" + login + "\n" + long + "1234567 Init DB\tother\n" +
			same + "    7 Prepare\tSELECT ?\n" + same + "    7 Execute\tSELECT qty\n\n\t\t5 FROM stock\n" +
			banner + next + "1234567 Query\tCOMMIT\n" + strings.Replace(same, ":01", ":02", 1) + "    7 Quit\t\n"
	}
	iso := func(end string) string {
		at := "2024-03-09T09:05:01.000123" + end
		return body(at, at, strings.Replace(at, ":01", ":02", 1), at, "app@10.0.0.1 on shop using TCP/IP")
	}
	short := func(login string) string {
		return body("240309  9:05:01\t", "\t\t", "240309  9:05:02\t", "\t\t", login)
	}
	for name, log := range map[string]string{
		"MySQL 8": iso("Z\t"), "local time": iso("-05:00\t"), "5.7 with no tab": iso("Z"),
		"MySQL 5.5": short("app@localhost on shop"), "MariaDB": short("app@localhost as anonymous on shop using Socket"),
	} {
		utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(log)
		if err != nil {
			t.Fatal(err)
		}
		for saved, text := range map[string]string{
			"as written": log, "UTF-16": utf16, "trimmed": strings.TrimSpace(log),
			"BOM and CRLF": "\ufeff" + strings.ReplaceAll(log, "\n", "\r\n"),
		} {
			if got := entries(t, text); !slices.Equal(got, want) {
				t.Errorf("%s, %s: got %q, want %q", name, saved, got, want)
			}
		}
	}
}

func TestPieceOfALog(t *testing.T) {
	got := entries(t, "WHERE id = 1\n\t\t 3 Connect\tapp@h on  using TCP/IP\n\t\t 3 Query\tSELECT 'cut")
	if want := []string{"2 00:00:00 3 connect ", "3 00:00:00 3 sql SELECT 'cut"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestOversizedStatements(t *testing.T) {
	line := strings.Repeat("x", MaxStatement/2)
	got := entries(t, "\t\t1 Query\t"+strings.Repeat(line, 5)+"\n\t\t2 Query\t"+strings.Repeat(line+"\n", 3)+"\t\t3 Query\tDO 1\n")
	if want := []string{"1 00:00:00 1 oversized ", "2 00:00:00 2 oversized ", "5 00:00:00 3 sql DO 1"}; !slices.Equal(got, want) {
		t.Errorf("got %.80q, want %q", got, want)
	}
}

func TestOtherFilesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"\n":                "empty",
		"\x1f\x8b\x08\x00":  "zcat",
		"\xfebin\x00":       "binary log",
		"PK\x03\x04\x00":    "not text",
		banner:              "no entries",
		"SELECT 'hunter2';": "no line has",
		banner + "# Query_time: 1.0\nSELECT 1;\n":                  "slow query log",
		"2024-03-09T09:05:01.000123Z 0 [System] [MY-010116] ready": "error log",
		"2024-03-09T09:05:01.000123Z     7 Query     SELECT 1":     "tabs",
		`"2024-03-09 09:05:01","app[app] @ h",7,1,"Query","DO 1"`:  "log_output",
	} {
		err := Read(strings.NewReader(text), func(e Entry) { t.Errorf("%q has the entry %+v", text, e) })
		if !errors.Is(err, ErrNotALog) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want a message with %q", text, err, want)
		}
	}
}

func TestReadErrorIsReturned(t *testing.T) {
	if err := Read(iotest.ErrReader(iotest.ErrTimeout), func(Entry) {}); !errors.Is(err, iotest.ErrTimeout) {
		t.Errorf("got %v", err)
	}
}
