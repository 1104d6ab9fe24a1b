// Package auditquery answers questions from the audit logs of one or several proxies.
//
// Logs are streamed. A query holds one record of each log, and a summary holds
// a bounded number of rows. What a log lacks is always told, as Caveats.
package auditquery

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"stockgate/internal/common/audit"
)

const pollEvery = 100 * time.Millisecond

// Query names some logs and the records wanted from them.
type Query struct {
	// Logs has each proxy's audit.path, which stands for its rotated files too. "-" is standard input.
	Logs []string
	Filter
}

// Entry is a record with the log that it came from.
type Entry struct {
	audit.Record
	Log string `json:"log"`
}

// cursor is a log with its next wanted record.
type cursor struct {
	*source
	head  audit.Record
	ready bool
	// previous is the time of the log's last record, after which a gap's records were lost.
	previous time.Time
}

// stream merges logs by time, and keeps each log's own order.
type stream struct {
	filter  Filter
	cursors []*cursor
	caveats Caveats
	records int
}

func (q Query) open(follow bool) (*stream, error) {
	if err := q.validate(); err != nil {
		return nil, err
	}
	sources, err := newSources(q.Logs)
	if err != nil {
		return nil, err
	}
	s := &stream{filter: q.Filter}
	for _, src := range sources {
		if follow && src.pipe && len(sources) > 1 {
			return nil, fmt.Errorf("%s is a pipe, and a wait for it would hold up the other logs; follow it alone", src.name)
		}
		src.since, src.follow, src.caveats = q.Since, follow, &s.caveats
		s.cursors = append(s.cursors, &cursor{source: src})
	}
	return s, nil
}

func (s *stream) close() {
	for _, c := range s.cursors {
		c.close()
	}
}

// drain visits the wanted records that the logs have now, and the gaps among them.
func (s *stream) drain(visit func(*Entry) error) error {
	for _, c := range s.cursors {
		if err := s.advance(c); err != nil {
			return err
		}
	}
	for {
		var first *cursor
		for _, c := range s.cursors {
			if c.ready && (first == nil || c.head.Time.Before(first.head.Time)) {
				first = c
			}
		}
		if first == nil {
			return nil
		}
		if err := visit(&Entry{first.head, first.name}); err != nil {
			return err
		}
		if err := s.advance(first); err != nil {
			return err
		}
	}
}

func (s *stream) advance(c *cursor) (err error) {
	for c.ready = false; !c.ready; c.previous = c.head.Time {
		if c.head, err = c.next(); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("cannot read %s: %w", c.name, err)
		}
		s.records++
		c.ready = s.filter.admits(&c.head, c.previous, &s.caveats)
	}
	return nil
}

// each visits the wanted records once, to the logs' present ends.
func (q Query) each(visit func(*Entry) error) (Caveats, error) {
	s, err := q.open(false)
	if err != nil {
		return Caveats{}, err
	}
	defer s.close()
	if err = s.drain(visit); err == nil && s.records == 0 && s.caveats.Torn+s.caveats.Foreign > 0 {
		err = fmt.Errorf("no line is an audit record: %s", s.caveats.Notes()[0])
	}
	return s.caveats, err
}

// follow visits the wanted records until ctx ends or no log can grow, and calls idle whenever it has caught up.
func (q Query) follow(ctx context.Context, visit func(*Entry) error, idle func(Caveats) error) error {
	s, err := q.open(true)
	if err != nil {
		return err
	}
	defer s.close()
	for {
		if err := errors.Join(s.drain(visit), idle(s.caveats)); err != nil {
			return err
		}
		if !slices.ContainsFunc(s.cursors, func(c *cursor) bool { return !c.done }) {
			return nil
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pollEvery):
		}
	}
}
