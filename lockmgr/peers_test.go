package lockmgr_test

import (
	"testing"
	"time"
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

func TestANoticeReachesOtherProxiesAndExpires(t *testing.T) {
	withProxies(t, func(t *testing.T, a, b, _ proxy) {
		a.Announce("tea")
		if !b.Announced("tea") || b.Announced("jam") {
			t.Fatalf("tea: %v, jam: %v", b.Announced("tea"), b.Announced("jam"))
		}
		time.Sleep(2 * time.Minute)
		if b.Announced("tea") {
			t.Fatal("the notice is still up")
		}
	})
}
