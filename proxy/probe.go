package proxy

import (
	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/rules/rewrite"
)

// prober runs the queries that find a write's rows, on the app's connection.
type prober struct {
	st    *statement
	rules *planner
	// wrapped is set while the write runs in a transaction of the proxy's own.
	wrapped bool
	// lasting is set once an undo has warned that it left changes in some table.
	lasting bool
}

func (p *prober) run(probes []rewrite.Probe) outcome {
	for _, probe := range probes {
		result, err := p.st.probe(probe.Query)
		switch {
		case err != nil || result.Reply.Transient() || probe.Computes && result.Reply.FailedWith(mysql.ER_DATA_OUT_OF_RANGE):
			return replied(result.Reply, err)
		case result.Reply.FailedWith(mysql.ER_BAD_FIELD_ERROR) && p.rules.schemaChanged(): // runChecked tries again
			return outcome{end: result.Reply}
		case result.Reply.Err == nil:
			probe.Learn(result.Rows)
		case probe.Fail != nil:
			probe.Fail()
		}
	}
	return outcome{}
}

// hold runs probes whose row locks must last until the write.
func (p *prober) hold(probes []rewrite.Probe) outcome {
	if len(probes) > 0 && p.st.plan.Write.Rule().Enforced() {
		if o := p.wrap(); o.stops() {
			return o
		}
	}
	return p.run(probes)
}

// wrap begins a transaction of the proxy's own around a statement under autocommit.
func (p *prober) wrap() outcome {
	if p.wrapped || p.st.txn.Open() || p.st.txn.LockedTables() {
		return outcome{}
	}
	o := replied(p.st.backend.Exec("START TRANSACTION"))
	p.wrapped = !o.stops()
	return o
}

// unwrap ends the proxy's own transaction around the statement, if there is one.
func (p *prober) unwrap(o outcome) outcome {
	if !p.wrapped || o.err != nil {
		return o
	}
	sql := commitSQL
	if o.stops() {
		sql = rollBackSQL
	}
	p.st.txn.SetCommitting(!o.stops())
	result, err := p.st.backend.Afterwards(&o.end, sql)
	if err != nil || result.Reply.Err != nil {
		return outcome{result.Reply, o.refusal, err}
	}
	p.lasting = p.lasting || result.Reply.Warnings > 0
	o.end.SetStatus(o.end.Packet, o.end.Status&^mysql.SERVER_STATUS_IN_TRANS)
	return o
}
