// Package drain tells the front ends how far a shutdown has come.
package drain

import (
	"context"
	"sync"
	"time"
)

// State is safe for concurrent use.
type State struct {
	// Accepting ends when the drain begins, and Running when the connections that are left are cut.
	Accepting, Running context.Context

	// Cut ends all connections now.
	Cut func()
	// Began returns the time at which the drain began. Call it only once it has.
	Began func() time.Time

	stopAccepting func()
}

// New returns the state of a proxy that is not shutting down.
func New() *State {
	s := &State{Began: sync.OnceValue(time.Now)}
	s.Running, s.Cut = context.WithCancel(context.Background())
	s.Accepting, s.stopAccepting = context.WithCancel(s.Running)
	return s
}

// Begin asks each connection to end once it is between requests.
func (s *State) Begin() {
	s.Began()
	s.stopAccepting()
}

// Begun reports whether Begin or Cut has been called.
func (s *State) Begun() bool { return s.Accepting.Err() != nil }
