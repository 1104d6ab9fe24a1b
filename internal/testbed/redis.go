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

	server
}

// StartRedis starts an empty server that saves nothing, unless extraArgs, which
// come last on its command line, say otherwise. ctx bounds only the start.
func StartRedis(ctx context.Context, extraArgs ...string) (*Redis, error) {
	return startRedis(ctx, FindRedis, extraArgs)
}

func startRedis(ctx context.Context, find func() (string, error), extraArgs []string) (*Redis, error) {
	program, err := find()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "stockgate-redis-")
	if err != nil {
		return nil, err
	}
	r := &Redis{server: server{program: program, dir: dir, args: extraArgs}}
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
	running, err := spawn(exec.Command(r.program, args...), filepath.Join(r.dir, "server.log"))
	if err != nil {
		return err
	}
	r.process = running
	// The log, unlike a PING, works whatever password or TLS extraArgs ask for.
	return running.await(ctx, func(context.Context) bool {
		return strings.Contains(running.log(), "Ready to accept connections")
	})
}
