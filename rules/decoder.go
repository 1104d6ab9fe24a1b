package rules

import (
	"slices"
	"strconv"
	"strings"

	"stockgate/internal/number"
)

// restrictedRows is the most keys that a read is limited to.
const restrictedRows = 256

// Decoder learns protected rows from one result of a Read.
type Decoder struct {
	read *Read
	// positions has, for each target that needs no hidden columns, where its value and then its key are.
	positions [][]int
	// keys has the rows seen of each table, covered by a rule or not; nil once they cannot all be named.
	keys map[*source][]Key
	// Doubted lists the counters of which some value could not be learned.
	Doubted []string
}

// Decoder starts on a result whose columns come from the table columns named in origins.
func (r *Read) Decoder(origins []string) *Decoder {
	d := &Decoder{read: r, positions: make([][]int, len(r.targets))}
	if r.Locks() && !r.clauses.positional {
		d.keys = map[*source][]Key{}
	}
	for i, t := range r.targets {
		if t.first >= 0 {
			continue
		}
		for _, column := range append([]*Column{t.column}, t.src.table.primary...) {
			d.positions[i] = append(d.positions[i], slices.IndexFunc(origins, func(name string) bool { return strings.EqualFold(name, column.Name) }))
		}
	}
	return d
}

// Decode appends the protected rows in one row of the result.
func (d *Decoder) Decode(seen []Sighting, row Cells) []Sighting {
	for i, t := range d.read.targets {
		if t.first >= 0 {
			seen = d.decode(seen, t, row[len(row)-d.read.Hidden+t.first:])
			continue
		}
		if slices.Contains(d.positions[i], -1) {
			d.doubt(t)
			continue
		}
		cells := Cells{hiddenRule: []byte("0"), hiddenValue: row[d.positions[i][0]], hiddenSpent: nil}
		for _, position := range d.positions[i][1:] {
			cells = append(cells, row[position])
		}
		seen = d.decode(seen, t, cells)
	}
	return seen
}

func (d *Decoder) decode(seen []Sighting, t *readTarget, cells Cells) []Sighting {
	key, found := t.src.table.key(cells[hiddenKey:])
	if !found {
		return seen
	}
	last, rows := key, 1
	if width := len(t.src.table.primary); d.read.clauses.grouped {
		last, _ = t.src.table.key(cells[hiddenKey+width:])
		rows, _ = strconv.Atoi(string(cells[hiddenKey+2*width]))
	}
	if last != key || len(d.keys[t.src]) == restrictedRows {
		d.keys = nil
	} else if d.keys != nil {
		d.keys[t.src] = append(d.keys[t.src], key)
	}
	rule := t.ruleAt(cells[hiddenRule])
	if rule == nil || last != key && rows > FewRows {
		return seen
	}
	value, isNumber := number.Parse(string(cells[hiddenValue]))
	if last != key {
		return append(seen, Sighting{Rule: rule.Rule, Row: Row{t.name, key}, Total: true}, Sighting{Rule: rule.Rule, Row: Row{t.name, last}, Total: true})
	}
	if !isNumber {
		d.doubt(t)
		return seen
	}
	spent := string(cells[hiddenSpent]) == "1" || rule.spent(value)
	return append(seen, Sighting{Rule: rule.Rule, Row: Row{t.name, key}, Value: value, Spent: spent})
}

func (c *compiled) spent(value number.Number) bool {
	direction, bound := c.Direction(), c.limits.min
	if direction > 0 {
		bound = c.limits.max
	}
	return direction != 0 && !bound.IsNull() && !value.IsNull() && value.Cmp(bound)*direction >= 0
}

func (d *Decoder) doubt(t *readTarget) {
	if d.keys = nil; !slices.Contains(d.Doubted, t.name) {
		d.Doubted = append(d.Doubted, t.name)
	}
}

// CanRestrict reports whether the read gives the same result when limited to the rows seen.
func (d *Decoder) CanRestrict() bool { return len(d.keys) > 0 }

func (d *Decoder) condition(call *Call) expr {
	var terms []expr
	for _, s := range d.read.sources() {
		// The first term keeps the rows of an outer join that have no match.
		keys := []expr{sqlf("% IS NULL", s.column(s.table.primary[0]))}
		for _, key := range d.keys[s] {
			keys = append(keys, s.isKey(key, call))
		}
		terms = append(terms, sqlf("(%)", join(" OR ", keys)))
	}
	return join(" AND ", terms)
}
