package stores_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"stockgate/lockmgr"
)

func TestWritersLeaseOutlastsTheProxyThatTookIt(t *testing.T) {
	onServers(t, func(t *testing.T, s site) {
		first, second := s.manager(t, time.Hour), s.manager(t, time.Hour)
		claim := func(ctx context.Context, m *lockmgr.Manager, server string) error {
			return lockmgr.NewWriter(func() *lockmgr.Manager { return m }).Claim(ctx, "cluster", server)
		}
		for _, m := range []*lockmgr.Manager{second, first} {
			if err := claim(t.Context(), m, "a"); err != nil {
				t.Fatal(err)
			}
		}
		third := s.manager(t, time.Hour)
		first.Close(t.Context())
		second.Close(t.Context())
		brief, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
		defer cancel()
		if err := claim(brief, third, "b"); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("another node did not wait for the lease: %v", err)
		}
		if err := claim(t.Context(), third, "b"); err != nil {
			t.Errorf("another node did not get the lease once it had run out: %v", err)
		}
	})
}
