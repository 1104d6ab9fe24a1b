package testbed

import (
	"errors"
	"os"
)

var errShared = errors.New("a shared server cannot be stopped or restarted; start one of your own")

// server is what a Database, a Redis and a ZooKeeper have in common.
type server struct {
	program string
	dir     string
	args    []string
	process *process // nil when another process owns the server
}

// Stop ends the server and removes its data. It may be called more than once.
func (s *server) Stop() error {
	if err := s.Crash(); err != nil {
		return err
	}
	return os.RemoveAll(s.dir)
}

// Crash kills the server with SIGKILL, and keeps its folder for Restart.
func (s *server) Crash() error {
	if s.process == nil {
		return errShared
	}
	s.process.kill()
	return nil
}

// Log returns what the server has printed since it last started.
func (s *server) Log() string {
	if s.process == nil {
		return ""
	}
	return s.process.log()
}
