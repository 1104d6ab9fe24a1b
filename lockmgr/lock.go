package lockmgr

import "time"

// Lock is one grant. Its methods may be called from any goroutine, and never
// wait for the store.
type Lock struct {
	row          *row
	lost, wanted bool
}

// Release passes the lock on. It does nothing the second time, or once the lock is lost.
func (l *Lock) Release() {
	r := l.row
	r.m.mu.Lock()
	defer r.m.mu.Unlock()
	if r.holder != l {
		return
	}
	now := time.Now()
	r.checkExpiry(now)
	r.holder, r.idleSince = nil, now
	r.advance(now)
}

// Lost reports that the lease vanished, or could not be renewed in time, before
// Release. Someone else may hold the lock now. Once true, it stays true.
func (l *Lock) Lost() bool {
	r := l.row
	r.m.mu.Lock()
	defer r.m.mu.Unlock()
	if r.holder == l {
		r.checkExpiry(time.Now())
	}
	return l.lost
}

// Wanted reports that someone else has waited for the lock or nudged it while
// it was held, even if they have given up since. News from another proxy
// arrives within a third of the lease.
func (l *Lock) Wanted() bool {
	l.row.m.mu.Lock()
	defer l.row.m.mu.Unlock()
	return l.wanted
}
