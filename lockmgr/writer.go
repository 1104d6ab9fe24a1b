package lockmgr

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

const (
	// writerLease is how long after its last write a node keeps the others out.
	writerLease = 4 * time.Second
	// writerMargin is the least that is left of the lease when Claim returns. The commit must fit into it.
	writerMargin = 2 * time.Second
	// writerRenewal is short, because its renewals are how other nodes learn that a node still writes.
	writerRenewal = 500 * time.Millisecond
	writerPoll    = 50 * time.Millisecond
	// writerPatience is how long a node that is not known to be the writer waits for a store that is down.
	writerPatience = time.Second
)

// ErrOtherWriter is why Claim fails while another node of the cluster is in use.
var ErrOtherWriter = errors.New("another node of the Galera cluster takes writes to totals; send all writes to one node")

// Writer lets one node of a cluster at a time take the writes that are checked against
// uncommitted rows, which the other nodes cannot see. It is safe for concurrent use.
//
// The store has one lease for each cluster. It belongs to a node, so the proxies before that node share it.
// Writes renew it, and nobody releases it.
type Writer struct {
	manager func() *Manager

	mu      sync.Mutex
	tenures map[node]*tenure
}

type node struct{ cluster, server string }

// tenure is what this proxy knows of one node's lease.
type tenure struct {
	// held is the store's last answer.
	held bool
	// The node has had the lease without a break from since, and is sure of it until until.
	since, until time.Time
	// asking is the conversation with the store that is under way, if any.
	asking *question
}

type question struct {
	// answered is closed when err is set.
	answered chan struct{}
	err      error
}

// NewWriter returns a writer that calls manager only when it first needs the store.
func NewWriter(manager func() *Manager) *Writer {
	return &Writer{manager: manager, tenures: map[node]*tenure{}}
}

// Claim returns nil if server is the cluster's writer, and stays so for long enough to commit.
// It waits for the lease of a node that has stopped writing, and gives ErrOtherWriter if that node goes on.
// While the store is down its last answer stands. If it has given none, the error is ErrStoreDown.
//
// Another node may have committed up to the moment that Claim returns. So call it before a sum
// as well as before the commit, and then ask Covers whether the sum still holds.
func (w *Writer) Claim(ctx context.Context, cluster, server string) error {
	pending := w.consult(node{cluster, server})
	if pending == nil {
		return nil
	}
	select {
	case <-pending.answered:
		return pending.err
	case <-ctx.Done():
		return fmt.Errorf("waiting for this Galera node to become the writer: %w", context.Cause(ctx))
	}
}

// Covers reports whether server has been the writer without a break since a sum began.
// Ask after a Claim. If it has not, another node may have added to the total, so add it up again.
func (w *Writer) Covers(cluster, server string, sumBegan time.Time) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	t := w.tenures[node{cluster, server}]
	return t != nil && t.held && !t.since.After(sumBegan)
}

// consult asks the store if that is due. It returns nil if the caller need not wait for the answer.
func (w *Writer) consult(n node) *question {
	w.mu.Lock()
	defer w.mu.Unlock()
	t := w.tenures[n]
	if t == nil {
		t = &tenure{}
		w.tenures[n] = t
	}
	left := time.Until(t.until)
	if t.asking == nil && left < writerLease-writerRenewal {
		t.asking = &question{answered: make(chan struct{})}
		go w.ask(n, t)
	}
	if left >= writerMargin {
		return nil
	}
	return t.asking
}

func (w *Writer) ask(n node, t *tenure) {
	err := w.obtain(n, t)
	w.mu.Lock()
	defer w.mu.Unlock()
	t.asking.err = err
	close(t.asking.answered)
	t.asking = nil
}

// obtain polls the store until the node has the lease, or it is plain that it will not get it.
func (w *Writer) obtain(n node, t *tenure) error {
	m, began := w.manager(), time.Now()
	// rivalEnds is when the other node's lease runs out, as first seen.
	var rivalEnds time.Time
	for time.Since(began) < 2*writerLease {
		asked := time.Now()
		state, err := m.takeIfFree(n)
		switch {
		case err != nil && w.lastAnswer(t):
			return nil
		case err != nil && time.Since(began) > writerPatience:
			return fmt.Errorf("%w, so it is not known which Galera node takes the writes to totals", ErrStoreDown)
		case err != nil: // it may be back in a moment
		case w.learn(t, state, asked):
			return nil
		case state.Holder != Other:
		case rivalEnds.IsZero():
			rivalEnds = time.Now().Add(state.TTL)
		case asked.Add(state.TTL).Sub(rivalEnds) > writerRenewal/2:
			return ErrOtherWriter
		}
		if !m.pause(writerPoll) {
			return ErrStoreDown
		}
	}
	return fmt.Errorf("the lock store has not made this Galera node the writer within %v", 2*writerLease)
}

func (w *Writer) lastAnswer(t *tenure) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return t.held
}

// learn takes in the store's answer to a call that began at asked. It reports whether the node may write.
func (w *Writer) learn(t *tenure, state State, asked time.Time) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	t.held = state.Holder == Me
	if !t.held {
		t.until = time.Time{}
		return false
	}
	now := time.Now()
	if now.After(t.until) {
		t.since = now
	}
	t.until = asked.Add(state.TTL)
	return t.until.Sub(now) >= writerMargin
}

// takeIfFree takes or renews a node's lease. It only reads one that another node has,
// since in a table on the cluster itself a write would conflict with that node's renewal.
func (m *Manager) takeIfFree(n node) (State, error) {
	if !m.Healthy() {
		return State{}, ErrStoreDown
	}
	key := KeyOf("stockgate writer\x00" + n.cluster)
	owner := Owner{ID: string(KeyOf(n.server)) + "@galera-node", Lease: writerLease, Shared: true}
	state, err := m.ask(Inspect, key, owner)
	if err != nil || state.Holder == Other {
		return state, err
	}
	return m.ask(Acquire, key, owner)
}
