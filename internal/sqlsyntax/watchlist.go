package sqlsyntax

import "strings"

const longestWord = 64 // the longest identifier

// Watchlist tells, in one pass and without allocating, that a text cannot name
// any of some identifiers. Its cost does not grow with their number. It reads
// no SQL, so a word inside a string or a comment is a match too.
type Watchlist struct {
	words map[string]struct{}
	// lengths has, for each first letter, a bit for each length among words.
	lengths [128]uint64
	// always is set when a name has no spelling that is the same in all character sets.
	always bool
}

// NewWatchlist watches for names, in any letter case.
func NewWatchlist(names ...string) *Watchlist {
	w := &Watchlist{words: map[string]struct{}{}}
	for _, name := range names {
		// Digits are no part of a word, since /*!50000stock*/ names stock.
		longest := ""
		for word := range strings.FieldsFuncSeq(name, func(r rune) bool { return !letter(byte(r)) }) {
			if len(word) > len(longest) {
				longest = strings.ToLower(word)
			}
		}
		if longest == "" || len(longest) > longestWord || !IsASCII(name) {
			w.always = true
			continue
		}
		w.words[longest] = struct{}{}
		w.lengths[longest[0]] |= 1 << (len(longest) - 1)
	}
	return w
}

// Matches is false only if text names none of the identifiers.
func (w *Watchlist) Matches(text []byte) bool {
	if w.always {
		return true
	}
	var folded [longestWord]byte
	for i := 0; i < len(text); i++ {
		start := i
		for i < len(text) && letter(text[i]) {
			i++
		}
		length := i - start
		if length == 0 || length > longestWord || w.lengths[lower(text[start])]>>(length-1)&1 == 0 {
			continue
		}
		for j, b := range text[start:i] {
			folded[j] = lower(b)
		}
		if _, found := w.words[string(folded[:length])]; found {
			return true
		}
	}
	return false
}
