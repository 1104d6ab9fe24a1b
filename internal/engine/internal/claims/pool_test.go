package claims_test

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"stockgate/internal/engine/internal/claims"
	"stockgate/rules"
)

func TestWhichRowAPoolsOrderClaims(t *testing.T) {
	type event func(*claims.Pool)
	read := func(row rules.Row) event {
		return func(p *claims.Pool) { p.Saw(rules.RowRead{Rule: &rules.Rule{Hold: hold}, Row: row}) }
	}
	take, takeFirst := func(p *claims.Pool) { p.Took(true) }, func(p *claims.Pool) { p.Took(false) }
	pause := func(d time.Duration) event { return func(*claims.Pool) { time.Sleep(d) } }
	for name, test := range map[string]struct {
		events []event
		want   []rules.Row
	}{
		"it claims the one row that was read":   {[]event{read(tea), read(tea), pause(2 * hold)}, []rules.Row{tea}},
		"it claims none after over 2 × hold":    {[]event{read(tea), pause(2*hold + 1)}, nil},
		"it claims none of several rows":        {[]event{read(jam), read(tea), read(tea)}, nil},
		"an old read of another is no bar":      {[]event{read(jam), pause(2*hold + 1), read(tea)}, []rules.Row{tea}},
		"it claims none after the take":         {[]event{read(tea), take}, nil},
		"it claims none if the take came first": {[]event{read(tea), read(tea), takeFirst}, nil},
		"each take leaves the other reads":      {[]event{read(tea), read(tea), take}, []rules.Row{tea}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var pool claims.Pool
				for _, event := range test.events {
					event(&pool)
				}
				got := pool.Basket(&rules.Rule{Hold: hold})
				if !slices.EqualFunc(got, test.want, func(read rules.RowRead, row rules.Row) bool { return read.Row == row }) {
					t.Errorf("got %v, want %v", got, test.want)
				}
			})
		})
	}
}

func TestATakeOnAnotherConnection(t *testing.T) {
	pool := &claims.Pool{}
	for name, test := range map[string]struct {
		orderedBy, takenBy *claims.Pool
		want               outcome
	}{
		"it ends a claim of its pool":         {pool, pool, accepted},
		"it leaves another pool's claim":      {pool, &claims.Pool{}, reserved},
		"it leaves a dedicated buyer's claim": {nil, nil, reserved},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newShop(2)
				s.order.Pool = test.orderedBy
				s.mustOrder(t, s.buyer(), accepted)
				other := s.buyer()
				other.Take(tea, test.takenBy)
				s.left.Add(-1)
				other.EndTxn(true)
				s.mustOrder(t, s.buyer(), test.want)
			})
		})
	}
}

func TestOnlyAPoolsConnectionHasSeveralClaimsOnARow(t *testing.T) {
	for name, test := range map[string]struct {
		pool *claims.Pool
		want outcome
	}{
		"a dedicated buyer's second order replaces the first": {nil, accepted},
		"a pool's second order is another buyer's":            {&claims.Pool{}, reserved},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newShop(1)
				s.order.Pool = test.pool
				conn := s.buyer()
				s.mustOrder(t, conn, accepted)
				s.mustOrder(t, conn, test.want)
			})
		})
	}
}
