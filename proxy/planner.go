package proxy

import (
	"context"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/common/collect"
	"stockgate/internal/serving/wire"
	"stockgate/internal/sqlsyntax"
	"stockgate/proxy/internal/backend"
	"stockgate/rules/rewrite"
)

// planner has the rule set that one connection goes by, and plans its statements under that.
type planner struct {
	*ruleSet
	all     *Rules
	account string
	// involved reports whether work is in flight that must end under the configuration that it began with.
	involved func() bool
	running  context.Context
}

func (p *planner) latest() *ruleSet { return p.all.of(p.account) }

// update moves on to the latest rules, if it may. It reports whether those are others.
func (p *planner) update() (changed bool) {
	latest := p.latest()
	if latest == p.ruleSet || latest.cfg != p.cfg && p.involved() {
		return false
	}
	p.ruleSet = latest
	return true
}

// refresh is update, after a look at the tables.
func (p *planner) refresh() (changed bool) {
	p.all.refresh(p.running)
	return p.update()
}

func (p *planner) refreshAll() {
	p.all.refreshAll(p.running)
	p.update()
}

// schemaChanged looks at the tables, and leaves the connection's rules as they are.
func (p *planner) schemaChanged() bool {
	p.all.refresh(p.running)
	latest := p.latest()
	return latest != p.ruleSet && latest.cfg == p.cfg
}

var wideDefinitions = sqlsyntax.NewWatchlist("database", "schema", "trigger", "view", "procedure", "function", "package", "rename")

// followDDL brings the rules up to date before the app hears that its DDL is done.
func (p *planner) followDDL(sql []byte) {
	if wideDefinitions.Matches(sql) {
		p.refreshAll()
	} else if p.MayName(sql) {
		p.refresh()
	}
}

var triggerWords = sqlsyntax.NewWatchlist("trigger", "rename")

// mayAddTrigger reports whether the statement may leave a protected table with a trigger.
func (p *planner) mayAddTrigger(st *statement) bool {
	return st.Verb == sqlsyntax.Define && triggerWords.Matches(st.SQL()) && p.MayName(st.SQL())
}

// mayName reports whether the statement may name a protected table.
func (p *planner) mayName(st *statement) bool {
	own := st.prepared
	if own == nil {
		return st.Text != nil && st.Inner == nil && p.MayName(st.Text)
	}
	if own.checked != p.ruleSet {
		own.checked, own.named, own.plan = p.ruleSet, p.MayName(own.text), nil
	}
	return own.named
}

// plan gives the statement its plan and its call.
func (p *planner) plan(st *statement) error {
	if p.makePlan(st) != nil {
		return backend.Fail(mysql.ER_MALFORMED_PACKET, "HY000", "stockgate: the statement's parameters cannot be read")
	}
	if st.plan.Write == nil {
		return nil
	}
	if err := p.checkColumns(st); err != nil || st.plan.Write == nil {
		return err
	}
	return p.spellOutStars(st)
}

// checkColumns plans again if the statement goes by the order of a table's columns, and that has changed behind the proxy's back.
func (p *planner) checkColumns(st *statement) error {
	query, names := st.plan.Write.ColumnsProbe(st.call)
	if names == nil {
		return nil
	}
	result, err := st.probe(query)
	if backend.Stops(err) {
		return err
	}
	if slices.EqualFunc(result.Columns, names, func(column wire.Column, name string) bool { return column.Name == name }) {
		return nil
	}
	p.refresh()
	return p.makePlan(st)
}

// spellOutStars plans again if an upsert can be checked only with the columns of its query listed.
func (p *planner) spellOutStars(st *statement) error {
	var stars [][]rewrite.ResultColumn
	for _, query := range st.plan.Write.StarProbes(st.call) {
		result, err := st.describe(query)
		if err != nil { // the statement would fail in the same way
			return err
		}
		results := sqlsyntax.Dialect{Charset: st.backend.ResultCharset}
		stars = append(stars, collect.Map(result.Columns, func(column wire.Column) rewrite.ResultColumn {
			return rewrite.ResultColumn{Table: results.Decode(column.Table), Name: results.Decode(column.Name)}
		}))
	}
	if stars == nil {
		return nil
	}
	shape := st.plan.Shape
	st.Text, st.packet = st.plan.Write.WithoutStars(st.call, stars), nil
	if err := p.makePlan(st); err != nil {
		return err
	}
	// The audit log shows the app's own statement. The plan is shared, so it is copied.
	own := *st.plan
	own.Shape, st.plan = shape, &own
	return nil
}

func (p *planner) makePlan(st *statement) error {
	where, own := st.where(), st.prepared
	cached := own != nil && st.packet != nil
	var parsed *sqlsyntax.Statement
	if cached && own.checked == p.ruleSet && own.plan != nil {
		st.plan, parsed = own.plan, own.parsed
	} else {
		st.plan, parsed = p.planText(st.Text, where)
	}
	if st.plan.NeedsSchema && p.refresh() {
		st.plan, parsed = p.planText(st.Text, where)
	}
	if cached && p.mayName(st) {
		own.plan, own.parsed = st.plan, parsed
	}
	st.call = &rewrite.Call{Statement: parsed, Prepared: own != nil, ResultCharset: st.backend.ResultCharset, LockedTables: st.txn.LockedTables}
	if own == nil || st.plan.Passes() || st.plan.Refusal != nil {
		return nil
	}
	return st.bind()
}
