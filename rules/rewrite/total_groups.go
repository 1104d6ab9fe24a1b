package rewrite

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"stockgate/internal/common/collect"
	"stockgate/internal/common/number"
	"stockgate/internal/sqlsyntax"
	"stockgate/rules/schema"
)

func (image Cells) counts() bool { return image.isTrue(imageCounts) }

func (image Cells) equal(other Cells) bool {
	return slices.EqualFunc(image, other, func(a, b []byte) bool { return bytes.Equal(a, b) && (a == nil) == (b == nil) })
}

// Writes reports whether the statement changes any row that may be in the total.
func (c *TotalCheck) Writes() bool { return c.written != nil }

// Clocks asks for the time of the rule's clocks, for SetClocks. It is empty once that is known.
func (c *TotalCheck) Clocks() Look {
	look := Look{columns: 2}
	for i, column := range c.Rule.Clocks() {
		table := c.Lines
		if table.Column(column.Name) != column {
			table = c.Parent
		}
		if c.at == nil && c.Writes() {
			newest := portable(column, sqlf("MAX(%)", col(ownSource(table), column)))
			look.add("SELECT %, % FROM %", integer(i), newest, tableName(table))
		}
	}
	return look
}

// SetClocks fixes the time for all later looks, so that they agree on which rows have expired. The statement's own rows may advance it.
func (c *TotalCheck) SetClocks(rows []Cells) {
	if c.at == nil {
		c.at = c.Rule
	}
	for _, row := range rows {
		column, newest := c.Rule.Clocks()[row.int(0)], row[1]
		if at := slices.Index(c.outward, column); at >= 0 {
			for _, written := range c.written {
				newest = later(newest, written.after[c.outwardAt()+at])
			}
		}
		value := typed(spelledRow([]*schema.Column{column}, Cells{newest}))(c.Source.Cell(column))
		c.at = c.at.At(column, string((&Call{Statement: &sqlsyntax.Statement{}}).render(value).Text))
	}
}

// later compares two numbers, or two times as the server spells them.
func later(a, b []byte) []byte {
	m, aIsNumber := number.Parse(string(a))
	n, bIsNumber := number.Parse(string(b))
	order := bytes.Compare(a, b)
	if aIsNumber && bIsNumber && a != nil && b != nil {
		order = m.Cmp(n)
	}
	if order < 0 {
		return b
	}
	return a
}

// Beyond looks at what else decides how the written rows count: a line's parent, a parent's lines, the subqueries of the where and the total.
// Another transaction may be changing that, so the caller looks before the write and again after it. Moves takes the result.
func (c *TotalCheck) Beyond() Look {
	if c.IsParent {
		return c.linesOfParents()
	}
	look := Look{columns: beyondColumns}
	if !c.Reaches() {
		return look
	}
	asked := map[string]bool{}
	for _, image := range c.countingImages() {
		if key := c.outwardKey(image); !asked[key] {
			asked[key] = true
			amount := null
			if c.AmountHasSubquery {
				amount = sqlf("CONCAT(%)", on(c.Amount, ownSource(c.Lines)).with(c.outwardRow(image)))
			}
			look.add("SELECT '"+key+"', %, %", c.countsBeyond(image), amount)
		}
	}
	return look
}

// The columns of a look beyond lines.
const (
	beyondKey = iota
	beyondCounts
	beyondAmount
	beyondColumns
)

func (c *TotalCheck) countingImages() (all []Cells) {
	for _, row := range c.written {
		all = append(all, row.before, row.after)
	}
	return collect.Where(all, Cells.counts)
}

// outwardKey is equal for lines that count alike as far as other rows decide.
func (c *TotalCheck) outwardKey(image Cells) string {
	key := ""
	for _, value := range image[c.outwardAt():] {
		key += fmt.Sprintf("%t%x,", value == nil, value)
	}
	return key
}

func (c *TotalCheck) outwardRow(image Cells) view {
	return typed(spelledRow(c.outward, image[c.outwardAt():]))
}

func (c *TotalCheck) countsBeyond(image Cells) expr {
	lines, row := ownSource(c.Lines), c.outwardRow(image)
	if c.Parent == nil {
		return holds(c.at.Terms.Beyond, lines, row)
	}
	return sqlf("EXISTS (SELECT 1 FROM % WHERE (%) AND %)", tableName(c.Parent), on(c.On, lines).with(row), holds(c.at.Terms.Beyond, lines, row)).with(joined(c.Rule))
}

// linesOfParents selects each line's ID, with its image under the parent as it was and as it will be.
func (c *TotalCheck) linesOfParents() Look {
	lines, look := ownSource(c.Lines), Look{columns: 1 + 2*(imageKey+len(c.Key))}
	for _, parent := range c.written {
		list, belongs := []expr{rowID(lines)}, []expr(nil)
		for _, image := range []Cells{parent.before, parent.after} {
			counts := never
			if row := c.outwardRow(image); image.counts() {
				joins := sqlf("(%)", on(c.On, lines).with(row))
				belongs, counts = append(belongs, joins), sqlf("((% AND %) IS TRUE)", joins, covers(c.at, lines, row))
			}
			list = append(list, lineImage(c.Rule, lines, asItIs, counts)...)
		}
		look.add("SELECT % FROM % WHERE %", commas(list), tableName(c.Lines), join(" OR ", belongs))
	}
	return look
}

// Moves is what a statement does to a total.
type Moves struct {
	Groups []*Group
	// Touched has the IDs of the existing lines whose part it changes.
	Touched []string

	byLock map[string]*Group
}

// Delta is how far the statement moves a group, which may be from another look.
func (m Moves) Delta(g *Group) number.Number {
	if own := m.byLock[g.Lock]; own != nil {
		return own.Delta
	}
	return number.Zero
}

// Further returns the groups of another look that move further toward a bound.
func (m Moves) Further(other Moves) []*Group {
	return slices.DeleteFunc(other.Groups, func(g *Group) bool { return !g.GoesFurther(m.Delta(g)) })
}

// Include takes a group from another look, in which it moves further than the latest rows show.
func (m *Moves) Include(g *Group) {
	g.Unseen = g.Delta.Sub(m.Delta(g))
	m.Groups = append(slices.DeleteFunc(m.Groups, func(own *Group) bool { return own.Lock == g.Lock }), g)
}

// Moves works out the groups, given a result of Beyond. The clocks must be set.
func (c *TotalCheck) Moves(beyond []Cells) Moves {
	m := Moves{byLock: map[string]*Group{}}
	if c.IsParent {
		for _, row := range beyond {
			c.move(&m, images{string(row[0]), row[1 : 1+len(row)/2], row[1+len(row)/2:]})
		}
		return m
	}
	counting := map[string]Cells{}
	for _, row := range beyond {
		if row.isTrue(beyondCounts) {
			counting[string(row[beyondKey])] = row
		}
	}
	decided := func(image Cells) Cells {
		if !c.Reaches() {
			return image[:c.outwardAt()]
		}
		row, line := counting[c.outwardKey(image)], make(Cells, c.outwardAt())
		if row != nil {
			copy(line, image)
		}
		if row != nil && c.AmountHasSubquery {
			line[imageAmount] = row[beyondAmount]
		}
		return line
	}
	for _, row := range c.written {
		c.move(&m, images{row.id, decided(row.before), decided(row.after)})
	}
	return m
}

// MovesIfCounted is Moves if nothing beyond the lines keeps any of them out of the total.
func (c *TotalCheck) MovesIfCounted(beyond []Cells) Moves {
	return c.Moves(collect.Map(beyond, func(row Cells) Cells { return Cells{row[beyondKey], []byte("1"), row[beyondAmount]} }))
}

// move counts a line's images before and after. A key with a NULL in it is in no group, as in a unique index.
func (c *TotalCheck) move(m *Moves, row images) {
	if row.before.equal(row.after) {
		return
	}
	if row.id != "" {
		m.Touched = append(m.Touched, row.id)
	}
	// A row that IGNORE may skip, or that a later one may overwrite, uses room and gives none.
	n := c.Insert
	unsure := c.Ignores || n != nil && row.id == "" && n.Overwrites && max(len(n.Tuples), len(c.signatures)) > 1
	stays := row.before.counts() && row.after.counts() && bytes.Equal(row.before[imageDigest], row.after[imageDigest])
	for i, image := range []Cells{row.before, row.after} {
		if !image.counts() || image[imageDigest] == nil {
			continue
		}
		line, entering := lineIn(row.id, image[imageAmount:]), i == 1
		change := line.Amount
		switch {
		case stays: // its two images stand or fall together
			change = row.after.number(imageAmount).Sub(row.before.number(imageAmount))
		case !entering:
			change = change.Neg()
		}
		if g := c.group(m, image); !unsure || stays && !c.several || c.Takes(change) >= 0 {
			g.Add(line, entering)
		}
	}
}

func (c *TotalCheck) group(m *Moves, image Cells) *Group {
	sum := sha256.Sum256(append([]byte(strings.ToLower(c.Counter())), image[imageDigest]...))
	lock := "stockgate:" + hex.EncodeToString(sum[:24])
	if m.byLock[lock] == nil {
		g := newGroup(c.at, image[imageKey:])
		g.anyTime = c.signs()
		g.Lock, m.byLock[lock], m.Groups = lock, g, append(m.Groups, g)
	}
	return m.byLock[lock]
}
