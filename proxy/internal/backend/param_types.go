package backend

import "github.com/go-mysql-org/go-mysql/mysql"

// ParamTypes has the types that a prepared statement has run with, two bytes for each parameter.
//
// MySQL remembers them. Once `sku = ?` has had a number, it compares text as a number too, and '123' matches '0123'.
// So a statement that stands in for a newly prepared one must not run with other types than it has before.
type ParamTypes []byte

// Admit reports whether an execution's types agree with the earlier ones, and if so adds them. NULL agrees with any.
func (known *ParamTypes) Admit(types []byte) bool {
	if *known == nil {
		*known = append(*known, types...)
	}
	for i := 0; i < len(types); i += 2 {
		switch was, now := (*known)[i:i+2], types[i:i+2]; {
		case now[0] == mysql.MYSQL_TYPE_NULL:
		case was[0] == mysql.MYSQL_TYPE_NULL:
			copy(was, now)
		case string(was) != string(now):
			return false
		}
	}
	return true
}
