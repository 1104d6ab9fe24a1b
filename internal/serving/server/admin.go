package server

import (
	"slices"

	"go.uber.org/zap"

	"stockgate/internal/engine"
	"stockgate/internal/serving/admin"
	"stockgate/internal/serving/monitor"
)

// startAdmin opens the admin listener, if there is to be one. It needs the rest of the server in place.
func (s *Server) startAdmin() (err error) {

	if s.cfg.Admin == "" {
		return nil
	}
	if s.admin, err = admin.Listen(s.cfg.Admin, s.monitor, s, s.log); err == nil {
		s.log.Info("admin listening", zap.String("address", s.admin.Addr()))
	}
	return err
}

// Status implements monitor.Source.
func (s *Server) Status() monitor.Status {
	status := monitor.Status{Rules: s.inForce.Load().AllRules(), Draining: s.drain.Begun(),
		DatabaseUp:  !slices.ContainsFunc(s.ports, func(p port) bool { return !p.Up() }),
		Connections: int(s.open.Load()), ConnectionLimit: s.cfg.Limits.Connections,
		OwnConnections: s.pool.Connections(), OwnConnectionLimit: s.cfg.Limits.OwnConnections,
		AuditLost: s.audit.Lost()}
	if s.locks.started.Load() {
		status.Store, status.StoreUp, status.Peers = s.cfg.Locks.Store, s.locks.manager().Healthy(), !s.locks.manager().Alone()
	}
	return status
}

// Turns implements monitor.Source.
func (s *Server) Turns() (all []monitor.Turn) {
	s.engine.Turns(func(t *engine.Turn, waits bool) {
		turn := monitor.Turn{Rule: t.Rule.Name(), Key: t.Row.Key.Texts(), Waiters: 1}
		if h := t.Holder; !waits {
			turn.Waiters, turn.Holder = 0, &monitor.Holder{Account: h.Account, Client: h.Client, Connection: h.Connection, Since: t.Start}
		}
		all = append(all, turn)
	})
	return all
}
