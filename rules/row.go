package rules

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"hash/maphash"
	"unicode/utf8"

	"stockgate/internal/common/number"
)

// Key holds the values of a primary key, or of a once_per key, as the database spells them.
type Key string

// NewKey joins a key's values.
func NewKey(values ...string) Key {
	key := make([]byte, 0, 32)
	for _, value := range values {
		key = append(binary.AppendUvarint(key, uint64(len(value))), value...)
	}
	return Key(key)
}

// Values undoes NewKey.
func (k Key) Values() []string {
	var values []string
	for rest := []byte(k); len(rest) > 0; {
		length, size := binary.Uvarint(rest)
		values = append(values, string(rest[size:size+int(length)]))
		rest = rest[size+int(length):]
	}
	return values
}

// Texts returns the values for people to read, in hex where they are not UTF-8.
func (k Key) Texts() []string {
	values := k.Values()
	for i, value := range values {
		if !utf8.ValidString(value) {
			values[i] = "0x" + hex.EncodeToString([]byte(value))
		}
	}
	return values
}

// Row is one protected value: what a base is remembered for and a lock is taken on.
type Row struct {
	// Counter is that of the rules on the column.
	Counter string
	// Key is empty when a statement's rows are not known one by one.
	Key Key
}

// String is the row's name in a lock store.
func (r Row) String() string { return r.Counter + "\x00" + string(r.Key) }

var seed = maphash.MakeSeed()

// Hash stands for the row in a list that is searched at each purchase. It differs from one run to the next.
func (r Row) Hash() uint64 { return maphash.Comparable(seed, r) }

// FewRows is the most protected rows that one request is taken to buy. A read of more is a listing, and a write an import.
const FewRows = 32

// RowRead is a protected row that a read returns, or is about to.
type RowRead struct {
	Rule  *Rule
	Row   Row
	Value number.Number
	// Room is how far purchases may move Value. It is infinite if no bound is in their way.
	Room float64
	// Spent is set when nothing is left to take.
	Spent bool
	// ByKey is set if the app asked for just this row.
	ByKey  bool
	Others Others
	// Total marks the first or last row of a total over several. It is no base,
	// but readers of the same total take turns on it. Its Room is the total's.
	Total bool
}

// Compare orders reads by their rows.
func (r RowRead) Compare(other RowRead) int {
	return cmp.Or(cmp.Compare(r.Row.Counter, other.Row.Counter), cmp.Compare(r.Row.Key, other.Row.Key))
}

// HiddenRead is a read of a protected column whose rows and values cannot be learnt.
type HiddenRead struct {
	Rule *Rule
	// Likely is set if the app has probably seen a row's own value. Otherwise it has seen a sum or the like.
	Likely bool
}
