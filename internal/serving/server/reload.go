package server

import (
	"context"
	"errors"

	"go.uber.org/zap"

	"stockgate/internal/common/config"
)

// Reload checks a configuration and puts its rules in force. A connection with
// a section or a protected write in flight keeps the old rules until that ends.
func (s *Server) Reload(ctx context.Context, cfg *config.Config) error {
	if err := s.replaceRules(ctx, cfg); err != nil {
		s.RejectReload()
		return err
	}
	s.declare(cfg)
	s.monitor.Reloaded(true)
	if keys := s.cfg.NeedRestart(cfg); keys != nil {
		s.log.Warn("some changes need a restart", zap.Strings("keys", keys))
	}
	return nil
}

// declare notes the rules in force. It reaches the lock store, and any other proxies, before the first buyer has to.
func (s *Server) declare(cfg *config.Config) {
	s.inForce.Store(cfg)
	for _, rule := range cfg.AllRules() {
		if rule.ByRoom() {
			s.locks.manager().Join()
		} else if rule.TakesTurns() {
			s.locks.manager()
		}
	}
	s.monitor.Declare(cfg.AllRules())
}

func (s *Server) replaceRules(ctx context.Context, cfg *config.Config) error {
	if cfg.ServesMySQL != s.cfg.ServesMySQL || cfg.ServesRedis != s.cfg.ServesRedis {
		return errors.New("the file adds or removes the listener for MySQL or for Redis, which needs a restart")
	}
	if cfg.ServesMySQL {
		if err := s.mysqlRules.Replace(ctx, cfg); err != nil {
			return err
		}
	}
	if cfg.ServesRedis {
		s.redis.Reload(cfg)
	}
	return nil
}

// RejectReload counts a reload that failed, as when its file could not be read. Reload counts its own failures.
func (s *Server) RejectReload() { s.monitor.Reloaded(false) }
