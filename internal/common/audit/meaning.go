package audit

import (
	"cmp"
	"net"
	"time"

	"stockgate/internal/common/number"
)

// The metrics, the live page and the audit commands all read a record through these, and so agree.

// ClaimGranted reports whether r is of a request whose order went through to the server.
func (r *Record) ClaimGranted() bool { return (r.Kind == Section || r.Kind == Write) && r.Orders != "" }

// ClaimRefused reports whether r is the refusal of an order's INSERT.
func (r *Record) ClaimRefused() bool { return r.Kind == Refusal && r.Orders != "" }

// IsState reports whether r is about a word, such as free, and not a number. A state rule's values are all words.
func (r *Record) IsState() bool { return r.Read.IsWord() || r.Wrote.IsWord() }

// SoldOutButWrote reports whether r is of a transaction that read that nothing was left, wrote other
// tables and took nothing. Some apps accept the order all the same, and then no write shows the oversell.
func (r *Record) SoldOutButWrote() bool {
	return r.Outcome == NoWrite && r.Reason == "sold_out_but_wrote"
}

// Meant is the change that the app set out to make. It differs from Change only
// for a lost update, in which a sale may even raise the stock.
func (r *Record) Meant() number.Number {
	if r.Harm().LostUpdate && !r.Read.IsNull() && !r.Wrote.IsNull() {
		return r.Wrote.Sub(r.Read)
	}
	return r.Change
}

// Harm is what an observed write did to the database: nothing, unless it committed.
func (r *Record) Harm() Observed {
	if r.Observed == nil || r.Outcome != Committed {
		return Observed{}
	}
	return *r.Observed
}

// WouldRefuse has each mode's reason to refuse an observed write. It leaves out one that the server itself turned down.
func (r *Record) WouldRefuse() map[string]string {
	if r.Observed == nil || r.Outcome == NoMatch || r.Outcome == Failed {
		return nil
	}
	return r.Observed.WouldRefuse
}

// Finding is one thing that proxies have learnt about the app, however often they did.
type Finding struct {
	// Reason is orders or pool.
	Reason string `json:"reason"`
	// Orders is the table that was learnt. It is empty where a proxy dropped the one that it had.
	Orders string `json:"orders,omitempty"`
	// Account and Host name the client that has a pool.
	Account string    `json:"account,omitempty"`
	Host    string    `json:"host,omitempty"`
	Times   int       `json:"times"`
	Last    time.Time `json:"last"`
}

// Learn returns a new list that ends with the finding of a Learnt record. It drops the oldest from a full one.
func (r *Record) Learn(known []Finding, most int) (all []Finding) {
	found := Finding{Reason: r.Reason, Orders: r.Orders, Times: 1, Last: r.Time}
	if r.Reason == LearntPool {
		host, _, _ := net.SplitHostPort(r.Client) // a Unix socket's client has no port
		found.Account, found.Host = r.Account, cmp.Or(host, r.Client)
	}
	for _, old := range known {
		if old.Reason == found.Reason && old.Orders == found.Orders && old.Account == found.Account && old.Host == found.Host {
			found.Times += old.Times
		} else {
			all = append(all, old)
		}
	}
	return append(all[max(len(all)+1-most, 0):], found)
}
