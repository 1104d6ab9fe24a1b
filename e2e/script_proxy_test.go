package e2e

import (
	"testing"

	"stockgate/internal/testbed"
)

// scriptProxy is a proxy that one run of a script has to itself.
type scriptProxy struct {
	addr, auditPath string
	stop            func() error // may be called more than once
}

func startScriptProxy(t *testing.T, spec testbed.ProxyConfig) (*scriptProxy, error) {
	p, err := testbed.StartProxy(t.Context(), testbed.ProxyBinary(t), spec)
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() { _ = p.Remove() })
	return &scriptProxy{addr: p.Addr, auditPath: p.AuditPath, stop: p.Stop}, nil
}
