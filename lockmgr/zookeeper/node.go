package zookeeper

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/go-zookeeper/zk"
)

const anyVersion = -1

// record is the JSON in the node of a lease or a mark.
type record struct {
	// ID names a child that lasts as long as the node. Each change checks for it,
	// since a node that is deleted and made again repeats its version numbers.
	ID      string    `json:"id"`
	Expires time.Time `json:"expires"`

	Holder string        `json:"holder,omitempty"`
	Line   []string      `json:"line,omitempty"`
	Asks   int64         `json:"asks,omitempty"`
	Length time.Duration `json:"length,omitempty"`
	// Claimed is set if the holder has made its ephemeral node. One that was passed the lease has not yet.
	Claimed bool `json:"claimed,omitempty"`

	Value string `json:"value,omitempty"`
}

// node is a record as it was read. Its ID is empty if there was none.
type node struct {
	record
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
	if json.Unmarshal(data, &n.record) != nil || n.ID == "" {
		return n, fmt.Errorf("%s was not written by stockgate; delete it, or use another path", path)
	}
	n.version, n.hasSession = stat.Version, stat.NumChildren > 1
	return n, nil
}

func (n node) live(now serverTime) bool {
	return now.earliest.Before(n.Expires) && n.Claimed == n.hasSession
}

// edit is what becomes of a node.
type edit uint8

const (
	keep edit = iota
	write
	remove
)

// update applies change to a node's record, which is empty if it has expired, and returns the
// result. It starts again whenever another client changes the node first.
func (s *Store) update(ctx context.Context, c *connection, path string, change func(*record, serverTime) edit) (record, serverTime, error) {
	for {
		data, stat, err := c.Get(path)
		old, err := decode(path, data, stat, err)
		if err != nil {
			return record{}, serverTime{}, err
		}
		now, err := s.now(c)
		if err != nil {
			return record{}, now, err
		}
		var next record
		if old.live(now) {
			next = old.record
		}
		var steps transaction
		switch what := change(&next, now); {
		case what == write:
			if steps, err = s.writing(old, next, old.live(now)); err != nil {
				return record{}, now, err
			}
		case what == remove && old.ID != "":
			steps, next = removing(old), record{}
		default:
			return next, now, nil
		}
		if err := ctx.Err(); err != nil { // the caller has left, and may have sent a later change
			return record{}, now, err
		}
		switch err = steps.commit(c); {
		case errors.Is(err, zk.ErrNoNode) && old.ID == "":
			if err := s.makeNodes(c); err != nil {
				return record{}, now, err
			}
		case !errors.Is(err, zk.ErrNoNode) && !errors.Is(err, zk.ErrNodeExists) && !errors.Is(err, zk.ErrBadVersion) && !errors.Is(err, zk.ErrNotEmpty):
			return next, now, err
		}
	}
}

func (n node) sessionPath() string { return n.path + "/session" }

func (s *Store) writing(old node, next record, wasLive bool) (steps transaction, err error) {
	if next.ID = old.ID; next.ID == "" {
		next.ID = rand.Text()
	}
	data, err := json.Marshal(next)
	if old.ID == "" {
		steps.create = []*zk.CreateRequest{{Path: old.path, Data: data, Acl: s.acl}, {Path: old.path + "/" + next.ID, Acl: s.acl}}
	} else {
		steps.check = &zk.CheckVersionRequest{Path: old.path + "/" + old.ID, Version: anyVersion}
		steps.set = &zk.SetDataRequest{Path: old.path, Data: data, Version: old.version}
	}
	if wasLive && old.Claimed && next.Claimed && old.Holder == next.Holder {
		steps.lastCheck = &zk.CheckVersionRequest{Path: old.sessionPath(), Version: anyVersion}
		return steps, err
	}
	if old.hasSession {
		steps.remove = []*zk.DeleteRequest{{Path: old.sessionPath(), Version: anyVersion}}
	}
	if next.Claimed {
		steps.create = append(steps.create, &zk.CreateRequest{Path: old.sessionPath(), Acl: s.acl, Flags: zk.FlagEphemeral})
	}
	return steps, err
}

func removing(old node) (steps transaction) {
	if old.hasSession {
		steps.remove = []*zk.DeleteRequest{{Path: old.sessionPath(), Version: anyVersion}}
	}
	steps.remove = append(steps.remove,
		&zk.DeleteRequest{Path: old.path + "/" + old.ID, Version: anyVersion}, &zk.DeleteRequest{Path: old.path, Version: old.version})
	return steps
}

// transaction is steps that take effect together or not at all, in the order of the fields.
type transaction struct {
	check     *zk.CheckVersionRequest
	set       *zk.SetDataRequest
	remove    []*zk.DeleteRequest
	create    []*zk.CreateRequest
	lastCheck *zk.CheckVersionRequest
}

func (t transaction) commit(c *connection) error {
	var steps []any // as the library takes them
	if t.check != nil {
		steps = append(steps, t.check)
	}
	if t.set != nil {
		steps = append(steps, t.set)
	}
	for _, step := range t.remove {
		steps = append(steps, step)
	}
	for _, step := range t.create {
		steps = append(steps, step)
	}
	if t.lastCheck != nil {
		steps = append(steps, t.lastCheck)
	}
	_, err := c.Multi(steps...)
	return err
}
