package lockmgr

import (
	"container/list"
	"context"
	"time"
)

// answerGrace bounds how long past its wait a caller stays for the store's
// answer. It is longer than StoreTimeout so that a hang is reported as one.
const answerGrace = 2 * StoreTimeout

// waiter is one call of Acquire.
type waiter struct {
	row   *row
	place *list.Element // nil once settled
	// overdue is set when the wait is over and only the store's answer is awaited.
	overdue bool

	settled chan struct{} // closed when lock or err is set
	lock    *Lock
	err     error
}

func (w *waiter) await(ctx context.Context, wait time.Duration) (*Lock, error) {
	timer := time.NewTimer(wait)
	defer timer.Stop()
	for {
		select {
		case <-w.settled:
			return w.lock, w.err
		case <-ctx.Done():
			w.cancel(context.Cause(ctx))
		case <-timer.C:
			w.timeOut()
			timer.Reset(answerGrace)
		}
	}
}

func (w *waiter) cancel(cause error) {
	w.row.m.mu.Lock()
	defer w.row.m.mu.Unlock()
	w.leave(cause)
}

// timeOut ends the wait, unless the lock may be free and this waiter would get it.
func (w *waiter) timeOut() {
	r := w.row
	r.m.mu.Lock()
	defer r.m.mu.Unlock()
	if !w.overdue && r.first() == w && r.holder == nil && !r.refused {
		w.overdue = true
		return
	}
	w.leave(ErrTimeout)
}

// leave gives up, unless the lock was granted in the meantime.
func (w *waiter) leave(err error) {
	if w.place != nil {
		w.settle(nil, err)
		w.row.advance(time.Now())
	}
}

func (w *waiter) settle(lock *Lock, err error) {
	w.row.queue.Remove(w.place)
	w.row.m.waiting--
	w.place, w.lock, w.err = nil, lock, err
	close(w.settled)
}
