package testbed

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Redis is a running Redis server.
type Redis struct {
	Addr string // 127.0.0.1:port

	program string
	dir     string
	args    []string
	process *process // nil when another process owns the server
}

// StartRedis starts an empty server that saves nothing, unless extraArgs, which
// come last on its command line, say otherwise. ctx bounds only the start.
func StartRedis(ctx context.Context, extraArgs ...string) (*Redis, error) {
	program, err := FindRedis()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "stockgate-redis-")
	if err != nil {
		return nil, err
	}
	r := &Redis{program: program, dir: dir, args: extraArgs}
	err = onFreeAddr(func(addr string) error {
		r.Addr = addr
		return r.launch(ctx)
	})
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	return r, nil
}

// URL is the server's address as locks.url takes it.
func (r *Redis) URL() string { return "redis://" + r.Addr + "/0" }

// Stop ends the server and removes its folder. It may be called more than once.
func (r *Redis) Stop() error {
	if err := r.Crash(); err != nil {
		return err
	}
	return os.RemoveAll(r.dir)
}

// Crash kills the server with SIGKILL.
func (r *Redis) Crash() error {
	if r.process == nil {
		return errShared
	}
	r.process.kill()
	return nil
}

// Restart crashes the server if it still runs, and returns once it is back on
// the same address.
func (r *Redis) Restart() error {
	if err := r.Crash(); err != nil {
		return err
	}
	return r.launch(context.Background())
}

func (r *Redis) launch(ctx context.Context) error {
	args := append([]string{"--bind", "127.0.0.1", "--port", portOf(r.Addr), "--dir", r.dir, "--save", ""}, r.args...)
	server, err := spawn(exec.Command(r.program, args...), filepath.Join(r.dir, "server.log"))
	if err != nil {
		return err
	}
	r.process = server
	// The log, unlike a PING, works whatever password or TLS extraArgs ask for.
	return server.await(ctx, func(context.Context) bool {
		return strings.Contains(server.log(), "Ready to accept connections")
	})
}
