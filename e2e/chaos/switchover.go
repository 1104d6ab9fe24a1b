package main

import (
	"context"
	"time"
)

// staleFor is how long the old primary goes without the new one's writes. A proxy that
// still adds up there sells past a total's bound in that time, or refuses what would fit.
const staleFor = time.Second

// switchOver promotes the replica, and sends only new connections to it. The old primary stays
// up and read-only, with every connection that the buyers and the proxies have open.
// The fault ends when it replicates: until then, a buyer who finds nothing left there has no cause to reconnect.
func switchOver(ctx context.Context, s *stage, _ *node) (time.Time, error) {
	start, err := s.pair.Promote(ctx)
	if err != nil {
		return backNow(err)
	}
	primary := s.pair.Primary().Addr
	for _, n := range s.nodes {
		n.back.PointAt(primary)
	}
	// The deliveries do not pass a proxy, and move at once.
	s.toPrimary.PointAt(primary)
	s.toPrimary.SetDown(true)
	s.toPrimary.SetDown(false)

	sleep(ctx, staleFor)
	return backNow(s.pair.Follow(ctx, start))
}
