// Package sqlsyntax splits SQL into tokens exactly where the server would, and parses them into one small Tree.
// Every node keeps its place in the text, so that a rewrite can splice into the app's own spelling.
// What the parser does not know is an Opaque node, and never an error: that is for the server to give.
package sqlsyntax

import (
	"cmp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
)

// Dialect holds the settings that change how a connection's text is read.
type Dialect struct {
	MariaDB bool
	// Version is spelled as in executable comments: 80403, 101111.
	Version int
	// Charset is character_set_client.
	Charset            string
	AnsiQuotes         bool
	NoBackslashEscapes bool
	Brackets           bool // [name], in MariaDB's MSSQL mode
	Simultaneous       bool // assignments all see the old row
}

// WithMode returns d under the given value of sql_mode.
func (d Dialect) WithMode(sqlMode string) Dialect {
	d.AnsiQuotes = strings.Contains(sqlMode, "ANSI_QUOTES")
	d.NoBackslashEscapes = strings.Contains(sqlMode, "NO_BACKSLASH_ESCAPES")
	d.Brackets = strings.Contains(sqlMode, "MSSQL")
	d.Simultaneous = strings.Contains(sqlMode, "SIMULTANEOUS_ASSIGNMENT")
	return d
}

// pair reports whether two bytes are one character in a character set whose
// second bytes can look like a backslash or a backtick.
func (d *Dialect) pair(first, second byte) bool {
	switch d.Charset {
	case "gbk", "gb18030":
		return within(first, 0x81, 0xfe) && (within(second, 0x40, 0x7e) || within(second, 0x80, 0xfe))
	case "big5":
		return within(first, 0xa1, 0xf9) && (within(second, 0x40, 0x7e) || within(second, 0xa1, 0xfe))
	case "sjis", "cp932":
		return (within(first, 0x81, 0x9f) || within(first, 0xe0, 0xfc)) &&
			(within(second, 0x40, 0x7e) || within(second, 0x80, 0xfc))
	}
	return false
}

var spaceAtA0 = WordSet("latin1 latin2 latin5 latin7 cp1250 greek hebrew dec8 armscii8 geostd8")

// space reports whether the server skips b between tokens. In some one-byte
// character sets it skips the no-break space too.
func (d *Dialect) space(b byte) bool {
	switch {
	case b == ' ' || within(b, '\t', '\r'):
		return true
	case b == 0xa0:
		return spaceAtA0[d.Charset]
	case b == 0xff:
		return d.Charset == "cp852" || d.Charset == "cp866" || d.Charset == "keybcs2"
	}
	return false
}

// webNames has the character sets that the server and the web name differently.
var webNames = map[string]string{
	"cp932": "sjis", "ujis": "euc-jp", "eucjpms": "euc-jp", "euckr": "euc-kr",
	"koi8r": "koi8-r", "koi8u": "koi8-u", "latin7": "iso-8859-13", "tis620": "tis-620", "macroman": "macintosh",
}

func (d *Dialect) encoding() encoding.Encoding {
	if enc, err := htmlindex.Get(cmp.Or(webNames[d.Charset], d.Charset)); err == nil {
		return enc
	}
	return encoding.Nop
}

// Decode turns the connection's text into UTF-8.
func (d *Dialect) Decode(text string) string {
	if IsASCII(text) {
		return text
	}
	decoded, _ := d.encoding().NewDecoder().String(text) // decoders replace what they cannot read
	return decoded
}

// Encode turns UTF-8 into the connection's text. A character that the
// connection cannot spell is replaced, so the server finds no such name.
func (d *Dialect) Encode(text string) string {
	if IsASCII(text) {
		return text
	}
	encoded, _ := encoding.ReplaceUnsupported(d.encoding().NewEncoder()).String(text)
	return encoded
}

// Quote spells an identifier for the connection.
func (d *Dialect) Quote(name string) string {
	return "`" + d.Encode(strings.ReplaceAll(name, "`", "``")) + "`"
}

// IsASCII reports whether text reads the same in every client character set.
func IsASCII(text string) bool {
	for i := range len(text) {
		if text[i] >= utf8.RuneSelf {
			return false
		}
	}
	return true
}

func within(b, low, high byte) bool { return low <= b && b <= high }
