package lockmgr_test

import (
	"testing"
	"time"

	"stockgate/internal/common/number"
	"stockgate/lockmgr"
)

func TestProxiesFindEachOther(t *testing.T) {
	withProxies(t, func(t *testing.T, a, b, c proxy) {
		a.Join()
		time.Sleep(time.Minute)
		if !a.Alone() {
			t.Fatal("the only proxy has company")
		}
		b.Join()
		c.Join()
		for range 240 {
			if a.Alone() || b.Alone() || c.Alone() {
				t.Fatalf("alone: %v %v %v", a.Alone(), b.Alone(), c.Alone())
			}
			time.Sleep(250 * time.Millisecond)
		}

		a.Close(t.Context())
		c.link.hung.Store(true)
		time.Sleep(30 * time.Second)
		if !b.Alone() || !c.Alone() {
			t.Fatalf("after one has left and one has lost the store, alone: %v %v", b.Alone(), c.Alone())
		}
		c.link.hung.Store(false)
		time.Sleep(15 * time.Second)
		if b.Alone() || c.Alone() {
			t.Fatalf("with the store back, alone: %v %v", b.Alone(), c.Alone())
		}
	})
}

func TestMarksReachOtherProxiesAndExpire(t *testing.T) {
	withProxies(t, func(t *testing.T, a, b, _ proxy) {
		tea, jam := lockmgr.KeyOf("tea"), lockmgr.KeyOf("jam")
		a.Raise([]lockmgr.Mark{{Key: tea, Value: number.Int(7), Life: time.Minute}}, true)
		a.Raise([]lockmgr.Mark{{Key: jam, Value: number.Int(1), Life: time.Hour}}, false)
		if got := b.Marks([]lockmgr.Key{tea, jam}); got[0] != number.Int(7) || !got[1].IsNull() {
			t.Fatalf("at once the marks are %v", got)
		}
		a.Close(t.Context())
		time.Sleep(2 * time.Minute)
		if got := b.Marks([]lockmgr.Key{tea, jam}); !got[0].IsNull() || got[1] != number.Int(1) {
			t.Fatalf("after a close and two minutes the marks are %v", got)
		}
	})
}
