package rewrite

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"stockgate/internal/common/collect"
	"stockgate/internal/common/number"
	"stockgate/internal/sqlsyntax"
	"stockgate/rules/plan"
	"stockgate/rules/schema"
)

// offer is a row that an upsert, a REPLACE or an INSERT IGNORE offers.
type offer struct {
	row view
	// collides is the condition that an existing row is in its way, and sets is what that row then gets.
	collides expr
	sets     []assignment
}

func (c *TotalCheck) tupleOffer(tuple int) offer {
	return offer{c.s.decidedRow(tuple), c.s.collides(tuple), offering(c.decided, c.s.newRow(tuple))}
}

// mayMeet reports whether the statement goes on when a new row collides with an existing one.
func (c *TotalCheck) mayMeet() bool {
	return c.Insert.Overwrites || c.Ignores
}

// marked is the list of a tuple, which starts with its number if it collides, and has its keys if another tuple may.
func (c *TotalCheck) marked(row view, collides expr, tuple int) expr {
	list, n := c.list(nil, row), c.Insert
	if collides == nil {
		return commas(list)
	}
	list[listMet] = sqlf("IF(EXISTS (SELECT 1 FROM % WHERE %), %, NULL)", tokens(c.Source.Reference), collides, integer(tuple))
	if n.Overwrites && (len(n.Tuples) > 1 || !n.Listed() && !n.OneRow) {
		var digests []expr
		for _, key := range sharedKeys(n, tuple) {
			digests = append(digests, sqlf(fmt.Sprintf("CONCAT('%x', %%)", key.Columns), digest(key.columns, c.Source, row)))
		}
		list[listKeys] = sqlf("CONCAT_WS(',', %)", commas(digests))
	}
	return commas(list)
}

// noteKeys takes those of a new row.
func (c *TotalCheck) noteKeys(digests []byte) {
	for key := range strings.SplitSeq(string(digests), ",") {
		c.Repeats, c.newKeys[key] = c.Repeats || c.newKeys[key], key != ""
	}
}

func (c *TotalCheck) planTuples() {
	s, n := c.s, c.Insert
	var selects []expr
	for tuple := range n.Tuples {
		c.refuse(newRowEffect(n, tuple, c.Uses))
		var collides expr
		if c.mayMeet() {
			collides = s.collides(tuple)
		}
		switch {
		case collides != nil && c.how.PastSnapshot:
			c.met = append(c.met, c.tupleOffer(tuple))
		case collides == nil && (c.addSpelled(tuple) || c.isChildless(tuple)):
		default:
			selects = append(selects, sqlf("SELECT %", c.marked(s.newRow(tuple), collides, tuple)))
		}
	}
	size := tuplesPerProbe
	if c.mayMeet() {
		size = s.call.perProbe()
	}
	for chunk := range slices.Chunk(selects, size) {
		c.Probes = append(c.Probes, c.probe(unionAll(chunk)))
	}
}

// isChildless reports whether a tuple is a parent row whose id the server has yet to give out, so that no line can name it.
func (c *TotalCheck) isChildless(tuple int) bool {
	childless := c.IsParent && slices.ContainsFunc(c.On, func(p schema.Piece) bool {
		given := c.Insert.Value(tuple, p.Column)
		return p.OfParent && p.Column.AutoIncrement && (given == nil || given.Is(sqlsyntax.Keyword, "null", "default"))
	})
	if childless {
		c.rows++
	}
	return childless
}

// addSpelled adds a tuple whose group and amount the statement itself tells, and so needs no probe.
func (c *TotalCheck) addSpelled(tuple int) bool {
	if c.Filter != nil || c.Parent != nil || c.Interval != nil {
		return false
	}
	spelled := func(column *schema.Column) (number.Number, bool) {
		n, ok := c.s.tupleNumber(tuple, column)
		inRange := column.Kind == schema.Integer && !column.Range().Crossed(number.Null, n)
		return n, ok && inRange && n.Scale() == 0 && (n.Sign() != 0 || !column.AutoIncrement)
	}
	amount, ok := number.Int(1), true
	if c.Summed != nil {
		amount, ok = spelled(c.Summed)
	} else if len(c.Amount) != 1 {
		return false
	}
	image, weights := make(Cells, c.imageWidth()), make([]string, len(c.Key))
	for i, column := range c.Key {
		n, known := spelled(column)
		image[imageKey+i], weights[i], ok = []byte(n.String()), strings.ToUpper(hex.EncodeToString([]byte(n.String()))), ok && known
	}
	if ok {
		digest := sha256.Sum256([]byte(strings.Join(weights, ",")))
		image[imageCounts], image[imageDigest], image[imageAmount] = []byte("1"), hex.AppendEncode(nil, digest[:]), []byte(amount.String())
		c.note(images{before: make(Cells, len(image)), after: image})
	}
	return ok
}

// planQuery runs the query of an INSERT … SELECT. Each row comes with what it takes to spell it out as an offer.
func (c *TotalCheck) planQuery() {
	s, n := c.s, c.Insert
	c.refuse(plan.Unrepeatable("the query uses", n.Query.Expr().SideEffect(nil)))
	row, offered, borrowed := wrappedRow(n), c.offeredColumns(), c.parts(borrowedPart)
	var collides expr
	if c.mayMeet() {
		collides = join(" OR ", s.collisions(0, row))
	}
	list := append([]expr{c.marked(row, collides, 0)}, portables(offered, c.Source, row)...)
	for i := range borrowed {
		list = append(list, sqlf("CAST(CONVERT(% USING utf8mb4) AS BINARY)", wrappedColumn(len(n.Columns)+i)))
	}
	probe := c.probe(sqlf("% %", s.call.wrapQuery(n, c.probedQuery(borrowed), len(n.Columns)+len(borrowed), commas(list)), probeLimit))
	probe.Learn = func(rows []Cells) {
		if len(rows) > probedRows {
			c.refuse(tooManyRows)
			return
		}
		c.several = len(rows) > 1
		for _, row := range rows {
			c.signatures = append(c.signatures, quotedID(string(row[listSignature])))
			if row[listMet] != nil || collides != nil && c.how.PastSnapshot {
				c.met = append(c.met, c.queryOffer(offered, borrowed, row[listImages+2*c.imageWidth():]))
			} else {
				c.learn([]Cells{row})
			}
		}
	}
	c.Locks, c.Probes = true, []Probe{probe}
}

// probedQuery is the insert's query, with the borrowed columns at the end of its select list.
func (c *TotalCheck) probedQuery(borrowed []part) expr {
	n := c.Insert
	if c.mayGuess() && c.Enforced() && n.OneRow && borrowed == nil { // its WHERE, which may take locks of its own, is left for the statement to run
		return sqlf("SELECT %", tokens(n.Query.List))
	}
	if borrowed == nil {
		return tokens(n.Source)
	}
	columns := collect.Map(borrowed, func(p part) expr { return expr{p} })
	return sqlf("%, %%", tokens(sqlsyntax.Span{From: n.Source.From, To: n.Query.List.To}), commas(columns), tokens(sqlsyntax.Span{From: n.Query.List.To, To: n.Source.To}))
}

// offeredColumns lists those of the insert that decide whether a row collides, and what then becomes of the total.
func (c *TotalCheck) offeredColumns() []*schema.Column {
	if !c.mayMeet() {
		return nil
	}
	table := c.Source.Table
	var keyed []string
	for _, index := range table.Indexes {
		keyed = append(keyed, index.Columns...)
	}
	for _, key := range table.LooseKeys {
		keyed = slices.Concat(keyed, key.Columns, key.Inputs)
	}
	incoming := c.parts(incomingPart)
	return collect.Where(c.Insert.Columns, func(column *schema.Column) bool {
		assigned := slices.ContainsFunc(incoming, func(p part) bool { return p.Column == column })
		return column != nil && (c.Uses(column) || assigned || slices.Contains(keyed, column.Name))
	})
}

// parts lists those of a kind in an upsert's assignments.
func (c *TotalCheck) parts(kind partKind) (parts []part) {
	for _, a := range c.sets {
		parts = append(parts, collect.Where(a.value, func(p part) bool { return p.kind == kind })...)
	}
	return parts
}

// queryOffer spells out a row of the query from the values of its offered columns, and then of those that are borrowed.
func (c *TotalCheck) queryOffer(offered []*schema.Column, borrowed []part, values Cells) offer {
	row := func(at cell) expr {
		if value := spelledRow(offered, values)(at); value != nil {
			return value
		}
		return byDefault(at)
	}
	sets := offering(c.decided, row)
	for _, a := range sets {
		for i, p := range a.value {
			if p.kind == borrowedPart {
				a.value[i] = spell(&schema.Column{Charset: "utf8mb4"}, values[len(offered)+slices.Index(borrowed, p)])[0]
			}
		}
	}
	return offer{row, join(" OR ", c.s.collisions(0, row)), sets}
}

// metProbes lock the rows that offers have met, as the statement will, since those may be gone or changed by now.
// Other offers are left out, since locking their gaps makes inserts deadlock.
func (c *TotalCheck) metProbes() (probes []Probe) {
	n, lock := c.Insert, " FOR UPDATE"
	if c.met == nil {
		return nil
	}
	if c.unlocked = c.mayLeaveUnlocked(); c.unlocked {
		lock = ""
	}
	var selects []expr
	for _, o := range c.met {
		added, existing := sqlf("SELECT %", commas(c.list(nil, o.row))), sqlf(" FROM % WHERE %", tokens(c.Source.Reference), o.collides)
		switch {
		case n.Replace:
			selects = append(selects, sqlf("(%)", added), sqlf("(SELECT %% FOR UPDATE)", commas(c.list(asItIs, nil)), existing))
		case n.Upsert:
			selects = append(selects, sqlf("(% FROM DUAL WHERE NOT EXISTS (SELECT 1%"+lock+"))", added, existing),
				sqlf("(SELECT %% LIMIT 1"+lock+")", commas(c.list(asItIs, c.updated(o.sets))), existing))
		default:
			selects = append(selects, sqlf("(% FROM DUAL WHERE NOT EXISTS (SELECT 1% LOCK IN SHARE MODE))", added, existing))
		}
	}
	for chunk := range slices.Chunk(selects, c.s.call.perProbe()) {
		probes = append(probes, c.probe(unionOfEnclosed(chunk)))
	}
	return probes
}
