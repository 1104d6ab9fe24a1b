package e2e

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"stockgate/internal/testbed"
)

// BenchmarkBrowsingLastUnit has 100 connections read a product with one unit left, one with ample stock and
// one that no rule protects, by turns. An iteration is a second of each, from proxies that have just started.
func BenchmarkBrowsingLastUnit(b *testing.B) {
	for _, db := range testbed.Databases(b) {
		for _, proxies := range []int{1, 3} {
			b.Run(fmt.Sprintf("%s/proxies=%d", db.Flavor, proxies), func(b *testing.B) {
				shop := openBrowsingShop(b, db, 100_000).protect(proxies, browsingDedicated, "")
				_, err := shop.direct.Exec("UPDATE stock SET qty = 1 WHERE id = 1")
				must(b, err)
				var last, ample, plain float64
				var slowest time.Duration
				for b.Loop() {
					rate, longest := shop.readRate("stock", 1)
					last, slowest = last+rate, max(slowest, longest)
					rate, _ = shop.readRate("stock", 2)
					ample += rate
					rate, _ = shop.readRate("plain", 2)
					plain += rate
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(last/ample, "last/ample")
				b.ReportMetric(ample/plain, "ample/plain")
				b.ReportMetric(slowest.Seconds()*1000, "slowest-ms")
			})
		}
	}
}

func (s *browsingShop) readRate(table string, id int) (perSecond float64, slowest time.Duration) {
	const readers = 100
	var reads atomic.Int64
	start, longest := sync.OnceValue(time.Now), make([]time.Duration, readers)
	s.crowd(readers, func(i int, v browsingVisitor) error {
		for time.Since(start()) < time.Second {
			sent := time.Now()
			if _, err := v.look(table, id); err != nil {
				return err
			}
			longest[i] = max(longest[i], time.Since(sent))
			reads.Add(1)
		}
		return nil
	})
	return float64(reads.Load()) / time.Since(start()).Seconds(), slices.Max(longest)
}

// BenchmarkBrowsingNineToOne has 90 lookers and 10 buyers on one row with ample stock.
// An iteration is 500 attempts to buy, with no pause for anybody.
func BenchmarkBrowsingNineToOne(b *testing.B) {
	for _, db := range testbed.Databases(b) {
		for _, mode := range []string{"direct", "auto", "lock", "rewrite"} {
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
