package e2e

import (
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"stockgate/internal/testbed"
)

// BenchmarkBrowsingReaders has 100 connections read one row, of a table in lock mode
// and of its unprotected twin, by turns and through one proxy. An iteration is half
// a second of each. The first includes the time that the proxy takes to see browsing.
func BenchmarkBrowsingReaders(b *testing.B) {
	for _, db := range testbed.Databases(b) {
		b.Run(string(db.Flavor), func(b *testing.B) {
			shop := openBrowsingShop(b, db, 1000).protect(1, browsingDedicated, "")
			var protected, plain float64
			for b.Loop() {
				protected += shop.readRate("stock")
				plain += shop.readRate("plain")
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(protected/float64(b.N), "protected-reads/s")
			b.ReportMetric(plain/float64(b.N), "plain-reads/s")
			b.ReportMetric(protected/plain, "ratio")
		})
	}
}

func (s *browsingShop) readRate(table string) float64 {
	const readers, span = 100, 500 * time.Millisecond
	var reads atomic.Int64
	start := sync.OnceValue(time.Now)
	s.crowd(readers, func(_ int, v browsingVisitor) error {
		for time.Since(start()) < span {
			if _, err := v.look(table, 1); err != nil {
				return err
			}
			reads.Add(1)
		}
		return nil
	})
	return float64(reads.Load()) / time.Since(start()).Seconds()
}

// BenchmarkBrowsingNineToOne has 90 lookers and 10 buyers on one row with ample stock.
// An iteration is 500 attempts to buy, with no pause for anybody.
func BenchmarkBrowsingNineToOne(b *testing.B) {
	for _, db := range testbed.Databases(b) {
		for _, mode := range []string{"direct", "lock", "rewrite"} {
			b.Run(string(db.Flavor)+"/"+mode, func(b *testing.B) {
				shop := openBrowsingShop(b, db, 1_000_000)
				if mode != "direct" {
					shop.protect(1, browsingDedicated+", mode: "+mode, "")
				}
				var sold, refused int64
				var looks []time.Duration
				for b.Loop() {
					tally := shop.rush(10, 500)
					sold, refused = sold+tally.sold.Load(), refused+tally.refused.Load()
					looks = append(looks, slices.Concat(tally.looks...)...)
				}
				slices.Sort(looks)
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(100*float64(refused)/float64(sold+refused), "%refused")
				b.ReportMetric(float64(sold)/b.Elapsed().Seconds(), "sold/s")
				b.ReportMetric(float64(int64(shop.left(1))+sold-1_000_000), "lost-updates")
				b.ReportMetric(looks[len(looks)*99/100].Seconds()*1000, "look-p99-ms")
			})
		}
	}
}
