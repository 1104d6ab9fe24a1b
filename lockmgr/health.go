package lockmgr

import (
	"context"
	"time"

	"go.uber.org/zap"
)

const (
	probeInterval     = 250 * time.Millisecond
	heartbeatInterval = 5 * time.Second
)

// outage lasts from a failed store call until a probe succeeds. Meanwhile only
// the monitor calls the store, so no reader pays for a time-out.
type outage struct {
	since time.Time
	key   Key // of the call that failed
}

// Healthy reports whether the store works, as far as is known.
func (m *Manager) Healthy() bool { return m.currentOutage() == nil }

func (m *Manager) currentOutage() *outage {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.outage
}

// call makes one store call, for which the caller has a slot. An error starts an outage.
func (m *Manager) call(key Key, do func(context.Context) error) error {
	timeout := StoreTimeout
	if timed, ok := m.store.(SelfTimed); ok {
		timeout = timed.CallTimeout()
	}
	ctx, cancel := context.WithTimeout(m.calls, timeout)
	defer cancel()
	err := do(ctx)
	if err == nil {
		return nil
	}
	began := m.beginOutage(key)
	if m.calls.Err() != nil {
		return err // Close cut it short; the store is not to blame
	}
	if began {
		m.opts.Log.Error("the lock store failed: proxies do not wait for each other until it is back", zap.Error(err))
	}
	if m.opts.OnStoreError != nil {
		m.opts.OnStoreError()
	}
	return err
}

// queueCall is call for those who have no slot yet.
func (m *Manager) queueCall(key Key, do func(context.Context) error) error {
	m.slots <- struct{}{}
	defer func() { <-m.slots }()
	return m.call(key, do)
}

// ask is queueCall for an operation on a lease.
func (m *Manager) ask(op Op, key Key, owner Owner) (state State, err error) {
	err = m.queueCall(key, func(ctx context.Context) (err error) {
		state, err = m.store.Do(ctx, op, key, owner)
		return err
	})
	return state, err
}

func (m *Manager) beginOutage(key Key) (began bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.outage != nil {
		return false
	}
	m.outage = &outage{since: time.Now(), key: key}
	m.hasPeers.Store(false)
	for _, r := range m.rows {
		r.dismissWaiters()
		signal(r.wakeup)
	}
	signal(m.failed)
	return true
}

func (m *Manager) endOutage(o *outage) {
	m.opts.Log.Info("the lock store is back: locking resumes", zap.Duration("down_for", time.Since(o.since)))
	m.mu.Lock()
	defer m.mu.Unlock()
	m.outage = nil
	for _, r := range m.rows {
		r.stale = true
		signal(r.wakeup)
	}
}

// monitor tries the store at the start, keeps Healthy true to life while no
// lock is in use, and ends outages.
func (m *Manager) monitor() {
	own := KeyOf(m.owner.ID)
	m.canWrite(own)
	for {
		select {
		case <-m.closing:
			return
		case <-time.After(heartbeatInterval):
			m.can(Inspect, own)
		case <-m.failed:
			m.probeUntilBack(own)
		}
	}
}

// probeUntilBack writes, because a store that is read-only or full still
// answers. It reads the key that failed, because that may be on another shard.
func (m *Manager) probeUntilBack(own Key) {
	o := m.currentOutage()
	for o != nil && m.pause(probeInterval) {
		if m.canWrite(own) && m.can(Inspect, o.key) {
			m.endOutage(o)
			return
		}
	}
}

func (m *Manager) canWrite(key Key) bool { return m.can(Acquire, key) && m.can(Release, key) }

func (m *Manager) can(op Op, key Key) bool {
	_, err := m.ask(op, key, m.owner)
	return err == nil
}
