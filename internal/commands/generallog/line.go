package generallog

import (
	"bytes"
	"strings"
)

// The forms of timestamp, with 9 for a digit. MySQL 5.7 and later write the
// first on every entry. MariaDB and older MySQL write the second once a second,
// and two tabs otherwise.
const (
	isoStamp   = "9999-99-99T99:99:99"
	shortStamp = "999999 _9:99:99"
)

// head is the first line of an entry.
type head struct {
	stamp      []byte // to the second; empty if the line has none
	connection uint64
	command    Command
	argument   []byte
}

func parseHead(line []byte) (h head, ok bool) {
	switch {
	case fits(line, isoStamp):
		h.stamp, line = line[:len(isoStamp)], pastZone(line[len(isoStamp):])
	case fits(line, shortStamp):
		h.stamp, line = line[:len(shortStamp)], line[len(shortStamp):]
	case !fits(line, "\t\t"):
		return h, false
	}
	line = bytes.TrimLeft(line, " \t")
	if !fits(line, "9") {
		return h, false
	}
	for ; fits(line, "9"); line = line[1:] {
		h.connection = h.connection*10 + uint64(line[0]-'0')
	}
	if !fits(line, " ") {
		return h, false
	}
	name, argument, _ := bytes.Cut(line[1:], []byte("\t"))
	h.argument = argument
	h.command, ok = commands[string(bytes.TrimRight(name, " "))]
	return h, ok
}

// pastZone skips a timestamp's fraction and zone. Some 5.7 releases put the
// connection's id right after them.
func pastZone(line []byte) []byte {
	if fits(line, ".999999") {
		line = line[len(".999999"):]
	}
	for _, zone := range []string{"Z", "+99:99", "-99:99"} {
		if fits(line, zone) {
			return line[len(zone):]
		}
	}
	return line
}

// fits reports whether line starts with pattern, in which 9 is a digit and _ a digit or a space.
func fits(line []byte, pattern string) bool {
	if len(line) < len(pattern) {
		return false
	}
	for i := range len(pattern) {
		b, want := line[i], pattern[i]
		digit := '0' <= b && b <= '9'
		if ok := b == want || want == '9' && digit || want == '_' && (digit || b == ' '); !ok {
			return false
		}
	}
	return true
}

var commands = func() map[string]Command {
	known := map[string]Command{
		"Connect": Connect, "Change user": Connect, "Init DB": InitDB,
		"Query": Statement, "Execute": Statement, "Bulk_execute": Statement,
		"Reset Connection": Reset, "Reset connection": Reset, "Quit": Quit,
	}
	const others = "Prepare,Close stmt,Reset stmt,Long Data,Fetch,Field List,Set option,Ping,Statistics,Processlist," +
		"Refresh,Shutdown,Kill,Debug,Sleep,Time,Error,Daemon,Create DB,Drop DB,Delayed insert,Connect Out," +
		"Binlog Dump,Binlog Dump GTID,Table Dump,Register Slave,Register Replica,clone"
	for name := range strings.SplitSeq(others, ",") {
		known[name] = other
	}
	return known
}()

// isBanner reports whether line is the first of the three that a server writes
// whenever it opens the log.
func isBanner(line []byte) bool {
	return bytes.HasSuffix(bytes.TrimRight(line, " \t"), []byte("started with:")) && bytes.Contains(line, []byte(", Version: "))
}

// database finds the name in "user@host on shop using TCP/IP".
func database(login []byte) []byte {
	_, name, _ := bytes.Cut(login, []byte(" on "))
	name, _, _ = bytes.Cut(name, []byte(" using "))
	return bytes.TrimSpace(name)
}

// diagnose says what a file with this start may be instead of a general log.
func diagnose(start []byte) string {
	has := func(text string) bool { return bytes.Contains(start, []byte(text)) }
	switch {
	case len(bytes.TrimSpace(start)) == 0:
		return "it is empty"
	case bytes.HasPrefix(start, []byte("\x1f\x8b")):
		return "it is compressed; pipe it in with zcat, and give - as the file"
	case bytes.HasPrefix(start, []byte("\xfebin")):
		return "it is a binary log, which has no reads; set general_log = ON"
	case has("# Query_time:"):
		return "it is a slow query log; set general_log = ON"
	case has("[Note]"), has("[System]"), has("[Warning]"):
		return "it is an error log; general_log_file names the right one"
	case has(`,"Query",`):
		return "it is an export of the table mysql.general_log; set log_output = 'FILE'"
	case has("\x00"):
		return "it is not text; unpack it if it is an archive"
	case has(" Query  "):
		return "its tabs have become spaces; use the file as the server wrote it"
	case has("started with:"):
		return "it has a header and no entries; check that general_log is ON and log_output is FILE"
	}
	return "no line has a time, a connection id and a command such as Query"
}
