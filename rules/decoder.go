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
	others    [][]otherPosition
	// keys has the rows seen of each table, covered by a rule or not; nil once they cannot all be named.
	keys map[*source][]Key
	// Doubted lists the counters of which some value could not be learned.
	Doubted []string
}

// Decoder starts on a result with these columns.
func (r *Read) Decoder(columns []ResultColumn) *Decoder {
	d := &Decoder{read: r, positions: make([][]int, len(r.targets)), others: make([][]otherPosition, len(r.targets))}
	if r.Has(AllRows) && !r.clauses.positional {
		d.keys = map[*source][]Key{}
	}
	for i, t := range r.targets {
		if d.others[i] = r.otherPositions(t.src, columns); t.first >= 0 {
			continue
		}
		for _, column := range append([]*Column{t.column}, t.src.table.primary...) {
			d.positions[i] = append(d.positions[i], slices.IndexFunc(columns, func(c ResultColumn) bool { return strings.EqualFold(c.Name, column.Name) }))
		}
	}
	return d
}

// Decode appends the protected rows in one row of the result.
func (d *Decoder) Decode(seen []RowRead, row Cells) []RowRead {
	for i, t := range d.read.targets {
		others := make(Others, len(d.others[i]))
		for j, position := range d.others[i] {
			others[j] = newOtherValue(position.column, row[position.at])
		}
		if t.first >= 0 {
			seen = d.decode(seen, t, row[len(row)-d.read.Hidden+t.first:], others)
			continue
		}
		if slices.Contains(d.positions[i], -1) {
			d.doubt(t)
			continue
		}
		cells := Cells{hiddenRule: []byte("0"), hiddenValue: row[d.positions[i][0]], hiddenMax: nil}
		for _, position := range d.positions[i][1:] {
			cells = append(cells, row[position])
		}
		seen = d.decode(seen, t, cells, others)
	}
	return seen
}

func (d *Decoder) decode(seen []RowRead, t *readTarget, cells Cells, others Others) []RowRead {
	key, found := t.src.table.key(cells[hiddenKey:])
	if !found {
		return seen
	}
	last, rows, width := key, 1, len(t.src.table.primary)
	if d.read.clauses.grouped {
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
	read := RowRead{Rule: rule.Rule, Row: Row{t.name, key}, Total: last != key}
	if read.Total {
		sum, _ := number.Parse(string(cells[hiddenKey+2*width+1]))
		read.Room = rule.limitsIn(cells).room(sum, rows, rule.Direction())
		seen, read.Row.Key = append(seen, read), last
		return append(seen, read)
	}
	var isNumber bool
	if read.Value, isNumber = number.Parse(string(cells[hiddenValue])); !isNumber {
		d.doubt(t)
		return seen
	}
	read.Room, read.Others = rule.limitsIn(cells).room(read.Value, 1, rule.Direction()), others
	read.Spent = read.Room <= 0 && rule.Direction() != 0 && !read.Value.IsNull()
	return append(seen, read)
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
