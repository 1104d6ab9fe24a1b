package proxy

import (
	"cmp"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/proxy/internal/backend"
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

func (p *prober) run(probes []rewrite.Probe) error {
	for _, probe := range probes {
		result, err := p.st.probe(probe.Query)
		switch {
		case backend.Stops(err), probe.Computes && backend.FailedWith(err, mysql.ER_DATA_OUT_OF_RANGE),
			backend.FailedWith(err, mysql.ER_BAD_FIELD_ERROR) && p.rules.schemaChanged(): // after which runChecked tries again
			return err
		case err == nil:
			probe.Learn(result.Rows)
		case probe.Fail != nil:
			probe.Fail()
		}
	}
	return nil
}

// hold runs probes whose row locks must last until the write.
func (p *prober) hold(probes []rewrite.Probe) error {
	if len(probes) > 0 && p.st.plan.Write.Rule.Enforced() {
		if err := p.wrap(); err != nil {
			return err
		}
	}
	return p.run(probes)
}

// wrap begins a transaction of the proxy's own around a statement under autocommit.
func (p *prober) wrap() error {
	if p.wrapped || p.st.txn.Open() || p.st.txn.LockedTables {
		return nil
	}
	_, err := p.st.backend.Exec("START TRANSACTION")
	p.wrapped = err == nil
	return err
}

// unwrap ends the proxy's own transaction around the statement, if there is one.
func (p *prober) unwrap(failure error) error {
	if !p.wrapped || backend.Fatal(failure) != nil {
		return failure
	}
	st, sql := p.st, commitSQL
	if st.txn.Committing = failure == nil; failure != nil {
		sql = rollBackSQL
	}
	ended, err := st.backend.Afterwards(&st.end, failure, sql)
	p.lasting = p.lasting || ended.Warnings > 0
	if failure != nil {
		return cmp.Or(backend.Fatal(err), failure)
	}
	st.end.SetStatus(st.end.Packet, st.end.Status&^mysql.SERVER_STATUS_IN_TRANS)
	return err
}
