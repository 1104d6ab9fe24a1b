package rewrite

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"stockgate/internal/common/number"
	"stockgate/internal/sqlsyntax"
	"stockgate/rules"
	"stockgate/rules/plan"
	"stockgate/rules/schema"
)

// TotalCheck finds out how a statement moves the groups of one total.
//
// The caller runs its Probes, then its Holds, on the app's connection, and then its LineProbes on one that sees
// uncommitted rows. Each of the Groups that NeedsCheck is then tallied under its lock.
type TotalCheck struct {
	*plan.TotalTarget
	Probes []Probe
	// Locks is set if the Probes take row locks which must last until the write.
	Locks  bool
	Groups []*Group
	// Touched has the IDs of the existing rows whose part the statement changes.
	Touched []string
	// Refusal is set if the groups cannot be known.
	Refusal *rules.Refusal

	s        *Execution
	byDigest map[string]*Group
	// met has the tuples of an upsert that collide with a row, as far as a plain read can tell.
	met []int
	// probed has the IDs of the written table's rows that were seen, and rows counts those and the new ones.
	probed map[string]bool
	rows   int
	// several is set if the statement may move more than one line, so that one could use the room of another.
	several bool
	// signatures has one for each new row of an INSERT … SELECT.
	signatures []expr
	// parents has the values of each parent row that changes, before and after.
	parents [][2]Cells
}

// TotalChecks returns an entry for each total that the statement falls under. InTransaction is false under autocommit.
func (s *Execution) TotalChecks(inTransaction bool) []*TotalCheck {
	for _, t := range s.w.Totals {
		// Only a later write of the same transaction needs to know that a once_per key has been freed.
		frees := s.w.Deletes && t.OncePer && !inTransaction
		if !frees && !s.call.Restoring && !s.w.excludes(s.call, t.Source, []*schema.Rule{t.Rule}) {
			c := &TotalCheck{TotalTarget: t, s: s, byDigest: map[string]*Group{}, probed: map[string]bool{}}
			c.plan()
			s.totals = append(s.totals, c)
		}
	}
	return s.totals
}

// LookAgain reports whether the TotalChecks are to be made anew, since an INSERT … SELECT would be refused for rows that its query
// may not give: it reads past the snapshot, and often has the app's own check. The second probes lock, which the first spare the other writers.
func (s *Execution) LookAgain() bool {
	n := s.w.Insert
	if n == nil || n.Listed() || s.readsLatest || !slices.ContainsFunc(s.totals, func(c *TotalCheck) bool {
		return c.Enforced() && slices.ContainsFunc(c.Groups, func(g *Group) bool { return g.Crosses })
	}) {
		return false
	}
	s.totals, s.readsLatest = nil, true
	return true
}

func (c *TotalCheck) refuse(cause string) {
	// A DELETE that cannot be followed does no harm to a count with no floor.
	if cause != "" && c.Refusal == nil && (!c.s.w.Deletes || c.HasFloor()) {
		c.Refusal = &rules.Refusal{Rule: c.Rule.Rule, Reason: rules.Unsupported, Cause: cause}
	}
}

func (c *TotalCheck) plan() {
	s := c.s
	u, n := s.w.Update, s.w.Insert
	ask := func(query expr) { c.Probes = append(c.Probes, c.probe(query)) }
	switch c.Locks = c.Parent != nil; {
	case c.Unsupported != "" || u != nil && u.Effect != "":
		c.refuse(c.Unsupported)
		if u != nil {
			c.refuse(u.Effect)
		}
	case c.Parent != nil && s.call.LockedTables:
		c.refuse("a total with join cannot be checked under LOCK TABLES")
	case u != nil:
		var after view
		var changed expr
		if !s.w.Deletes {
			if after = c.updated(s.w.sets); !u.Limited {
				changed = c.changes(after)
			}
		}
		c.Locks = true
		ask(append(selectRows(u, c.list(asItIs, after), changed), forUpdate(s.call, []*plan.Source{c.Source})...))
	case n.Load, !n.Listed() && (n.Upsert || n.Replace):
		c.refuse("the groups of its rows cannot be known beforehand; use INSERT")
	case !s.w.probesFit(c.Uses):
		c.refuse("its assignments are too long for so many rows; split it")
	case !n.Listed():
		c.refuse(plan.Unrepeatable("the query uses", n.Query.Expr().SideEffect(nil)))
		c.Locks = true
		query := tokens(n.Source)
		if s.readsLatest {
			query, _ = locking(n.Query.Expr(), n.Source)
		}
		ask(sqlf("% %", s.call.wrapQuery(n, query, c.list(nil, wrappedRow(n))), probeLimit))
	default:
		c.planTuples()
	}
	if c.Refusal != nil {
		c.Probes = nil
	}
}

func (c *TotalCheck) planTuples() {
	s, n := c.s, c.s.w.Insert
	meets := n.Upsert || n.Replace || s.w.Ignores
	var selects []expr
	for tuple := range n.Tuples {
		c.refuse(newRowEffect(n, tuple, c.Uses))
		if !meets && (c.addSpelled(tuple) || c.isChildless(tuple)) {
			continue
		}
		list := c.list(nil, s.lockingRow(tuple))
		if collides := s.collides(tuple); meets && collides != nil {
			list = append(sqlf("IF(EXISTS (SELECT 1 FROM % WHERE %), %, 0)", tokens(c.Source.Reference), collides, text(strconv.Itoa(-1-tuple))), list[1:]...)
		}
		selects = append(selects, sqlf("SELECT %", list))
	}
	size := tuplesPerProbe
	if c.Locks = len(selects) > 0 && (c.Locks || n.Replace); meets {
		size = s.call.perProbe()
	}
	for chunk := range slices.Chunk(selects, size) {
		c.Probes = append(c.Probes, c.probe(sqlf("% %", join(" UNION ALL ", chunk), probeLimit)))
	}
}

// isChildless reports whether a tuple is a parent row whose id the server has yet to give out, so that no line can name it.
func (c *TotalCheck) isChildless(tuple int) bool {
	return c.IsParent && slices.ContainsFunc(c.On, func(p schema.Piece) bool {
		given := c.s.w.Insert.Value(tuple, p.Column)
		return p.OfParent && p.Column.AutoIncrement && (given == nil || given.Is(sqlsyntax.Keyword, "null", "default"))
	})
}

// addSpelled adds a tuple whose group and amount the statement itself tells, and so needs no probe.
func (c *TotalCheck) addSpelled(tuple int) bool {
	if c.Filter != nil || c.Parent != nil || c.Interval != nil {
		return false
	}
	spelled := func(column *schema.Column) (number.Number, bool) {
		n, ok := c.s.tupleNumber(tuple, column)
		return n, ok && column.Kind == schema.Integer && n.Scale() == 0 && (n.Sign() != 0 || !column.AutoIncrement)
	}
	line, ok := rules.Line{Amount: number.Int(1)}, true
	if c.Summed != nil {
		line.Amount, ok = spelled(c.Summed)
	} else if len(c.Amount) != 1 {
		return false
	}
	values, weights := make(Cells, len(c.Key)), make([]string, len(c.Key))
	for i, column := range c.Key {
		n, known := spelled(column)
		values[i], weights[i], ok = []byte(n.String()), strings.ToUpper(hex.EncodeToString([]byte(n.String()))), ok && known
	}
	if digest := sha256.Sum256([]byte(strings.Join(weights, ","))); ok {
		c.group(hex.EncodeToString(digest[:]), values).Add(line, true)
		c.rows++
	}
	return ok
}

// Holds returns the queries, to run inside a transaction, for the tuples that met a row. They lock it, since it may be
// gone or changed by now. Other tuples are left out, since locking their gaps makes inserts deadlock.
func (c *TotalCheck) Holds() (probes []Probe) {
	s := c.s
	var selects []expr
	for _, tuple := range c.met {
		added, existing := sqlf("SELECT %", c.list(nil, s.lockingRow(tuple))), sqlf(" FROM % WHERE %", tokens(c.Source.Reference), s.collides(tuple))
		if s.w.Insert.Replace {
			selects = append(selects, sqlf("(%)", added), sqlf("(SELECT %% FOR UPDATE)", c.list(asItIs, nil), existing))
			continue
		}
		selects = append(selects, sqlf("(% FROM DUAL WHERE NOT EXISTS (SELECT 1% FOR UPDATE))", added, existing),
			sqlf("(SELECT %% LIMIT 1 FOR UPDATE)", c.list(asItIs, c.updated(s.setsFor(tuple))), existing))
	}
	for chunk := range slices.Chunk(selects, s.call.perProbe()) {
		probes = append(probes, c.probe(sqlf("% %", join(" UNION ALL ", chunk), unionLimit(chunk))))
	}
	return probes
}

// updated gives a row's values after some assignments, and after ON UPDATE CURRENT_TIMESTAMP.
func (c *TotalCheck) updated(sets []assignment) view {
	after := c.s.w.after(sets)
	return func(at cell) expr {
		if value := after(at); value != nil || at.Of != c.Source || !at.Column.AutoUpdated || len(sets) == 0 {
			return value
		}
		return text("NOW(6)")
	}
}

func (c *TotalCheck) probe(query expr) Probe {
	return Probe{c.s.call.render(query), c.learn, func() { c.refuse("the groups that it writes could not be worked out") }}
}

// list selects a marker, the row's ID, and its image before and after. A nil view is a row that is not there.
// The marker is the first part. It is 0, unless a tuple meets a row: those count down from -1.
func (c *TotalCheck) list(before, after view) expr {
	id := text("NULL")
	if before != nil {
		id = rowID(c.Source)
	}
	return join(", ", slices.Concat([]expr{text("0"), id}, c.image(before), c.image(after)))
}

func (c *TotalCheck) image(v view) []expr {
	if v == nil {
		return slices.Repeat([]expr{text("NULL")}, len(c.image(asItIs)))
	}
	if v = notNull(v); !c.IsParent {
		return lineImage(c.Rule, c.Source, v, c.counts(v))
	}
	image := []expr{text("1")}
	for _, column := range c.ParentColumns() {
		image = append(image, portable(column, col(c.Source, column).with(v)))
	}
	return image
}

// counts is the condition that a line is in the total. Its parent stays locked, so that it cannot enter the total unseen.
func (c *TotalCheck) counts(v view) expr {
	if c.Parent == nil {
		return covers(c.Rule, c.Source, typed(v))
	}
	line := typed(func(at cell) expr {
		if at.Of == parentSource {
			return nil
		}
		return v(at)
	})
	return sqlf("((SELECT % FROM % WHERE % LIMIT 1 LOCK IN SHARE MODE) IS TRUE)", covers(c.Rule, c.Source, line),
		tableAs(c.Parent, parentSource), on(c.On, c.Source).with(line))
}

// changes is the condition that a row's part in the total may differ as after sees it.
func (c *TotalCheck) changes(after view) expr {
	var same []expr
	if c.Parent == nil {
		was, is := c.image(asItIs), c.image(after)
		for i := imageDigest; i < imageKey; i++ {
			same = append(same, sqlf("% <=> %", was[i], is[i]))
		}
		return sqlf("NOT (% = % AND (NOT % OR %))", was[imageCounts], is[imageCounts], was[imageCounts], join(" AND ", same))
	}
	for i := range c.Source.Table.Columns {
		if at := c.Source.Cell(&c.Source.Table.Columns[i]); c.Uses(at.Column) && after(at) != nil {
			same = append(same, sqlf("% <=> (%)", col(at.Of, at.Column), typed(after)(at)))
		}
	}
	return sqlf("NOT (%)", join(" AND ", append(same, text("TRUE"))))
}

func (c *TotalCheck) learn(rows []Cells) {
	if len(rows) > probedRows {
		c.refuse(fmt.Sprintf("it moves more than %d rows of the total; split it", probedRows))
		return
	}
	c.several = c.several || len(rows) > 1 || c.IsParent || c.s.w.Insert != nil && len(c.s.w.Insert.Tuples) > 1
	for _, row := range rows {
		id, width := string(row[1]), len(row)/2-1
		switch marker, _ := strconv.Atoi(string(row[0])); {
		case marker < 0:
			c.met = append(c.met, -1-marker)
			continue
		case c.probed[id] && c.s.w.Insert != nil && c.s.w.Insert.Upsert:
			c.refuse("it lists a row twice; list each row once")
		case c.probed[id]: // an UPDATE writes a row once, however often it joins
			continue
		case id != "":
			c.probed[id] = true
		}
		if c.rows++; c.IsParent {
			c.parents = append(c.parents, [2]Cells{row[2 : 2+width], row[2+width:]})
		} else {
			c.move(id, row[2:2+width], row[2+width:])
		}
	}
}

// move counts a line's images before and after. A key with a NULL in it is in no group, as in a unique index.
func (c *TotalCheck) move(id string, before, after Cells) {
	if slices.EqualFunc(before, after, bytes.Equal) {
		return
	}
	if id != "" {
		c.Touched = append(c.Touched, id)
	}
	// A row that IGNORE may skip, or that a later tuple may overwrite, uses room and gives none.
	n := c.s.w.Insert
	unsure := c.s.w.Ignores || n != nil && id == "" && (n.Upsert || n.Replace) && len(n.Tuples) > 1
	for i, image := range []Cells{before, after} {
		if string(image[imageCounts]) != "1" || image[imageDigest] == nil {
			continue
		}
		line, g := lineIn(id, image[imageAmount:]), c.group(string(image[imageDigest]), image[imageKey:])
		change := line.Amount
		if i == 0 {
			change = change.Neg()
		} else if n != nil && !n.Listed() {
			c.signatures = append(c.signatures, text("'"+hex.EncodeToString(append(image[imageDigest], image[imageAmount]...))+"'"))
		}
		sameGroup := id != "" && bytes.Equal(before[imageDigest], after[imageDigest]) && bytes.Equal(before[imageCounts], after[imageCounts])
		if sameGroup && c.several { // its two images stand or fall together
			change, sameGroup = lineIn(id, after[imageAmount:]).Amount.Sub(lineIn(id, before[imageAmount:]).Amount), false
		}
		if !unsure || sameGroup || c.Takes(change) >= 0 {
			g.Add(line, i == 1)
		}
	}
}

func (c *TotalCheck) group(digest string, values Cells) *Group {
	g := c.byDigest[digest]
	if g == nil {
		g = newGroup(c.Rule, values)
		sum := sha256.Sum256([]byte(strings.ToLower(g.Row.Counter) + digest))
		g.Lock, c.byDigest[digest], c.Groups = "stockgate:"+hex.EncodeToString(sum[:24]), g, append(c.Groups, g)
	}
	return g
}

// LineProbes find the lines of the parent rows that the statement changes. No other
// transaction has uncommitted lines of theirs, since it would hold the parent's lock.
func (c *TotalCheck) LineProbes() (probes []Probe) {
	lines := ownSource(c.Lines)
	var selects []expr
	for _, images := range c.parents {
		list, joined := []expr{rowID(lines)}, []expr(nil)
		for _, image := range images {
			v, counts := parentValues(c.ParentColumns(), image[1:]), text("FALSE")
			if image[0] != nil {
				joined = append(joined, sqlf("(%)", on(c.On, lines).with(v)))
				counts = sqlf("((% AND %) IS TRUE)", joined[len(joined)-1], covers(c.Rule, lines, v))
			}
			list = append(list, lineImage(c.Rule, lines, asItIs, counts)...)
		}
		selects = append(selects, sqlf("SELECT % FROM % WHERE %", join(", ", list), tableAs(c.Lines, lines), join(" OR ", joined)))
	}
	for chunk := range slices.Chunk(selects, tuplesPerProbe) {
		probes = append(probes, Probe{Query: ownCall.render(join(" UNION ALL ", chunk)), Learn: func(rows []Cells) {
			for _, row := range rows {
				c.move(string(row[0]), row[1:1+len(row)/2], row[1+len(row)/2:])
			}
		}})
	}
	return probes
}

func (c *TotalCheck) outdated() rules.Refusal {
	return rules.Refusal{Rule: c.Rule.Rule, Reason: rules.Conflict, Cause: "the rows that it writes changed while they were checked; retry"}
}

// guardUnprobed stops the assignments from moving a row that the probes did not see. It wraps the value of the first of sets.
func (c *TotalCheck) guardUnprobed(sets []assignment, value expr) expr {
	ids := []expr{text("'-'")}
	for _, id := range slices.Sorted(maps.Keys(c.probed)) {
		ids = append(ids, text("'"+strings.Trim(id, "'\\")+"'"))
	}
	return c.s.guard(value, sqlf("% NOT IN (%) AND %", rowID(c.Source), join(", ", ids), c.changes(c.updated(sets))), c.outdated())
}

// guardNewRow stops an INSERT … SELECT whose query gives other rows than it gave the probe, which may have read an older snapshot.
func (c *TotalCheck) guardNewRow(row *newRow) {
	n := c.s.w.Insert
	i := slices.IndexFunc(n.Columns, c.Uses)
	if n.Listed() || !c.Enforced() || c.IsParent || i < 0 {
		return
	}
	image := c.image(row.view)
	// RAND() keeps the server from evaluating constants for a query that gives no row.
	bad := sqlf("RAND() < 2 AND % AND LOWER(HEX(CONCAT(%, %))) NOT IN (%)", image[imageCounts], image[imageDigest], image[imageAmount],
		join(", ", append(c.signatures, text("'-'"))))
	row.guard(c.s, c.Source.Cell(n.Columns[i]), bad, c.outdated())
}

// Overran returns a refusal if a statement that has no place for a guard has written more rows than its probes saw.
func (s *Execution) Overran(affected uint64) *rules.Refusal {
	n := s.w.Insert
	for _, c := range s.totals {
		unguarded := s.w.Deletes && c.HasFloor() && len(s.w.Update.Tables) == 1 || n != nil && (!n.Listed() || n.Replace && c.HasFloor())
		if unguarded && c.Enforced() && affected > uint64(c.rows) { //nolint:gosec // a count
			refusal := c.outdated()
			return &refusal
		}
	}
	return nil
}
