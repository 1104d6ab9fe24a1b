package proxy

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"stockgate/internal/common/shard"
	"stockgate/proxy/internal/backend"
	"stockgate/proxy/internal/txn"
	"stockgate/rules"
	"stockgate/rules/plan"
	"stockgate/rules/rewrite"
)

// batchRig runs jobs that are told apart by the size in their outcome. Each batch stays in flight until it gets a token.
type batchRig struct {
	batches[string, mergedWrite]
	started chan []int
	proceed chan struct{}
}

func newBatchRig() *batchRig {
	return &batchRig{started: make(chan []int, 9), proceed: make(chan struct{})}
}

// arrive starts a job, and returns once that is blocked. The channel gets its error when it is over.
func (r *batchRig) arrive(ctx context.Context, id int) <-chan error {
	wait := func(call func(context.Context)) error {
		call(ctx)
		return ctx.Err()
	}
	over := make(chan error, 1)
	go func() {
		own := &mergedWrite{mergeOutcome: mergeOutcome{size: id, err: errMergeLost}}
		cause := r.share(wait, "row", own, time.Second, func(jobs []*mergedWrite, _ func()) {
			var ids []int
			for _, job := range jobs {
				ids, job.err = append(ids, job.size), nil
			}
			r.started <- ids
			<-r.proceed
		})
		over <- errors.Join(cause, own.err)
	}()
	synctest.Wait()
	return over
}

func (r *batchRig) want(t *testing.T, ids ...int) {
	t.Helper()
	if got := <-r.started; !slices.Equal(got, ids) {
		t.Fatalf("the batch has %v, want %v", got, ids)
	}
}

func TestJobsThatQueueShareTheNextBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newBatchRig()
		ctx, kill := context.WithCancel(t.Context())
		first, killed, third, fourth := r.arrive(t.Context(), 1), r.arrive(ctx, 2), r.arrive(t.Context(), 3), r.arrive(t.Context(), 4)
		r.want(t, 1)
		kill()
		if err := <-killed; !errors.Is(err, context.Canceled) {
			t.Errorf("the killed job got %v", err)
		}
		r.proceed <- struct{}{}
		r.want(t, 3, 4)
		if synctest.Wait(); len(fourth) > 0 {
			t.Error("a member went on before its batch was over")
		}
		r.proceed <- struct{}{}
		if err := errors.Join(<-first, <-third, <-fourth); err != nil || len(r.batches[shard.Of("row")].queues) > 0 {
			t.Errorf("got %v, with %d queues left", err, len(r.batches[shard.Of("row")].queues))
		}
	})
}

func TestAnOvertakenBatchStartsNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newBatchRig()
		stuck, second := r.arrive(t.Context(), 1), r.arrive(t.Context(), 2)
		r.want(t, 1)
		r.want(t, 2) // after the timeout
		third := r.arrive(t.Context(), 3)
		r.proceed <- struct{}{} // to the batch that has waited longest
		if synctest.Wait(); len(stuck) == 0 || len(r.started) > 0 {
			t.Error("the end of the overtaken batch started the next")
		}
		close(r.proceed)
		r.want(t, 3)
		if err := errors.Join(<-second, <-third); err != nil || len(r.batches[shard.Of("row")].queues) > 0 {
			t.Errorf("got %v, with %d queues left", err, len(r.batches[shard.Of("row")].queues))
		}
	})
}

// behindPanic returns the error of a job that queues behind one which is to panic as their leader. The first job keeps them queued until its work is done.
func behindPanic(run func(work func()) error) error {
	proceed, got := make(chan struct{}), make(chan error)
	for _, job := range []func(){
		func() { _ = run(func() { <-proceed }) },
		func() {
			defer func() { _ = recover() }()
			_ = run(func() { panic("a bug") })
		},
		func() { got <- run(func() {}) },
	} {
		go job()
		synctest.Wait()
	}
	close(proceed)
	return <-got
}

func TestALeadersPanicPassesNoWrite(t *testing.T) {
	rule := &rules.Rule{Hold: time.Second}
	newStatement := func() *statement {
		return &statement{backend: &backend.Conn{}, txn: &txn.State{}, waits: &waits{}}
	}
	synctest.Test(t, func(t *testing.T) {
		shared, g := &totalBatches{}, &rewrite.Group{}
		g.Rule = rule
		err := behindPanic(func(work func()) error {
			j := groupJudge{st: newStatement(), batches: shared}
			return j.share(g, query{statements: []string{"SELECT"}}, func() sharedLook { work(); return sharedLook{} }).err
		})
		if err == nil {
			t.Error("a look that never ended was taken for an empty group with no bounds")
		}

		m, update := &merges{}, &rewrite.Plan{Write: &rewrite.Write{Write: &plan.Write{Rule: rule}}}
		err = behindPanic(func(work func()) error {
			st := newStatement()
			st.plan = update
			_, err := m.run(st, nil, rewrite.Mergeable{}, func() error { work(); return nil }) // a leader panics for want of rules
			return err
		})
		if !errors.Is(err, errMergeLost) {
			t.Errorf("a write whose batch may have been sent got %v", err)
		}
	})
}
