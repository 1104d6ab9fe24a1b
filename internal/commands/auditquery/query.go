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

// stream merges logs by time, and keeps each log's own order.
type stream struct {
	Query
	sources []*source
	caveats Caveats
	records int
}

// each visits the wanted records once, to the logs' present ends.
func (q Query) each(visit func(*Entry) error) (Caveats, error) {
	s := &stream{Query: q}
	defer s.close()
	err := s.open(false)
	if err == nil {
		err = s.drain(visit)
	}
	if err == nil && s.records == 0 && s.caveats.Torn+s.caveats.Foreign > 0 {
		err = fmt.Errorf("no line is an audit record: %s", s.caveats.Notes()[0])
	}
	return s.caveats, err
}

// follow visits the wanted records until ctx ends or no log can grow, and calls idle whenever it has caught up.
func (q Query) follow(ctx context.Context, visit func(*Entry) error, idle func(Caveats) error) error {
	s := &stream{Query: q}
	defer s.close()
	err := s.open(true)
	for err == nil && ctx.Err() == nil && slices.ContainsFunc(s.sources, func(src *source) bool { return !src.done }) {
		err = errors.Join(s.drain(visit), idle(s.caveats))
		time.Sleep(pollEvery)
	}
	return err
}

func (s *stream) open(follow bool) (err error) {
	if err := s.validate(); err != nil {
		return err
	}
	s.sources, err = newSources(s.Logs)
	for _, src := range s.sources {
		if follow && src.pipe && len(s.sources) > 1 {
			return fmt.Errorf("%s is a pipe, and a wait for it would hold up the other logs; follow it alone", src.name)
		}
		src.since, src.follow, src.caveats = s.Since, follow, &s.caveats
	}
	return err
}

func (s *stream) close() {
	for _, src := range s.sources {
		src.close()
	}
}

// drain visits the wanted records that the logs have now, and the gaps among them.
func (s *stream) drain(visit func(*Entry) error) error {
	for due := s.sources; ; {
		for _, src := range due {
			if err := s.advance(src); err != nil {
				return err
			}
		}
		var first *source
		for _, src := range s.sources {
			if src.ready && (first == nil || src.head.Time.Before(first.head.Time)) {
				first = src
			}
		}
		if first == nil {
			return nil
		}
		if err := visit(&Entry{first.head, first.name}); err != nil {
			return err
		}
		due = []*source{first}
	}
}

// advance finds a log's next wanted record.
func (s *stream) advance(src *source) error {
	for src.ready = false; !src.ready; s.records++ {
		record, err := src.next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("cannot read %s: %w", src.name, err)
		}
		src.ready = s.admits(&record, src.head.Time, &s.caveats)
		src.head = record
	}
	return nil
}
