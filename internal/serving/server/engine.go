package server

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"stockgate/internal/common/audit"
	"stockgate/internal/engine"
	"stockgate/lockmgr"
	"stockgate/lockmgr/stores"
)

// closeTimeout bounds the release of leases at shutdown; they expire anyway.
const closeTimeout = 3 * time.Second

// locks leaves the store untouched until a rule needs it.
type locks struct {
	store   lockmgr.Store
	manager func() *lockmgr.Manager
	started atomic.Bool
}

func (s *Server) openEngine() (err error) {
	if s.audit, err = audit.Open(s.cfg.Audit, s.log); err != nil {
		return err
	}
	l := &s.locks
	if l.store, err = stores.Open(s.cfg.Locks, s.pool); err != nil {
		return err
	}
	l.manager = sync.OnceValue(func() *lockmgr.Manager {
		l.started.Store(true)
		return lockmgr.New(l.store, lockmgr.Options{Lease: s.cfg.Locks.Lease, Log: s.log, OnStoreError: s.monitor.StoreError})
	})
	s.engine = engine.New(engine.Options{Locks: l.manager, Store: s.cfg.Locks.Store, Hold: s.cfg.Locks.Hold, Emit: s.emit, Unlocked: s.monitor.UnlockedRead})
	return nil
}

// emit gives a record to the metrics and to the audit log, so that the two agree.
func (s *Server) emit(r *audit.Record) {
	s.audit.Write(r)
	s.monitor.Record(r)
	switch r.Kind {
	case audit.Late:
		s.log.Warn("a refusal came too late: its request has saved rows that no rollback undoes, so look for an order with no stock",
			zap.String("rule", r.Rule), zap.Strings("key", r.Key), zap.String("reason", r.Reason), zap.Strings("tables", r.Tables),
			zap.String("account", r.Account), zap.String("client", r.Client))
	case audit.Learnt:
		s.log.Warn("a client writes from reads on its other connections, so it counts as pooled while that goes on; set connections in the rule to settle that",
			zap.String("rule", r.Rule), zap.String("account", r.Account), zap.String("client", r.Client))
	}
}

func (s *Server) closeEngine() {
	if !s.locks.started.Load() {
		s.locks.store.Close()
		return
	}
	s.engine.Leave()
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	s.locks.manager().Close(ctx)
}
