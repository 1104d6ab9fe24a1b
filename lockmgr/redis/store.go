// Package redis is the lock store on Redis: one server, Sentinel or Cluster.
package redis

import (
	"context"
	_ "embed" // for the script
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"stockgate/internal/common/config"
	"stockgate/lockmgr"
)

const (
	keyPrefix     = "stockgate:lock:"
	channelPrefix = "stockgate:wake:"
)

//go:embed lease.lua
var leaseLua string

var leaseScript = goredis.NewScript(leaseLua)

// Store implements lockmgr.Store with one expiring key for each lease.
type Store struct {
	client    goredis.UniversalClient
	listening atomic.Bool
}

// New returns a store for the servers that rawURL names. It does not wait for
// them, and its errors never quote a password.
func New(rawURL string) (*Store, error) {
	// go-redis would print a line for every failed dial. The manager logs an outage once.
	logging.Disable()
	client, err := newClient(rawURL)
	if err != nil {
		return nil, err
	}
	return &Store{client: client}, nil
}

// NewOn returns a store on the Redis that holds the stock.
func NewOn(server config.Backend) *Store { return &Store{client: Open(server)} }

// Close implements lockmgr.Store.
func (s *Store) Close() { _ = s.client.Close() }

// Do implements lockmgr.Store.
func (s *Store) Do(ctx context.Context, op lockmgr.Op, key lockmgr.Key, owner lockmgr.Owner) (lockmgr.State, error) {
	// Read first: a message is sure to come only if the subscription is older than the call.
	wakes := s.listening.Load()
	reply, err := leaseScript.Run(ctx, s.client, []string{keyPrefix + string(key)},
		string(op), owner.ID, owner.Lease.Milliseconds(), owner.Offer().Milliseconds(), channelPrefix).StringSlice()
	if err != nil {
		return lockmgr.State{}, fmt.Errorf("redis: %w", err)
	}
	state := decode(reply[0], reply[1], owner)
	state.Wakes = wakes
	return state, nil
}

// decode reads the script's reply.
func decode(ttl, value string, owner lockmgr.Owner) lockmgr.State {
	words := strings.Fields(value)
	if len(words) < 2 {
		return lockmgr.State{}
	}
	millis, _ := strconv.ParseInt(ttl, 10, 64)
	asks, _ := strconv.ParseInt(words[0], 10, 64)
	return owner.Sees(words[1], words[2:], time.Duration(millis)*time.Millisecond, asks)
}

// checkLua uses each command of the lease script on a key that does not exist.
const checkLua = `
redis.call('GET', KEYS[1])
redis.call('PTTL', KEYS[1])
redis.call('SET', KEYS[1], '', 'XX')
redis.call('DEL', KEYS[1])
return redis.call('PUBLISH', ARGV[1], '')`

// Check tests the login, and the right to each command, key and channel that the store uses.
func (s *Store) Check(ctx context.Context) error {
	owner := lockmgr.NewOwner("check", time.Second)
	key, channel := lockmgr.KeyOf(owner.ID), channelPrefix+owner.ID
	if _, err := s.Do(ctx, lockmgr.Inspect, key, owner); err != nil {
		return err
	}
	if err := s.client.Eval(ctx, checkLua, []string{keyPrefix + string(key)}, channel).Err(); err != nil {
		return fmt.Errorf("redis: %w", err)
	}
	subscription := s.client.Subscribe(ctx, channel)
	defer func() { _ = subscription.Close() }()
	if _, err := subscription.ReceiveTimeout(ctx, lockmgr.StoreTimeout); err != nil {
		return fmt.Errorf("redis: subscribe to %s*: %w", channelPrefix, err)
	}
	return nil
}
