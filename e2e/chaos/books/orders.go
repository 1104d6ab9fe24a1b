package books

import "time"

// unloggedFor is how old a record may be that a killed proxy has not yet written, with a margin for a busy machine.
const unloggedFor = time.Second

// Order is the first half of a purchase that commits its order before it takes the stock.
type Order struct {
	Outcome Outcome
	// Row is the id that the order got, if it was acknowledged.
	Row uint64
}

// Kill is the death of a proxy, which takes its last audit records with it.
type Kill struct {
	Proxy int
	At    time.Time
}

// stranded reports an order that is in the database, though its buyer was not told that it got the stock.
func (s Shop) stranded(a Attempt) bool {
	return a.Order != nil && s.Orders[a.ID] > 0 && a.Outcome != Acknowledged
}

// Stranded counts the orders whose buyers got an error for the order or for its take.
func (s Shop) Stranded() (n int) {
	for _, a := range s.Purchases {
		if s.stranded(a) {
			n++
		}
	}
	return n
}

// checkStranded allows an order without stock only once faults strike. Its buyer has
// had an error, and if that was the proxy's refusal the audit log must lead to the order.
func (f *findings) checkStranded(e Evidence, s Shop) {
	var calm, untraced int
	for _, a := range s.Purchases {
		if !s.stranded(a) {
			continue
		}
		if a.Ended.Before(e.FirstFault) {
			calm++
		}
		if a.Refused && !s.Audit.RefusedOrders[a.Order.Row] && !e.mayBeUnlogged(a) {
			untraced++
		}
	}
	f.addIf(calm > 0, StrandedOrder, "%s: %d orders got no stock before any fault", s.Name, calm)
	f.addIf(untraced > 0, UntracedOrder, "%s: the takes of %d orders were refused, and no audit record names them", s.Name, untraced)
}

func (e Evidence) mayBeUnlogged(a Attempt) bool {
	for _, kill := range e.Kills {
		if kill.Proxy == a.Proxy && kill.At.Sub(a.Ended).Abs() < unloggedFor {
			return true
		}
	}
	return false
}
