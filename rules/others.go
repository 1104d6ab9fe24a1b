package rules

import (
	"slices"

	"stockgate/internal/common/collect"
)

// Others is what an app has read of a row's unprotected columns. An ORM writes them all back, and a
// rebased write must not put old values over what someone else has written since. It is never changed in place.
type Others []Other

// Other is the value of one such column.
type Other struct {
	Column string
	// Text is the value as the server sent it, or with Hashed its SHA-256.
	Text         string
	Null, Hashed bool
}

// Find returns a column's value, if it was read.
func (o Others) Find(column string) (Other, bool) {
	return collect.First(o, func(v Other) bool { return v.Column == column })
}

// Over returns o, and from an earlier read the columns that o lacks.
func (o Others) Over(earlier Others) Others {
	if len(o) == 0 {
		return earlier
	}
	for _, v := range earlier {
		if _, found := o.Find(v.Column); !found {
			o = append(slices.Clip(o), v)
		}
	}
	return o
}
