package zookeeper

import (
	"context"
	"time"

	"stockgate/lockmgr"
)

func (s *Store) leasePath(key lockmgr.Key) string { return s.leases + "/" + string(key) }

// Do implements lockmgr.Store.
func (s *Store) Do(ctx context.Context, op lockmgr.Op, key lockmgr.Key, owner lockmgr.Owner) (lockmgr.State, error) {
	var state lockmgr.State
	err := s.client.do(ctx, func(c *connection) error {
		r, now, err := s.update(ctx, c, s.leasePath(key), func(r *lockmgr.Record, now time.Time) bool { return r.Apply(op, owner, now) })
		if err != nil || r.Holder == "" {
			return err
		}
		// While the clock leaves it in doubt, the lease still excludes others but promises its holder nothing.
		state = owner.Sees(r.Holder, r.Line, max(min(r.Expires.Sub(now), r.Length), time.Nanosecond), r.Asks)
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
