package proxy

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"strconv"
	"time"

	"stockgate/internal/serving/wire"
	"stockgate/proxy/internal/backend"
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
func (s *sharedReads) fetch(st *statement, timeout time.Duration, take taker, query func(taker) error) (err error) {
	if !st.plan.Read.Shareable || !st.txn.Plain() || st.ownCursor || !st.backend.SettingsKnown {
		return query(take)
	}
	job, led := &sharedRead{}, false
	cause := s.share(st.waits.during, st.sameEffect(st.values()), job, timeout, func(jobs []*sharedRead, done func()) {
		led = true
		err = leadReads(st, jobs, done, take, query)
	})
	switch {
	case cause != nil:
		return cause
	case led:
		return err
	case job.result == nil:
		return query(take)
	}
	st.backend.AdoptRead(job.result.rows)
	st.end = job.result.end.Clone()
	return job.result.replay(take)
}

// leadReads keeps a small result before its own client gets any of it, so that a slow client holds up nobody else.
func leadReads(st *statement, jobs []*sharedRead, done func(), take taker, query func(taker) error) error {
	kept, alone := &sharedResult{}, len(jobs) == 1
	err := query(func(part wire.Part, packet []byte) error {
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
	if backend.Fatal(err) != nil {
		return err
	}
	if !alone && err == nil && st.end.Warnings == 0 && kept.size <= sharedBytes {
		kept.end = st.end.Clone()
		for _, job := range jobs {
			job.result = kept
		}
	}
	done()
	return cmp.Or(kept.replay(take), err)
}

// values is equal for two executions of a plan with the same text and parameters.
func (st *statement) values() string {
	if st.prepared == nil {
		return string(st.Text)
	}
	values := append(binary.AppendUvarint(nil, uint64(len(st.Text))), st.Text...)
	for _, param := range st.execute.Params {
		values = strconv.AppendBool(strconv.AppendBool(append(values, param.Type.Code), param.Type.Unsigned), param.Null)
		values = append(binary.AppendUvarint(values, uint64(len(param.Value))), param.Value...)
	}
	return string(values)
}
