package login

import (
	"bytes"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/pingcap/tidb/pkg/parser/charset"
	"golang.org/x/text/encoding/charmap"
)

// The longest user names, in characters. A server may cut a longer one down to another account's.
const (
	mysqlNameLength   = 32
	mariaDBNameLength = 128
)

// account returns the name that the server will read in user, if that may log in.
func (x *exchange) account(user []byte, collation uint16) (string, error) {
	name, certain := decodeName(user, collation)
	limit := mysqlNameLength
	if x.mariaDB() {
		limit = mariaDBNameLength
	}
	switch listed := x.gate.cfg.Accounts; {
	case len(listed) == 0:
	case !certain:
		return "", denial(user, "the name cannot be checked against accounts in this character set; connect with utf8mb4")
	case utf8.RuneCountInString(name) > limit:
		return "", denial(user, "the name is longer than the server allows")
	case !slices.Contains(listed, name):
		return "", denial(user, "accounts does not list it")
	}
	return name, nil
}

func (s *Session) mariaDB() bool { return strings.Contains(s.Version, "MariaDB") }

// unquote drops one pair of single quotes, as servers do in a handshake
// response but not in COM_CHANGE_USER.
func unquote(user []byte) []byte {
	if last := len(user) - 1; last > 0 && user[0] == '\'' && user[last] == '\'' {
		return user[1:last]
	}
	return user
}

// decodeName converts user to UTF-8 as the server does, and reports whether it is sure of the result.
func decodeName(user []byte, collation uint16) (name string, certain bool) {
	name = strings.ToValidUTF8(string(user), "?")
	ascii := !bytes.ContainsFunc(user, func(r rune) bool { return r > unicode.MaxASCII })
	var set string
	if known, err := charset.GetCollationByID(int(collation)); err == nil {
		set = known.CharsetName
	}
	switch set {
	case "utf8", "utf8mb3", "utf8mb4":
		// Names are kept in utf8mb3, where anything else becomes a question mark.
		return name, utf8.Valid(user) && !strings.ContainsFunc(name, func(r rune) bool { return r > 0xffff })
	case "latin1":
		decoded, err := charmap.Windows1252.NewDecoder().Bytes(user)
		return string(decoded), err == nil && !bytes.ContainsRune(decoded, utf8.RuneError)
	case "ucs2", "utf16", "utf16le", "utf32":
		return name, false
	case "swe7", "":
		// swe7 has letters in place of this punctuation, and an unknown set might.
		return name, ascii && !strings.ContainsAny(name, "@[\\]^`{|}~\x7f") && collation != filenameCollation
	}
	return name, ascii
}

// filenameCollation is the servers' internal encoding for file names, which a client can nonetheless ask for.
const filenameCollation = 17
