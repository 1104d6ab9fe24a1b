package proxy

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"sync"

	"stockgate/internal/serving/wire"
	"stockgate/rules/rewrite"
)

// sharedBytes is the largest result that one connection hands to others.
const sharedBytes = 64 << 10

// sharedRead is a read under autocommit that may get its result from an identical one, which is sent after it has arrived.
type sharedRead struct {
	// result stays nil if the read is to run by itself.
	result *sharedResult
}

type sharedResult struct {
	parts   []wire.Part
	packets [][]byte
	end     reply
	size    int
}

// fetch runs the read and hands each packet but the last to take.
func (k *capture) fetch(query rewrite.Query) (reply, error) {
	if !k.plan.Read.Shareable || !k.txn.Plain() || k.ownCursor {
		return k.fetchOwn(query, k.take)
	}
	key, job := k.sameEffect(k.values()), &sharedRead{}
	led, cause := k.server.reads.enter(k.conn, key, job, k.rules.cfg.Locks.Hold)
	switch {
	case cause != nil:
		return interrupted(cause)
	case led != nil:
		return k.fetchForAll(query, key, led)
	case job.result == nil:
		return k.fetchOwn(query, k.take)
	}
	rows := 0
	for i, packet := range job.result.packets {
		if err := k.take(job.result.parts[i], packet); err != nil {
			return reply{}, err
		} else if job.result.parts[i] == wire.PartRow {
			rows++
		}
	}
	k.backend.AdoptRead(rows)
	return job.result.end.Clone(), nil
}

// fetchForAll keeps a small result before its own client gets any of it, so that a slow client holds up nobody else.
func (k *capture) fetchForAll(query rewrite.Query, key sameEffect, led *batch[sharedRead]) (reply, error) {
	finish := sync.OnceFunc(func() {
		k.server.reads.finish(key, led)
		led.release()
	})
	defer finish()
	kept, alone := &sharedResult{}, len(led.members) == 1
	replay := func() (err error) {
		for i := 0; i < len(kept.packets) && err == nil; i++ {
			err = k.take(kept.parts[i], kept.packets[i])
		}
		return err
	}
	end, err := k.fetchOwn(query, func(part wire.Part, packet []byte) error {
		switch kept.size += len(packet); {
		case kept.size <= sharedBytes/8 && alone: // which fits in the client's buffer
		case kept.size <= sharedBytes && !alone:
			kept.parts, kept.packets = append(kept.parts, part), append(kept.packets, bytes.Clone(packet))
			return nil
		default:
			finish()
			if err := replay(); err != nil {
				return err
			}
			kept.packets = nil
		}
		return k.take(part, packet)
	})
	if err != nil {
		return end, err
	}
	if !alone && end.Err == nil && end.Warnings == 0 && kept.size <= sharedBytes {
		kept.end = end.Clone()
		for _, m := range led.members {
			m.job.result = kept
		}
	}
	finish()
	return end, replay()
}

func (k *capture) fetchOwn(query rewrite.Query, take func(wire.Part, []byte) error) (reply, error) {
	command, failed, err := k.start(query, k.changed)
	if err != nil || failed.Err != nil {
		return failed, err
	}
	k.backend.Ran(k.verb)
	k.txn.NoteRead(k.form.ForUpdate)
	return k.backend.Consume(command, take)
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
