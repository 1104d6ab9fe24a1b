package redis

import (
	"context"
	_ "embed" // for the script
	"errors"
	"fmt"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"stockgate/internal/common/number"
	"stockgate/lockmgr"
)

const markPrefix = "stockgate:mark:"

//go:embed raise.lua
var raiseLua string

var raiseScript = goredis.NewScript(raiseLua)

// Raise implements lockmgr.Store. It pipelines one command for each key, since
// on a Cluster the keys of one command must share a slot.
func (s *Store) Raise(ctx context.Context, marks []lockmgr.Mark) error {
	batch := lockmgr.Storable(marks)
	send := func(withScript bool) error {
		pipe, eval := s.client.Pipeline(), raiseScript.EvalSha
		if withScript {
			eval = raiseScript.Eval
		}
		for _, mark := range batch {
			eval(ctx, pipe, []string{markPrefix + string(mark.Key)}, mark.Value.String(), (mark.Life + time.Millisecond - 1).Milliseconds())
		}
		_, err := pipe.Exec(ctx)
		return err
	}
	err := send(false)
	if errors.Is(err, goredis.ErrNoScript) || goredis.HasErrorPrefix(err, "NOSCRIPT") { // a server that is new to the script
		err = send(true)
	}
	if err != nil {
		return fmt.Errorf("redis: %w", err)
	}
	return nil
}

// Marks implements lockmgr.Store.
func (s *Store) Marks(ctx context.Context, keys []lockmgr.Key) ([]number.Number, error) {
	pipe, replies := s.client.Pipeline(), make([]*goredis.StringCmd, len(keys))
	for i, key := range keys {
		replies[i] = pipe.Get(ctx, markPrefix+string(lockmgr.MarkKey(key)))
	}
	// Exec returns only the first error, and a missing key counts as one.
	_, err := pipe.Exec(ctx)
	values := make([]number.Number, len(keys))
	for i, reply := range replies {
		if err == nil || errors.Is(err, goredis.Nil) {
			err = reply.Err()
		}
		values[i], _ = number.Parse(reply.Val()) // NULL if there is none
	}
	if err != nil && !errors.Is(err, goredis.Nil) {
		return nil, fmt.Errorf("redis: %w", err)
	}
	return values, nil
}
