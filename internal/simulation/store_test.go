package simulation

import (
	"context"
	"errors"
	"time"

	"stockgate/internal/common/number"
	"stockgate/lockmgr"
)

// failure is how the store fails.
type failure string

const (
	refuses      failure = "refuses every call"
	hangs        failure = "answers no call"
	losesReplies failure = "does what it is asked and loses the reply"
)

// outage is a stretch of a schedule in which the store fails. The zero value is none.
type outage struct {
	failure     failure
	from, until time.Duration
	// partial is set if only the first proxy is cut off.
	partial bool
}

var errStore = errors.New("the store has failed")

// remoteStore is one proxy's way to the shared store. Each call takes time, and may fail.
type remoteStore struct {
	lockmgr.Store
	proxy  int
	outage outage
	began  time.Time
}

// The calls, each of which has its own slot on the clock.
const (
	acquireCall = iota
	renewCall
	inspectCall
	releaseCall
	nudgeCall
	raiseCall
	marksCall
)

func (s *remoteStore) call(ctx context.Context, slot int, do func() error) error {
	sleepToSlot(frame, firstStore+s.proxy, slot)
	now := time.Since(s.began)
	if now < s.outage.from || now >= s.outage.until || s.outage.partial && s.proxy > 0 {
		return do()
	}
	switch s.outage.failure {
	case hangs:
		<-ctx.Done()
		sleepToSlot(frame, firstStore+s.proxy, slot)
	case losesReplies:
		return errors.Join(errStore, do())
	}
	return errStore
}

var leaseCalls = map[lockmgr.Op]int{
	lockmgr.Acquire: acquireCall, lockmgr.Renew: renewCall, lockmgr.Inspect: inspectCall, lockmgr.Release: releaseCall, lockmgr.Nudge: nudgeCall,
}

func (s *remoteStore) Do(ctx context.Context, op lockmgr.Op, key lockmgr.Key, owner lockmgr.Owner) (state lockmgr.State, err error) {
	err = s.call(ctx, leaseCalls[op], func() (err error) {
		state, err = s.Store.Do(ctx, op, key, owner)
		return err
	})
	if err != nil {
		return lockmgr.State{}, err
	}
	return state, nil
}

func (s *remoteStore) Raise(ctx context.Context, marks []lockmgr.Mark) error {
	return s.call(ctx, raiseCall, func() error { return s.Store.Raise(ctx, marks) })
}

func (s *remoteStore) Marks(ctx context.Context, keys []lockmgr.Key) (values []number.Number, err error) {
	err = s.call(ctx, marksCall, func() (err error) {
		values, err = s.Store.Marks(ctx, keys)
		return err
	})
	if err != nil {
		return nil, err
	}
	return values, nil
}
