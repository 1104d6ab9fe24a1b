package proxy

import (
	"maps"
	"slices"
	"time"

	"stockgate/internal/common/collect"
	"stockgate/internal/sqlsyntax"
	"stockgate/rules"
	"stockgate/rules/rewrite"
	"stockgate/rules/schema"
)

// groupMoves is what a transaction has done to the groups of totals, for the checks that its COMMIT or a savepoint calls for.
type groupMoves struct {
	list []groupMove
	// marks has the length of list at each savepoint. One that is not here is older than all of it.
	marks map[string]int
	// touched has the existing lines that it has changed, each with the length of list at the time.
	touched map[lineKey]int
	// wrote has the tables in which it has changed what a total may count.
	wrote map[rules.TableName]bool
	// updated has the first few tables of any kind that it has updated. An empty name stands for any other, and for a DELETE or a CALL.
	updated []string
	// blocked has the rules whose tables DDL is waiting for.
	blocked map[*rules.Rule]bool
	// claimed is when it first found its node to be a cluster's writer, for a write under claimedFor.
	claimed    time.Time
	claimedFor *rules.Rule
}

type lineKey struct{ rule, id string }

// touch notes the lines that a statement has changed, ahead of its moves.
func (m *groupMoves) touch(t *total) {
	if m.touched == nil {
		m.touched, m.wrote = map[lineKey]int{}, map[rules.TableName]bool{}
	}
	m.wrote[t.Source.Table.Name] = m.wrote[t.Source.Table.Name] || t.Writes()
	for _, id := range t.moves.Touched {
		if _, found := m.touched[lineKey{t.Counter(), id}]; !found && len(m.touched) < mostTouched {
			m.touched[lineKey{t.Counter(), id}] = len(m.list)
		}
	}
}

func (m *groupMoves) noteUpdate(st *statement) {
	const mostTables = 8
	dialect := st.backend.Dialect
	if st.Verb != sqlsyntax.Change && st.Verb != sqlsyntax.Call || sqlsyntax.IsInsert(st.SQL(), dialect) {
		return
	}
	var name string
	if len(m.updated) < mostTables {
		name = sqlsyntax.UpdatedTable(st.SQL(), dialect)
	}
	if !slices.Contains(m.updated, name) {
		m.updated = append(m.updated, name)
	}
}

// alteredBeyond reports whether the transaction has done more than insert rows, and update a total's own tables.
func (m *groupMoves) alteredBeyond(total *schema.Rule) bool {
	return slices.ContainsFunc(m.updated, func(name string) bool {
		return name != total.Lines.Name.Name && (total.Parent == nil || name != total.Parent.Name.Name)
	})
}

type groupMove struct {
	*rewrite.Group
	// owed is set if the group must be checked before the commit.
	owed bool
}

type moveKey struct {
	rule *rules.Rule
	lock string
}

func (m groupMove) key() moveKey { return moveKey{m.Rule, m.Lock} }

// owes reports whether the group must be checked before a statement that may commit. A booking that has passed
// its check is looked at again only before a plain one, which cannot wait for anything else while it has the group's lock.
func (m groupMove) owes(plainCommit bool) bool {
	return m.owed || plainCommit && m.Rule.During != nil && m.NeedsCheck()
}

func isPlainCommit(st *statement) bool {
	return slices.Contains([]sqlsyntax.Verb{sqlsyntax.Commit, sqlsyntax.Begin, sqlsyntax.AutocommitOn}, st.Verb) && !xaWord.Matches(st.SQL())
}

// owe reports whether such a statement has anything to check.
func (m *groupMoves) owe(plainCommit bool) bool {
	return m.list != nil && !m.claimed.IsZero() || slices.ContainsFunc(m.list, func(move groupMove) bool { return move.owes(plainCommit) })
}

func (m *groupMoves) oweAll() {
	for i := range m.list {
		m.list[i].owed = true
	}
}

// mark notes a SAVEPOINT.
func (m *groupMoves) mark(st *statement) {
	if m.list != nil {
		collect.Put(&m.marks, st.lastName(), len(m.list))
	}
}

// owed returns the net move of each group that must be checked before the commit.
func (m *groupMoves) owed(plainCommit bool) []*rewrite.Group {
	net, owed := map[moveKey]*rewrite.Group{}, map[moveKey]bool{}
	for _, move := range m.list {
		net[move.key()], owed[move.key()] = move.AddTo(net[move.key()], false), owed[move.key()] || move.owes(plainCommit)
		net[move.key()].AtCommit = move.Rule.LocksCommit()
	}
	maps.DeleteFunc(net, func(key moveKey, _ *rewrite.Group) bool { return !owed[key] })
	return toCheck(slices.Collect(maps.Values(net)))
}

// noteCrossed takes the net moves that have passed their check. Where one was let past its bound, the group's last move is the oversell.
func (m *groupMoves) noteCrossed(net []*rewrite.Group) {
	for _, g := range net {
		for i := len(m.list) - 1; g.Crosses && i >= 0; i-- {
			if move := m.list[i]; move.Rule == g.Rule && move.Lock == g.Lock && move.NeedsCheck() {
				move.Crosses = true
				break
			}
		}
	}
}

// rollBackTo drops the moves since a savepoint, and returns the groups that this moves toward a bound.
// A row that the transaction has written and then taken out again shows in no tally, so others may have used its room by the time that it comes back.
func (m *groupMoves) rollBackTo(name string) []*rewrite.Group {
	kept := min(m.marks[name], len(m.list))
	standing, undone := map[moveKey]bool{}, map[moveKey]*rewrite.Group{}
	for i, move := range m.list {
		if i < kept {
			standing[move.key()] = standing[move.key()] || move.NeedsCheck()
		} else if standing[move.key()] && move.Leaving != nil && !move.Rule.CheckAtCommit {
			undone[move.key()] = move.AddTo(undone[move.key()], true)
		}
	}
	m.list = m.list[:kept]
	maps.DeleteFunc(m.touched, func(_ lineKey, since int) bool { return since >= kept })
	return toCheck(slices.Collect(maps.Values(undone)))
}
