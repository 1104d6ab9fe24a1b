package zookeeper

import (
	"errors"
	"time"

	"github.com/go-zookeeper/zk"
)

// clockSampleLife is how long one reading of the server's clock is used.
const clockSampleLife = time.Second

// clockSample is the time that the server stamped on a write, and when that write was under way here.
// Deadlines are in the server's time, so the proxies' clocks need not agree.
type clockSample struct{ stamp, sent, answered time.Time }

// serverTime is a span that holds the server's time.
type serverTime struct{ earliest, latest time.Time }

func (s *Store) now(c *connection) (serverTime, error) {
	sample := c.clock.Load()
	if sample == nil || time.Since(sample.answered) > clockSampleLife {
		var err error
		if sample, err = s.readClock(c); errors.Is(err, zk.ErrNoNode) {
			if err = s.makeNodes(c); err == nil {
				sample, err = s.readClock(c)
			}
		}
		if err != nil {
			return serverTime{}, err
		}
		c.clock.Store(sample)
	}
	// The stamp is rounded down to a millisecond.
	return serverTime{sample.stamp.Add(time.Since(sample.answered)), sample.stamp.Add(time.Since(sample.sent) + time.Millisecond)}, nil
}

func (s *Store) readClock(c *connection) (*clockSample, error) {
	sent := time.Now()
	stat, err := c.Set(s.clockPath, nil, anyVersion)
	if err != nil {
		return nil, err
	}
	return &clockSample{time.UnixMilli(stat.Mtime), sent, time.Now()}, nil
}
