// Package zookeeper is the lock store on ZooKeeper. Under the URL's path it keeps:
//
//	leases/KEY          the holder, the line of waiters, and a deadline
//	leases/KEY/session  an ephemeral node of the holder's session
//	marks/KEY           a value and a deadline
//	clock               written to learn the server's time
//
// A lease ends at its deadline or with its holder's session, whichever is first.
// The session alone would not do, since a server keeps one for 4 s at the least.
// Each KEY also has a child that tells it from earlier nodes of that name; see node.
package zookeeper

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"

	"stockgate/internal/common/config"
	"stockgate/lockmgr"
)

// Store implements lockmgr.Store.
type Store struct {
	client                         *client
	acl                            []zk.ACL
	root, leases, marks, clockPath string
	watches                        watches
}

// New returns a store on an ensemble. It does not wait for it.
func New(ensemble config.ZooKeeper) *Store {
	s := &Store{
		client: &client{ensemble: ensemble}, acl: zk.WorldACL(zk.PermAll), root: ensemble.Path,
		leases: ensemble.Path + "/leases", marks: ensemble.Path + "/marks", clockPath: ensemble.Path + "/clock",
	}
	if ensemble.User != "" {
		s.acl = zk.DigestACL(zk.PermAll, ensemble.User, ensemble.Password)
	}
	return s
}

// Close implements lockmgr.Store. It ends the session, and with it any lease that was not released.
func (s *Store) Close() { s.client.close() }

// Check tests the right to read, write and create where the store will.
func (s *Store) Check(ctx context.Context) error {
	return s.client.do(ctx, func(c *connection) error {
		for _, wanted := range []string{s.leases, s.marks, s.clockPath} {
			if err := s.checkNode(c, wanted); err != nil {
				return err
			}
		}
		return nil
	})
}

// checkNode tries a transaction whose last step must fail, so that nothing changes.
// If the node does not exist yet, it tries the nearest one above it.
func (s *Store) checkNode(c *connection, wanted string) error {
	at := wanted
	_, _, err := c.Get(at)
	for errors.Is(err, zk.ErrNoNode) && at != "/" {
		at = path.Dir(at)
		_, _, err = c.Get(at)
	}
	if err != nil {
		return fmt.Errorf("read %s: %w", at, err)
	}
	probe := path.Join(at, string(lockmgr.KeyOf(time.Now().String())))
	var steps transaction
	if at == wanted {
		steps = append(steps, &zk.SetDataRequest{Path: at, Version: anyVersion})
	}
	steps = append(steps, &zk.CreateRequest{Path: probe, Acl: s.acl}, &zk.CheckVersionRequest{Path: probe, Version: 1})
	if _, err := c.Multi(steps...); err != nil && !errors.Is(err, zk.ErrBadVersion) {
		return fmt.Errorf("write in %s: %w", at, err)
	}
	return nil
}

// makeNodes creates the store's fixed nodes and those above them.
func (s *Store) makeNodes(c *connection) error {
	var paths []string
	above := ""
	for name := range strings.SplitSeq(s.root[1:], "/") {
		above += "/" + name
		paths = append(paths, above)
	}
	for _, at := range append(paths, s.leases, s.marks, s.clockPath) {
		// Look first: to create needs a right on the parent even if the node is there.
		exists, _, err := c.Exists(at)
		if err == nil && !exists {
			_, err = c.Create(at, nil, zk.FlagPersistent, s.acl)
		}
		if err != nil && !errors.Is(err, zk.ErrNodeExists) {
			return fmt.Errorf("create %s: %w", at, err)
		}
	}
	return nil
}
