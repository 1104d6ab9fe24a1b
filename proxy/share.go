package proxy

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"time"

	"stockgate/internal/serving/wire"
)

// sharedBytes is the largest result that one connection hands to others.
const sharedBytes = 64 << 10

// taker gets each packet of a reply but the last.
type taker = func(wire.Part, []byte) error

// sharedReads lets identical reads share a query.
type sharedReads struct {
	batches[sameEffect, sharedRead]
}

// sharedRead is a read under autocommit that may get its result from an identical one, which is sent after it has arrived.
type sharedRead struct {
	// result stays nil if the read is to run by itself.
	result *sharedResult
}

type sharedResult struct {
	parts      []wire.Part
	packets    [][]byte
	end        reply
	size, rows int
}

func (r *sharedResult) replay(take taker) error {
	for i, packet := range r.packets {
		if err := take(r.parts[i], packet); err != nil {
			return err
		}
	}
	return nil
}

// fetch hands the read's packets to take. They come from another connection, or else from query, which runs it on its own.
func (s *sharedReads) fetch(st *statement, timeout time.Duration, take taker, query func(taker) (reply, error)) (end reply, err error) {
	if !st.plan.Read.Shareable || !st.txn.Plain() || st.ownCursor {
		return query(take)
	}
	job, led := &sharedRead{}, false
	cause := s.share(st.waits.during, st.sameEffect(st.values()), job, timeout, func(jobs []*sharedRead, done func()) {
		led = true
		end, err = leadReads(jobs, done, take, query)
	})
	switch {
	case cause != nil:
		return interrupted(cause)
	case led:
		return end, err
	case job.result == nil:
		return query(take)
	}
	st.backend.AdoptRead(job.result.rows)
	return job.result.end.Clone(), job.result.replay(take)
}

// leadReads keeps a small result before its own client gets any of it, so that a slow client holds up nobody else.
func leadReads(jobs []*sharedRead, done func(), take taker, query func(taker) (reply, error)) (reply, error) {
	kept, alone := &sharedResult{}, len(jobs) == 1
	end, err := query(func(part wire.Part, packet []byte) error {
		kept.size += len(packet)
		if part == wire.PartRow {
			kept.rows++
		}
		switch {
		case kept.size <= sharedBytes/8 && alone: // which fits in the client's buffer
		case kept.size <= sharedBytes && !alone:
			kept.parts, kept.packets = append(kept.parts, part), append(kept.packets, bytes.Clone(packet))
			return nil
		default:
			done()
			if err := kept.replay(take); err != nil {
				return err
			}
			kept.packets = nil
		}
		return take(part, packet)
	})
	if err != nil {
		return end, err
	}
	if !alone && end.Err == nil && end.Warnings == 0 && kept.size <= sharedBytes {
		kept.end = end.Clone()
		for _, job := range jobs {
			job.result = kept
		}
	}
	done()
	return end, kept.replay(take)
}

// values is equal for two executions of a plan with the same text and parameters.
func (st *statement) values() string {
	if st.prepared == nil {
		return string(st.text)
	}
	values := append(binary.AppendUvarint(nil, uint64(len(st.text))), st.text...)
	for _, param := range st.execute.Params {
		values = fmt.Appendf(values, "%v %t %d:%s", param.Type, param.Null, len(param.Value), param.Value)
	}
	return string(values)
}
