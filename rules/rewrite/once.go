package rewrite

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"stockgate/internal/sqlsyntax"
	"stockgate/rules"
	"stockgate/rules/plan"
	"stockgate/rules/schema"
)

// onceTarget is a once_per rule on a table that a statement adds rows to or updates.
type onceTarget struct{ *plan.OnceTarget }

// KeyCheck has the once_per keys that a statement is about to give to rows.
type KeyCheck struct {
	Rule *rules.Rule
	List []OnceKey
	// Refusal is set if the keys cannot be known, or one is added twice.
	Refusal *rules.Refusal
	// Probes, and then the Execution's KeyHolds, fill in List.
	Probes []Probe

	target *onceTarget
	// met has the tuples of an upsert or REPLACE that collide with a row, as far as a plain read can tell.
	met []int
}

// OnceKey is one key.
type OnceKey struct {
	Row rules.Row
	// Lock names the key for GET_LOCK. Spellings that the columns' collations hold equal have one name.
	Lock string

	digest   string
	literals []expr
}

// KeyChecks returns an entry for each once_per rule that the statement falls under. With lock, the
// probe of an UPDATE takes its row locks, and so neither reads a snapshot nor starts one early.
func (s *Execution) KeyChecks(lock bool) []*KeyCheck {
	for _, o := range s.w.Once {
		if !s.w.excludes(s.call, o.Source, []*schema.Rule{o.Rule}) {
			c := &KeyCheck{Rule: o.Rule.Rule, target: &onceTarget{o}}
			s.planKeyCheck(c, lock)
			s.keyChecks = append(s.keyChecks, c)
		}
	}
	return s.keyChecks
}

func (s *Execution) planKeyCheck(c *KeyCheck, lock bool) {
	o, u, n := c.target, s.w.Update, s.w.Insert
	refuse := c.refuse
	ask := func(query expr) { c.Probes = append(c.Probes, s.keyProbe(c, query)) }
	refuse(o.Unsupported)
	switch {
	case c.Refusal != nil:
	case u != nil:
		refuse(u.Effect)
		after := s.w.after(s.w.sets)
		list := sqlf("%, %", o.entering(after), o.keyList(after))
		if u.Joined { // a row that joins with several is written once
			list = sqlf("DISTINCT %", join(", ", append([]expr{list}, keyColumns(o.Source)...)))
		}
		rows := selectRows(u, list, o.entering(after))
		if u.Limited {
			rows = selectRows(u, list, nil)
		}
		if lock {
			rows = append(rows, forUpdate(s.call, []*plan.Source{o.Source})...)
		}
		ask(rows)
	case n.Load, !n.Listed() && (n.Upsert || n.Replace):
		refuse("the keys of its rows cannot be known beforehand; use INSERT")
	case !s.w.probesFit(o.Keyed):
		refuse("its assignments are too long for so many rows; split it")
	case !n.Listed():
		refuse(plan.Unrepeatable("the query uses", n.Query.Expr().SideEffect(nil)))
		ask(sqlf("% %", wrap(n, sqlf("%, %", covers(o.Rule, o.Source, wrappedRow(n)), o.keyList(wrappedRow(n)))), probeLimit))
	default:
		var selects []expr
		for tuple := range n.Tuples {
			refuse(newRowEffect(n, tuple, o.Keyed))
			selects = append(selects, s.tupleOnceKey(o, tuple))
		}
		size := tuplesPerProbe
		if n.Upsert || n.Replace {
			size = s.call.perProbe()
		}
		for chunk := range slices.Chunk(selects, size) {
			ask(sqlf("% %", join(" UNION ALL ", chunk), probeLimit))
		}
	}
	if c.Refusal != nil {
		c.Probes = nil
	}
}

func (c *KeyCheck) refuse(cause string) {
	if cause != "" && c.Refusal == nil {
		c.Refusal = &rules.Refusal{Rule: c.Rule, Reason: rules.Unsupported, Cause: cause}
	}
}

func (s *Execution) keyProbe(c *KeyCheck, query expr) Probe {
	return Probe{s.call.render(query), c.learn, func() { c.refuse("the keys that it writes could not be worked out") }}
}

// tupleOnceKey selects the key of the row that a tuple adds. If the tuple meets a
// row instead, it selects the tuple's number, counted down from -1.
func (s *Execution) tupleOnceKey(o *onceTarget, tuple int) expr {
	n := s.w.Insert
	row := s.lockingRow(tuple)
	added := covers(o.Rule, o.Source, row)
	if collides := s.collides(tuple); (n.Upsert || n.Replace) && collides != nil {
		added = sqlf("IF(EXISTS (SELECT 1 FROM % WHERE %), %, %)", tokens(o.Source.Reference), collides, text(strconv.Itoa(-1-tuple)), added)
	}
	return sqlf("SELECT %, %", added, o.keyList(row))
}

// KeyHolds returns the queries, to run after the Probes and inside a transaction,
// for the tuples that met a row. They lock it, since it may be gone or have another
// key by now. Other tuples are left out, since locking their gaps makes inserts deadlock.
func (s *Execution) KeyHolds(c *KeyCheck) (probes []Probe) {
	o := c.target
	var selects []expr
	for _, tuple := range c.met {
		row, after := s.newRow(tuple), s.w.after(s.setsFor(tuple))
		existing := sqlf(" FROM % WHERE % FOR UPDATE", tokens(o.Source.Reference), s.collides(tuple))
		selects = append(selects,
			sqlf("(SELECT %, % FROM DUAL WHERE NOT EXISTS (SELECT 1%))", covers(o.Rule, o.Source, row), o.keyList(row), existing),
			sqlf("(SELECT %, % %)", o.entering(after), o.keyList(after), existing))
	}
	for chunk := range slices.Chunk(selects, s.call.perProbe()) {
		probes = append(probes, s.keyProbe(c, sqlf("% %", join(" UNION ALL ", chunk), unionLimit(chunk))))
	}
	return probes
}

// entering is the condition that an existing row gets a key which it did not have.
func (o *onceTarget) entering(after view) expr {
	return sqlf("(% AND NOT (% AND % <=> %))", covers(o.Rule, o.Source, after), covers(o.Rule, o.Source, asItIs), o.digest(asItIs), o.digest(after))
}

// stored is a value as its column would hold it.
func stored(column *schema.Column, value expr) expr {
	switch {
	case column.Kind == schema.Integer || column.Kind == schema.Decimal:
		return sqlf(fmt.Sprintf("CAST(%% AS DECIMAL(65,%d))", column.Scale), value)
	case column.Kind == schema.Float:
		return sqlf("(% + 0e0)", value)
	case slices.Contains([]string{"date", "uuid", "inet4", "inet6"}, column.Type):
		return sqlf("CAST(% AS "+column.Type+")", value)
	case column.Type == "datetime" || column.Type == "time":
		return sqlf(fmt.Sprintf("CAST(%% AS %s(%d))", column.Type, column.Scale), value)
	case column.Type == "timestamp": // the proxy's own connection may be in another time zone
		return sqlf(fmt.Sprintf("UNIX_TIMESTAMP(CAST(%% AS DATETIME(%d)))", column.Scale), value)
	case column.Type == "binary":
		return sqlf(fmt.Sprintf("CAST(%% AS BINARY(%d))", column.Length), value)
	case column.Type == "char":
		return sqlf(fmt.Sprintf("RTRIM(LEFT(CONVERT(%% USING %s), %d))", column.Charset, column.Length), value)
	case column.Kind == schema.Text:
		return sqlf(fmt.Sprintf("LEFT(CONVERT(%% USING %s), %d)", column.Charset, column.Length), value)
	case column.Charset != "":
		return sqlf("CONVERT(% USING "+column.Charset+")", value)
	}
	return value
}

// digest is equal for two rows whose keys the database holds equal.
func (o *onceTarget) digest(v view) expr {
	weights := make([]expr, len(o.Key))
	for i, column := range o.Key {
		value := stored(column, col(o.Source, column).with(v))
		switch {
		case column.Charset == "":
			weights[i] = sqlf("HEX(CONCAT(%))", value)
		case column.CountsTrailingSpaces():
			weights[i] = sqlf("HEX(WEIGHT_STRING(% COLLATE "+column.Collation+"))", value)
		default:
			weights[i] = sqlf("HEX(WEIGHT_STRING(RTRIM(%) COLLATE "+column.Collation+"))", value)
		}
	}
	return sqlf("SHA2(CAST(CONCAT(%) AS BINARY), 256)", join(", ',', ", weights))
}

func (o *onceTarget) keyList(v view) expr {
	list := []expr{o.digest(v)}
	for _, column := range o.Key {
		value := stored(column, col(o.Source, column).with(v))
		if column.Kind != schema.Binary {
			value = sqlf("CONVERT(% USING utf8mb4)", value)
		}
		list = append(list, sqlf("CAST(% AS BINARY)", value))
	}
	return join(", ", list)
}

// learn takes rows of: whether the key is added, its digest, its values.
// A key with a NULL in it equals no other, as in a unique index.
func (c *KeyCheck) learn(rows []Cells) {
	o := c.target
	if len(rows) > probedRows {
		c.Refusal = &rules.Refusal{Rule: c.Rule, Reason: rules.Unsupported, Cause: fmt.Sprintf("it writes more than %d keys; split it", probedRows)}
		return
	}
	for _, row := range rows {
		if n, _ := strconv.Atoi(string(row[0])); n < 0 {
			c.met = append(c.met, -1-n)
		}
		if string(row[0]) != "1" || row[1] == nil {
			continue
		}
		sum := sha256.Sum256([]byte(strings.ToLower(o.Name()) + string(row[1])))
		key := OnceKey{Lock: "stockgate:" + hex.EncodeToString(sum[:24]), digest: string(row[1])}
		values := make([]string, len(o.Key))
		for i, column := range o.Key {
			values[i] = string(row[2+i])
			value := literal(column, values[i], "utf8mb4")
			if column.Type == "timestamp" {
				value = sqlf("FROM_UNIXTIME(%)", value)
			}
			key.literals = append(key.literals, value)
		}
		key.Row = rules.Row{Counter: o.Name(), Key: onceKey(o.Key, values)}
		c.List = append(c.List, key)
	}
}

// onceKey names a key for its section and the audit log. It folds the common
// spellings only, which is enough for taking turns.
func onceKey(columns []*schema.Column, values []string) rules.Key {
	for i, column := range columns {
		if column.Kind == schema.Text && strings.HasSuffix(column.Collation, "_ci") {
			values[i] = strings.ToLower(strings.TrimRight(values[i], " "))
		}
	}
	return rules.NewKey(values...)
}

// Sort puts the keys in the order in which to lock them, and returns one that is there twice, if any.
func (c *KeyCheck) Sort() *OnceKey {
	slices.SortFunc(c.List, func(a, b OnceKey) int { return strings.Compare(a.Lock, b.Lock) })
	for i := 1; i < len(c.List); i++ {
		if c.List[i].Lock == c.List[i-1].Lock {
			return &c.List[i]
		}
	}
	return nil
}

// Duplicate is the refusal of a key that has a row.
func (c *KeyCheck) Duplicate(key *OnceKey) *rules.Refusal {
	return &rules.Refusal{Rule: c.Rule, Reason: rules.Duplicate, Cause: "a row with this key exists already", Change: &rules.Change{Rule: c.Rule, Row: key.Row}}
}

// Taken returns a SELECT, for a connection in dialect, of the index in keys
// of one that has a row.
func (c *KeyCheck) Taken(keys []OnceKey, dialect sqlsyntax.Dialect) string {
	o := c.target
	unqualified := func(at cell) expr { return expr{{kind: namePart, text: at.Column.Name}} }
	var cases expr
	matches := make([]expr, len(keys))
	for i, key := range keys {
		terms := make([]expr, len(o.Key))
		for j, column := range o.Key {
			terms[j] = sqlf("% = %", unqualified(cell{Column: column}), key.literals[j])
		}
		matches[i] = join(" AND ", terms)
		cases = append(cases, sqlf(fmt.Sprintf(" WHEN %% THEN %d", i), matches[i])...)
	}
	table := expr{{kind: namePart, text: o.Table.Schema}, {text: "."}, {kind: namePart, text: o.Table.Name}}
	query := sqlf("SELECT CASE% END FROM % WHERE (%) AND % LIMIT 1", cases, table, join(" OR ", matches), covers(o.Rule, o.Source, unqualified))
	return string((&Call{Statement: &sqlsyntax.Statement{Dialect: dialect}}).render(query).Text)
}

// guardNewKeys stops an INSERT … SELECT whose query gives other keys than it
// gave the probe, which may have read an older snapshot.
func (s *Execution) guardNewKeys(row *newRow) {
	n := s.w.Insert
	for _, c := range s.keyChecks {
		o := c.target
		i := slices.IndexFunc(n.Columns, func(column *schema.Column) bool { return column != nil && o.Keyed(column) })
		if n.Listed() || !o.Enforced() || i < 0 {
			continue
		}
		// RAND() keeps the server from evaluating constants for a query that gives no row.
		bad := sqlf("RAND() < 2 AND % AND %", covers(o.Rule, o.Source, row.view), c.unchecked(row.view))
		row.guard(s, o.Source.Cell(n.Columns[i]), bad, c.outdated())
	}
}

// guardMoved does the same for existing rows, around the first of sets, whose value it is given.
func (s *Execution) guardMoved(c *KeyCheck, sets []assignment, value expr) expr {
	after := s.w.after(sets)
	return s.guard(value, sqlf("% AND %", c.target.entering(after), c.unchecked(after)), c.outdated())
}

// unchecked is the condition that a row, as v sees it, has a key that is not in List.
func (c *KeyCheck) unchecked(v view) expr {
	digests := []expr{text("'-'")}
	for _, key := range c.List {
		digests = append(digests, text(schema.HexLiteral("ascii", key.digest)))
	}
	return sqlf("% NOT IN (%)", c.target.digest(v), join(", ", digests))
}

func (c *KeyCheck) outdated() rules.Refusal {
	return rules.Refusal{Rule: c.Rule, Reason: rules.Conflict, Cause: "the rows that give its keys changed while they were checked; retry"}
}
