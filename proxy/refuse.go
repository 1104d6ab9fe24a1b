package proxy

import "stockgate/rules"

// refuseOrObserve handles a statement that cannot be checked at all.
func (st *statement) refuseOrObserve(refusal *rules.Refusal) (reply, error) {
	if refusal.Rule.Enforced() {
		st.engine.Refuse(refusal, st.plan.Shape)
		return st.fail(refusal)
	}
	end, err := st.forward()
	if err == nil && end.Err == nil {
		st.engine.Refuse(refusal, st.plan.Shape)
	}
	return end, err
}

// fail ends a statement with a refusal that the engine has recorded.
func (st *statement) fail(refusal *rules.Refusal) (reply, error) {
	if err := st.enforce(refusal); err != nil {
		return reply{}, err
	}
	return st.signal(refusal, "")
}

func (c *conn) signal(refusal *rules.Refusal, suffix string) (reply, error) {
	code, state := refusal.Code()
	return c.backend.Signal(code, state, refusal.Error()+suffix)
}
