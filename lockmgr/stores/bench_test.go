package stores_test

import (
	"fmt"
	"testing"
	"time"

	"stockgate/internal/testbed"
	"stockgate/lockmgr"
)

// BenchmarkStores measures the locks alone, with MySQL at its default durability.
func BenchmarkStores(b *testing.B) {
	db := must[*testbed.Database](b)(testbed.StartDatabase(b.Context(), testbed.MySQL))
	b.Cleanup(func() { _ = db.Stop() })
	sites := map[string]func(testing.TB) site{
		"mysql": func(t testing.TB) site { return tableSite(t, db) },
		"redis": redisSite,
	}
	for name, newSite := range sites {
		for _, proxies := range []int{1, 3} {
			b.Run(fmt.Sprintf("%s/hot_row/proxies=%d", name, proxies), func(b *testing.B) {
				benchmarkHotRow(b, newSite(b), proxies)
			})
		}
		b.Run(name+"/distinct_rows", func(b *testing.B) {
			m := newSite(b).manager(b, 10*time.Second)
			b.ResetTimer()
			visit(b, m, int64(b.N))
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "locks/s")
		})
	}
}

func benchmarkHotRow(b *testing.B, s site, proxies int) {
	managers := make([]*lockmgr.Manager, proxies)
	for i := range managers {
		managers[i] = s.manager(b, 10*time.Second)
	}
	b.ResetTimer()
	grants := sell(b, managers, int64(b.N), time.Millisecond)
	var total int64
	least := grants[0].Load()
	for i := range grants {
		total, least = total+grants[i].Load(), min(least, grants[i].Load())
	}
	b.ReportMetric(float64(total)/b.Elapsed().Seconds(), "sections/s")
	b.ReportMetric(100*float64(least)/float64(total), "%least-share")
}
