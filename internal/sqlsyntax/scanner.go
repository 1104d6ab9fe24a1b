package sqlsyntax

import (
	"bytes"
	"strings"
)

// Kind is a token's class.
type Kind uint8

// The kinds of token.
const (
	End      Kind = iota // past the last token
	Word                 // a keyword or a bare identifier
	Name                 // certainly an identifier: quoted, or next to a dot
	String               // '…', "…" or N'…'
	Number               // 1, 1.5, 1e3
	Bits                 // 0x41, x'41', 0b1, b'1'
	Param                // ?
	Variable             // @name or @@name
	Symbol               // an operator or a punctuation mark
	marker               // the opening or close of an executable comment that runs
)

// Token is a range of the text.
type Token struct {
	Start, End int32
	Kind       Kind
	// link is the index of the token that closes a parenthesis or CASE, and
	// for a Param its position among the parameters.
	link int32
}

// scanner yields tokens and skips what the server skips.
type scanner struct {
	text      []byte
	dialect   Dialect
	at        int
	executing bool // inside an executable comment
	last      Token
}

// next returns the next token that the server's parser would see.
func (s *scanner) next() Token {
	for {
		if t := s.scan(); t.Kind != marker {
			return t
		}
	}
}

func (s *scanner) scan() Token {
	for s.at < len(s.text) {
		start := s.at
		if kind := s.step(); kind != End {
			s.at = min(s.at, len(s.text))
			s.last = Token{Start: int32(start), End: int32(s.at), Kind: kind}
			return s.last
		}
	}
	return Token{Start: int32(len(s.text)), End: int32(len(s.text))}
}

func (s *scanner) peek(ahead int) byte {
	if s.at+ahead < len(s.text) {
		return s.text[s.at+ahead]
	}
	return 0
}

// step moves over one token, or over space or a comment, for which it returns End.
func (s *scanner) step() Kind {
	b, following := s.peek(0), s.peek(1)
	switch {
	case s.dialect.space(b):
		s.at++
		return End
	case b == '#', b == '-' && following == '-' && (s.peek(2) <= ' ' || s.peek(2) == 0x7f || s.dialect.space(s.peek(2))):
		s.skipPast("\n")
		return End
	case b == '/' && following == '*':
		return s.comment()
	case b == '*' && following == '/' && s.executing:
		s.at, s.executing = s.at+2, false
		return marker
	case b == '`', b == '"' && s.dialect.AnsiQuotes:
		s.quoted(b, false)
		return Name
	case b == '[' && s.dialect.Brackets:
		s.quoted(']', false)
		return Name
	case b == '\'', b == '"':
		s.quoted(b, !s.dialect.NoBackslashEscapes)
		return String
	case b == '?':
		s.at++
		return Param
	case b == '@':
		return s.variable()
	case wordByte(b):
		return s.word()
	case b == '.' && digit(following) && !s.touches(Name):
		return s.number()
	}
	return s.symbol()
}

// touches reports whether the previous token is of the kind and ends right here.
func (s *scanner) touches(kind Kind) bool { return s.last.Kind == kind && int(s.last.End) == s.at }

func (s *scanner) skipPast(end string) {
	if i := bytes.Index(s.text[s.at:], []byte(end)); i >= 0 {
		s.at += i + len(end)
	} else {
		s.at = len(s.text)
	}
}

func (s *scanner) comment() Kind {
	s.at += 2
	mariaOnly := s.dialect.MariaDB && s.peek(0) == 'M' && s.peek(1) == '!'
	if mariaOnly {
		s.at++
	}
	if s.peek(0) != '!' {
		s.skipPast("*/")
		return End
	}
	s.at++
	// MariaDB skips what is meant for MySQL 5.7 and later.
	version := s.commentVersion()
	foreign := s.dialect.MariaDB && !mariaOnly && version >= 50700 && version <= 99999
	if version <= s.dialect.Version && !foreign {
		s.executing = true
		return marker
	}
	// A skipped executable comment may hold one level of comments.
	for s.at < len(s.text) && (s.peek(0) != '*' || s.peek(1) != '/') {
		if s.peek(0) == '/' && s.peek(1) == '*' {
			s.at += 2
			s.skipPast("*/")
		} else {
			s.at++
		}
	}
	s.at += 2
	return End
}

func (s *scanner) commentVersion() (version int) {
	length := 0
	for length < 6 && digit(s.peek(length)) {
		length++
	}
	switch {
	case length < 5:
		return 0
	case length == 6 && !s.dialect.MariaDB && (s.dialect.Version < 80034 || !s.dialect.space(s.peek(6))):
		length = 5
	}
	for range length {
		version = version*10 + int(s.peek(0)-'0')
		s.at++
	}
	return version
}

func (s *scanner) quoted(closer byte, escapes bool) {
	for s.at++; s.at < len(s.text); s.at++ {
		switch b := s.text[s.at]; {
		case b >= 0x80 && s.dialect.pair(b, s.peek(1)), b == '\\' && escapes, b == closer && s.peek(1) == closer:
			s.at++
		case b == closer:
			s.at++
			return
		}
	}
}

func (s *scanner) variable() Kind {
	for s.peek(0) == '@' {
		s.at++
	}
	if b := s.peek(0); b == '`' || b == '\'' || b == '"' {
		s.quoted(b, b != '`' && !s.dialect.NoBackslashEscapes)
		return Variable
	}
	for s.skipWord(); s.peek(0) == '.'; s.skipWord() {
		s.at++
	}
	return Variable
}

func (s *scanner) skipWord() {
	for b := s.peek(0); wordByte(b) && (b < 0x80 || !s.dialect.space(b)); b = s.peek(0) {
		if b >= 0x80 && s.dialect.pair(b, s.peek(1)) {
			s.at++
		}
		s.at++
	}
}

func (s *scanner) word() Kind {
	if s.touches(Symbol) && s.text[s.at-1] == '.' {
		s.skipWord()
		return Name
	}
	if digit(s.peek(0)) {
		if kind := s.number(); kind != End {
			return kind
		}
	}
	if prefix := s.peek(0) | 0x20; s.peek(1) == '\'' && (prefix == 'x' || prefix == 'b' || prefix == 'n') {
		s.at++
		s.quoted('\'', !s.dialect.NoBackslashEscapes)
		if prefix == 'n' {
			return String
		}
		return Bits
	}
	s.skipWord()
	if s.peek(0) == '.' && wordByte(s.peek(1)) {
		return Name
	}
	return Word
}

// number returns End, and does not move, for an identifier that starts with digits.
func (s *scanner) number() Kind {
	start, kind, whole := s.at, Number, true
	switch {
	case s.peek(0) == '0' && s.peek(1) == 'x' && hexDigit(s.peek(2)), s.peek(0) == '0' && s.peek(1) == 'b' && digit(s.peek(2)):
		s.at, kind = s.at+2, Bits
		s.skipWhile(hexDigit)
	default:
		if s.skipWhile(digit); s.peek(0) == '.' {
			s.at, whole = s.at+1, false
			s.skipWhile(digit)
		}
		if sign := s.peek(1); s.peek(0)|0x20 == 'e' && (digit(sign) || (sign == '+' || sign == '-') && digit(s.peek(2))) {
			s.at, whole = s.at+2, false
			s.skipWhile(digit)
		}
	}
	if whole && wordByte(s.peek(0)) && !s.dialect.space(s.peek(0)) {
		s.at = start
		return End
	}
	return kind
}

func (s *scanner) skipWhile(test func(byte) bool) {
	for test(s.peek(0)) {
		s.at++
	}
}

var longSymbols = strings.Fields(`<=> ->> <= >= <> != := && || << >> -> \N`)

func (s *scanner) symbol() Kind {
	if b := s.peek(0); b != '(' && b != ')' && b != ',' {
		for _, long := range longSymbols {
			if end := s.at + len(long); end <= len(s.text) && string(s.text[s.at:end]) == long {
				s.at = end
				return Symbol
			}
		}
	}
	s.at++
	return Symbol
}

// is reports whether t is the keyword or symbol want, which is in lower case.
func (t Token) is(text []byte, want string) bool {
	if int(t.End-t.Start) != len(want) || t.Kind != Word && t.Kind != Symbol {
		return false
	}
	for i, b := range text[t.Start:t.End] {
		if lower(b) != want[i] {
			return false
		}
	}
	return true
}

func lower(b byte) byte {
	if within(b, 'A', 'Z') {
		return b | 0x20
	}
	return b
}

func digit(b byte) bool    { return within(b, '0', '9') }
func hexDigit(b byte) bool { return digit(b) || within(b|0x20, 'a', 'f') }
func letter(b byte) bool   { return within(b|0x20, 'a', 'z') || b == '_' }
func wordByte(b byte) bool { return letter(b) || digit(b) || b == '$' || b >= 0x80 }
