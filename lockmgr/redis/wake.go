package redis

import (
	"context"
	"errors"
	"os"
	"strings"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"stockgate/lockmgr"
)

const (
	// quietLimit is the silence after which the subscription is pinged, and then given up.
	quietLimit       = 3 * time.Second
	resubscribeDelay = 500 * time.Millisecond
)

// Run listens on the owner's own channel. While it cannot, State.Wakes is
// false and the manager polls.
func (s *Store) Run(ctx context.Context, owner lockmgr.Owner, wake func(lockmgr.Key)) {
	for {
		s.listen(ctx, channelPrefix+owner.ID, wake)
		select {
		case <-ctx.Done():
			return
		case <-time.After(resubscribeDelay):
		}
	}
}

// listen returns when the subscription fails or ctx ends.
func (s *Store) listen(ctx context.Context, channel string, wake func(lockmgr.Key)) {
	subscription := s.client.Subscribe(ctx, channel)
	end := func() { _ = subscription.Close() }
	defer end()
	defer context.AfterFunc(ctx, end)()
	defer s.listening.Store(false)

	for pinged := false; ; {
		received, err := subscription.ReceiveTimeout(ctx, quietLimit)
		if errors.Is(err, os.ErrDeadlineExceeded) && !pinged {
			pinged, err = true, subscription.Ping(ctx)
		} else {
			pinged = false
		}
		if err != nil {
			return
		}
		switch message := received.(type) {
		case *goredis.Subscription:
			s.listening.Store(true)
		case *goredis.Message:
			wake(lockmgr.Key(strings.TrimPrefix(message.Payload, keyPrefix)))
		}
	}
}
