package auditquery

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"stockgate/internal/common/audit"
	"stockgate/internal/common/plain"
)

// maxFindings bounds what a summary keeps of one rule's learnt records.
const maxFindings = 100

// ClaimGranted reports whether r is of a request whose order went through to the server.
func ClaimGranted(r *audit.Record) bool {
	return (r.Kind == audit.Section || r.Kind == audit.Write) && r.Orders != ""
}

// ClaimRefused reports whether r is the refusal of an order's INSERT.
func ClaimRefused(r *audit.Record) bool { return r.Kind == audit.Refusal && r.Orders != "" }

// Oversold reports whether r is of a committed write that was let past its bound.
func Oversold(r *audit.Record) bool {
	return r.Reason == audit.Oversold && r.Outcome == audit.Committed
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

// learn moves the record's finding to the end of the list, and drops the oldest from a full one.
func (r *RuleSummary) learn(record *audit.Record) {
	found := Finding{Reason: record.Reason, Orders: record.Orders, Times: 1, Last: record.Time}
	if record.Reason == audit.LearntPool {
		host, _, _ := net.SplitHostPort(record.Client) // a Unix socket's client has no port
		found.Account, found.Host = record.Account, cmp.Or(host, record.Client)
	}
	i := slices.IndexFunc(r.Learnt, func(f Finding) bool {
		f.Times, f.Last = found.Times, found.Last
		return f == found
	})
	if i >= 0 {
		found.Times += r.Learnt[i].Times
		r.Learnt = slices.Delete(r.Learnt, i, i+1)
	} else if len(r.Learnt) == maxFindings {
		r.Learnt = slices.Delete(r.Learnt, 0, 1)
	}
	r.Learnt = append(r.Learnt, found)
}

func (f Finding) print(out io.Writer) {
	what := f.Reason
	switch {
	case f.Reason == audit.LearntPool:
		what = f.Account + "@" + f.Host + " has a pool"
	case f.Reason == audit.LearntOrders && f.Orders == "":
		what = "the table learnt before does not hold the orders"
	case f.Reason == audit.LearntOrders:
		what = "orders are saved in " + f.Orders
	}
	fmt.Fprintf(out, "learnt: %s (%s, last at %s)\n", plain.Text(what), plain.Count(f.Times, "time"), f.Last.UTC().Format(timeLayout))
}
