package rewrite

import (
	"slices"
	"strings"

	"stockgate/rules"
	"stockgate/rules/plan"
	"stockgate/rules/schema"
)

// restrictedRows is the most keys that a read is limited to.
const restrictedRows = 256

var firstRule = []byte("0")

// Decoder learns protected rows from one result of a Read.
type Decoder struct {
	read *Read
	// positions has, for each target that needs no hidden columns, where its value and then its key are.
	positions [][]int
	others    [][]otherPosition
	// keys has the rows seen of each table, covered by a rule or not; nil once they cannot all be named.
	keys map[*plan.Source][]rules.Key
	// cells is reused for each row.
	cells Cells
	// Unlearnt has the columns of which the result has shown some value without its row.
	Unlearnt []rules.HiddenRead
}

// Decoder starts on a result with these columns.
func (r *Read) Decoder(columns []ResultColumn) *Decoder {
	d := &Decoder{read: r, positions: make([][]int, len(r.Targets)), others: make([][]otherPosition, len(r.Targets))}
	if r.Has(rules.AllRows) && !r.Query.Positional {
		d.keys = map[*plan.Source][]rules.Key{}
	}
	for i, t := range r.Targets {
		if d.others[i] = r.otherPositions(t.Source, columns); r.first[i] >= 0 {
			continue
		}
		wanted := []*schema.Column{t.Column}
		if r.key == "" {
			wanted = append(wanted, t.Source.Table.Primary...)
		}
		for _, column := range wanted {
			d.positions[i] = append(d.positions[i], slices.IndexFunc(columns, func(c ResultColumn) bool { return strings.EqualFold(c.Name, column.Name) }))
		}
	}
	return d
}

// Decode appends the protected rows in one row of the result.
func (d *Decoder) Decode(seen []rules.RowRead, row Cells) []rules.RowRead {
	for i, t := range d.read.Targets {
		others := make(rules.Others, len(d.others[i]))
		for j, position := range d.others[i] {
			others[j] = newOtherValue(position.column, row[position.at])
		}
		if first := d.read.first[i]; first >= 0 {
			seen = d.decode(seen, t, row[len(row)-d.read.Hidden+first:], others)
			continue
		}
		if slices.Contains(d.positions[i], -1) {
			d.doubt(t, true)
			continue
		}
		d.cells = append(d.cells[:0], Cells{hiddenRule: firstRule, hiddenValue: row[d.positions[i][0]], hiddenMax: nil}...)
		for _, position := range d.positions[i][1:] {
			d.cells = append(d.cells, row[position])
		}
		seen = d.decode(seen, t, d.cells, others)
	}
	return seen
}

func (d *Decoder) decode(seen []rules.RowRead, t *plan.ReadTarget, cells Cells, others rules.Others) []rules.RowRead {
	key, found := d.read.key, true
	if key == "" {
		key, found = keyIn(t.Source.Table, cells[hiddenKey:])
	}
	if !found {
		return seen
	}
	last, rows, width := key, 1, len(t.Source.Table.Primary)
	if d.read.Query.Grouped {
		last, _ = keyIn(t.Source.Table, cells[hiddenKey+width:])
		rows = cells.int(hiddenKey + 2*width)
	}
	if last != key || len(d.keys[t.Source]) == restrictedRows {
		d.keys = nil
	} else if d.keys != nil {
		d.keys[t.Source] = append(d.keys[t.Source], key)
	}
	rule := ruleAt(t.Counter, cells[hiddenRule])
	if rule != nil && last != key {
		d.doubt(t, t.Packed)
	}
	if rule == nil || last != key && rows > rules.FewRows {
		return seen
	}
	read := rules.RowRead{Rule: rule.Rule, Row: rules.Row{Counter: t.Name, Key: key}, Total: last != key}
	if read.Total {
		read.Room = limitsIn(rule, cells).Room(cells.number(hiddenKey+2*width+1), rows, rule.Direction())
		seen, read.Row.Key = append(seen, read), last
		return append(seen, read)
	}
	read.Value = valueIn(t.Counter, cells[hiddenValue])
	read.Room, read.Others = limitsIn(rule, cells).Room(read.Value, 1, rule.Direction()), others
	read.Spent = read.Room <= 0 && rule.Direction() != 0 && !read.Value.IsNull()
	return append(seen, read)
}

func (d *Decoder) doubt(t *plan.ReadTarget, likely bool) {
	read := rules.HiddenRead{Rule: t.Strictest, Likely: likely}
	if d.keys = nil; !slices.Contains(d.Unlearnt, read) {
		d.Unlearnt = append(d.Unlearnt, read)
	}
}

// CanRestrict reports whether the read gives the same result when limited to the rows seen.
func (d *Decoder) CanRestrict() bool { return len(d.keys) > 0 }

func (d *Decoder) condition(call *Call) expr {
	var terms []expr
	for _, s := range d.read.sources() {
		// The first term keeps the rows of an outer join that have no match.
		keys := []expr{sqlf("% IS NULL", col(s, s.Table.Primary[0]))}
		for _, key := range d.keys[s] {
			keys = append(keys, isKey(s, key, call))
		}
		terms = append(terms, sqlf("(%)", join(" OR ", keys)))
	}
	return join(" AND ", terms)
}
