package e2e

import (
	"context"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest"

	"stockgate/internal/common/config"
	"stockgate/internal/serving/server"
	"stockgate/internal/testbed"
)

// scriptProxy is a proxy inside the test's own process, which is cheap enough to
// give every run of every script its own.
type scriptProxy struct {
	addr, auditPath string
	stop            func() error // may be called more than once
}

func startScriptProxy(t *testing.T, spec testbed.ProxyConfig) (*scriptProxy, error) {
	dir := t.TempDir()
	configPath, auditPath := filepath.Join(dir, "config.yaml"), filepath.Join(dir, "audit.jsonl")
	if err := os.WriteFile(configPath, []byte(spec.YAML(auditPath)), 0o600); err != nil {
		return nil, err
	}
	cfg, err := config.Load(configPath)
	if err != nil {
		return nil, err
	}
	running, err := server.Start(t.Context(), cfg, zaptest.NewLogger(t, zaptest.Level(zap.InfoLevel)))
	if err != nil {
		return nil, err
	}
	stop := sync.OnceValue(func() error {
		ctx, cancel := context.WithTimeout(context.Background(), *scriptPatience)
		defer cancel()
		return running.Shutdown(ctx)
	})
	t.Cleanup(func() { _ = stop() }) // a run that has not failed already checks the error itself
	return &scriptProxy{addr: running.Addr(), auditPath: auditPath, stop: stop}, nil
}
