package evidence_test

import (
	"testing"
	"testing/synctest"
	"time"

	"stockgate/internal/common/number"
	"stockgate/internal/engine/internal/evidence"
	"stockgate/lockmgr/local"
	"stockgate/rules"
)

func move(from rules.RowRead, delta int64) *rules.Change {
	return &rules.Change{Rule: from.Rule, Row: from.Row, Verdict: rules.Verdict{Base: from.Value, Delta: number.Int(delta)}}
}

func TestSQLIsUnfamiliarOnlyOncePurchasesAreKnown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const feed = "UPDATE stock SET qty = ? WHERE sku = ?"
		w := pooled()
		before := look(w, feed).Unfamiliar
		w.Moved(move(stock(0, 10), -1), purchase)
		if after, own := look(w, feed).Unfamiliar, look(w, purchase).Unfamiliar; before || !after || own {
			t.Errorf("a feed before a purchase: %v, after it: %v, the purchase itself: %v; want false, true, false", before, after, own)
		}
	})
}

func TestOnlyAnotherConnectionsReturnIsARefill(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := pooled()
		w.Moved(move(stock(0, 10), +5), "")
		if own, other := look(w, purchase).RefilledAt, look(connect(w.Client), purchase).RefilledAt; !own.IsZero() || !other.Equal(time.Now()) {
			t.Errorf("refilled at %v for the writer and %v for another, want never and now", own, other)
		}
	})
}

func TestWhatAnotherProxyLearnsFromTheStore(t *testing.T) {
	for name, test := range map[string]struct {
		mode    rules.Mode
		account string
		want    evidence.Stored
	}{
		"auto shares the reader and what it took from": {rules.Auto, "app", evidence.Stored{Elsewhere: true, TakenFrom: number.Int(10)}},
		"another account has not read elsewhere":       {rules.Lock, "feed", evidence.Stored{TakenFrom: number.Int(10)}},
		"rewrite shares nothing":                       {rules.Rewrite, "app", evidence.Stored{}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				store, read := local.New(), stock(0, 10)
				read.Rule = &rules.Rule{Mode: test.mode}
				w := connect(proxyOn(t, store).Client("app", counter, true))
				w.Saw(read, 1)
				w.Moved(move(read, -1), purchase)
				time.Sleep(time.Second)
				if got := proxyOn(t, store).Client(test.account, counter, true).Stored(read); got != test.want {
					t.Errorf("got %+v, want %+v", got, test.want)
				}
			})
		})
	}
}
