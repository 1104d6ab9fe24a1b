package zookeeper

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"stockgate/lockmgr"

	"github.com/go-zookeeper/zk"
)

const anyVersion = -1

// node is a lease or a mark as it was read, with its JSON. A Claimed lease has an ephemeral child of its holder's session.
type node struct {
	// ID names a child that lasts as long as the node, and is empty if there is no node. Each change
	// checks for it, since a node that is deleted and made again repeats its version numbers.
	ID string `json:"id"`
	lockmgr.Record

	path       string
	version    int32
	hasSession bool
}

func decode(path string, data []byte, stat *zk.Stat, err error) (node, error) {
	n := node{path: path}
	if errors.Is(err, zk.ErrNoNode) {
		return n, nil
	} else if err != nil {
		return n, err
	}
	if json.Unmarshal(data, &n) != nil || n.ID == "" {
		return n, fmt.Errorf("%s was not written by stockgate; delete it, or use another path", path)
	}
	n.version, n.hasSession = stat.Version, stat.NumChildren > 1
	return n, nil
}

func (n node) live(now serverTime) bool {
	return now.earliest.Before(n.Expires) && n.Claimed == n.hasSession
}

// update applies change to a node's record, which is empty if it has expired, and returns the result with
// the latest that the server's time may be. Change reports whether to save the record, which deletes an empty one.
// It starts again whenever another client changes the node first.
func (s *Store) update(ctx context.Context, c *connection, path string, change func(*lockmgr.Record, time.Time) bool) (next lockmgr.Record, at time.Time, _ error) {
	for {
		data, stat, err := c.Get(path)
		old, err := decode(path, data, stat, err)
		if err != nil {
			return next, at, err
		}
		now, err := s.now(c)
		if err != nil {
			return next, at, err
		}
		next, at = lockmgr.Record{}, now.latest
		if old.live(now) {
			next = old.Record
		}
		if !change(&next, at) || next.Expires.IsZero() && old.ID == "" {
			return next, at, nil
		}
		if err := ctx.Err(); err != nil { // the caller has left, and may have sent a later change
			return next, at, err
		}
		switch _, err = c.Multi(s.saving(old, next, old.live(now))...); {
		case errors.Is(err, zk.ErrNoNode) && old.ID == "":
			if err := s.makeNodes(c); err != nil {
				return next, at, err
			}
		case !errors.Is(err, zk.ErrNoNode) && !errors.Is(err, zk.ErrNodeExists) && !errors.Is(err, zk.ErrBadVersion) && !errors.Is(err, zk.ErrNotEmpty):
			return next, at, err
		}
	}
}

// saving returns the steps that put next in old's place, unless that has changed.
func (s *Store) saving(old node, next lockmgr.Record, wasLive bool) (steps transaction) {
	id := cmp.Or(old.ID, rand.Text())
	child, session := old.path+"/"+id, old.path+"/session"
	data, _ := json.Marshal(node{ID: id, Record: next}) // its time is the server's, and so in range
	keepsSession := wasLive && old.Claimed && next.Claimed && old.Holder == next.Holder
	if old.hasSession && !keepsSession {
		steps = append(steps, &zk.DeleteRequest{Path: session, Version: anyVersion})
	}
	switch {
	case next.Expires.IsZero():
		steps = append(steps, &zk.DeleteRequest{Path: child, Version: anyVersion}, &zk.DeleteRequest{Path: old.path, Version: old.version})
	case old.ID == "":
		steps = append(steps, &zk.CreateRequest{Path: old.path, Data: data, Acl: s.acl}, &zk.CreateRequest{Path: child, Acl: s.acl})
	default:
		steps = append(steps, &zk.CheckVersionRequest{Path: child, Version: anyVersion}, &zk.SetDataRequest{Path: old.path, Data: data, Version: old.version})
	}
	if keepsSession {
		steps = append(steps, &zk.CheckVersionRequest{Path: session, Version: anyVersion})
	} else if next.Claimed {
		steps = append(steps, &zk.CreateRequest{Path: session, Acl: s.acl, Flags: zk.FlagEphemeral})
	}
	return steps
}

// transaction is the library's requests, which take effect in order, and together or not at all.
type transaction []any
