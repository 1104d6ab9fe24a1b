package lockmgr

import (
	"runtime"
	"time"
)

// Lock is one grant. Its methods may be called from any goroutine, and never
// wait for the store.
type Lock struct {
	row          *row
	lost, wanted bool
}

// Release passes the lock on. It does nothing the second time, or once the lock is lost.
func (l *Lock) Release() {
	if l.pass() {
		runtime.Gosched() // the whole queue waits for the next holder, and nobody for the caller
	}
}

// pass reports whether the lock has a new holder.
func (l *Lock) pass() bool {
	r := l.row
	r.m.mu.Lock()
	defer r.m.mu.Unlock()
	if r.holder != l {
		return false
	}
	now := time.Now()
	r.checkExpiry(now)
	r.holder, r.idleSince = nil, now
	r.advance(now)
	return r.holder != nil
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
