package zookeeper

import (
	"context"
	"slices"
	"time"

	"stockgate/lockmgr"
)

// Acquire implements lockmgr.Store.
func (s *Store) Acquire(ctx context.Context, key lockmgr.Key, owner lockmgr.Owner) (lockmgr.State, error) {
	return s.onLease(ctx, key, owner, func(r *record, now serverTime) edit {
		if r.Holder == "" || r.Holder == owner.ID {
			return r.claim(owner, now)
		}
		if !slices.Contains(r.Line, owner.ID) {
			r.Line = append(r.Line, owner.ID)
		}
		r.Asks++
		return write
	})
}

// Renew implements lockmgr.Store.
func (s *Store) Renew(ctx context.Context, key lockmgr.Key, owner lockmgr.Owner) (lockmgr.State, error) {
	return s.onLease(ctx, key, owner, func(r *record, now serverTime) edit {
		if r.Holder != owner.ID {
			return keep
		}
		return r.claim(owner, now)
	})
}

// Inspect implements lockmgr.Store.
func (s *Store) Inspect(ctx context.Context, key lockmgr.Key, owner lockmgr.Owner) (lockmgr.State, error) {
	return s.onLease(ctx, key, owner, func(*record, serverTime) edit { return keep })
}

// Release implements lockmgr.Store.
func (s *Store) Release(ctx context.Context, key lockmgr.Key, owner lockmgr.Owner) error {
	_, err := s.onLease(ctx, key, owner, func(r *record, now serverTime) edit {
		switch place := slices.Index(r.Line, owner.ID); {
		case r.Holder == "" || r.Holder == owner.ID && len(r.Line) == 0:
			return remove
		case r.Holder == owner.ID:
			r.Holder, r.Line, r.Claimed = r.Line[0], r.Line[1:], false
			r.Expires, r.Length = now.latest.Add(owner.Offer()), owner.Offer()
		case place >= 0:
			r.Line = slices.Delete(r.Line, place, place+1)
		default:
			return keep
		}
		return write
	})
	return err
}

// Nudge implements lockmgr.Store.
func (s *Store) Nudge(ctx context.Context, key lockmgr.Key) error {
	_, err := s.onLease(ctx, key, lockmgr.Owner{}, func(r *record, _ serverTime) edit {
		if r.Holder == "" {
			return keep
		}
		r.Asks++
		return write
	})
	return err
}

func (r *record) claim(owner lockmgr.Owner, now serverTime) edit {
	r.Holder, r.Claimed = owner.ID, !owner.Shared
	r.Expires, r.Length = now.latest.Add(owner.Lease), owner.Lease
	return write
}

func (s *Store) leasePath(key lockmgr.Key) string { return s.leases + "/" + string(key) }

func (s *Store) onLease(ctx context.Context, key lockmgr.Key, owner lockmgr.Owner, change func(*record, serverTime) edit) (lockmgr.State, error) {
	var state lockmgr.State
	err := s.client.do(ctx, func(c *connection) error {
		r, now, err := s.update(ctx, c, s.leasePath(key), change)
		if err != nil || r.Holder == "" {
			return err
		}
		// While the clock leaves it in doubt, the lease still excludes others but promises its holder nothing.
		state = owner.Sees(r.Holder, r.Line, max(min(r.Expires.Sub(now.latest), r.Length), time.Nanosecond), r.Asks)
		if state.Holder == lockmgr.Me || state.InLine {
			state.Wakes = s.watch(c, key, owner)
		}
		return nil
	})
	if err != nil {
		return lockmgr.State{}, err
	}
	return state, nil
}
