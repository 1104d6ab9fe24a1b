package lockmgr

import (
	"time"
)

// Proxies learn of each other by contending for one lease that guards nothing. Whoever is refused it
// has company. Its holder has company while others stand in line and keep asking.
const (
	peerLease = 10 * time.Second
	// Each proxy reads the lease at every peerPoll, and writes it at every peerBeat.
	peerPoll, peerBeat = 250 * time.Millisecond, 3 * time.Second
	// peerSilence is how long the holder counts a proxy that has stopped asking.
	peerSilence = 2*peerBeat + time.Second
)

var peerKey = KeyOf("stockgate proxies")

// heartbeat belongs to one goroutine at a time.
type heartbeat struct {
	m     *Manager
	owner Owner
	last  State
	// askedAt is when another proxy last asked for the lease, and refusedAt when another last had it.
	wroteAt, askedAt, refusedAt time.Time
}

// Join starts the heartbeat by which proxies find each other. If there are others,
// it returns once they have had time to notice. Calls after the first do nothing.
func (m *Manager) Join() {
	m.joined.Do(func() {
		h := &heartbeat{m: m, owner: Owner{ID: m.owner.ID, Lease: peerLease}}
		h.beat()
		m.workers.Go(h.run)
		if !m.Alone() {
			m.pause(peerPoll * 3 / 2)
		}
	})
}

// Alone reports that no other proxy is known to have joined, or that the store is down.
func (m *Manager) Alone() bool { return !m.hasPeers.Load() }

func (h *heartbeat) run() {
	for h.m.pause(peerPoll) {
		h.beat()
	}
	if h.m.Healthy() { // a lease that stays behind expires
		_, _ = h.m.ask(Release, peerKey, h.owner)
	}
}

func (h *heartbeat) beat() {
	if !h.m.Healthy() {
		return
	}
	now := time.Now()
	state, err := h.m.ask(Inspect, peerKey, h.owner)
	standing := state.InLine || state.Holder == Me && state.TTL > peerBeat
	if err == nil && (!standing || now.Sub(h.wroteAt) >= peerBeat) {
		op := Acquire
		if state.Holder == Me { // Acquire would set the count of asks back
			op = Renew
		}
		state, err = h.m.ask(op, peerKey, h.owner)
		h.wroteAt = now
	}
	if err != nil {
		return
	}
	if state.Holder == Other {
		h.refusedAt = now
	}
	if state.Asks != h.last.Asks || state.Holder != h.last.Holder {
		h.askedAt = now
	}
	h.last = state
	// When a lease expires its line may go with it, and the others need a poll to stand in it again.
	h.m.hasPeers.Store(now.Sub(h.refusedAt) < 4*peerPoll || state.Contended && now.Sub(h.askedAt) < peerSilence)
}
