package proxy

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"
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
		if err := errors.Join(<-first, <-third, <-fourth); err != nil || len(r.queues) > 0 {
			t.Errorf("got %v, with %d queues left", err, len(r.queues))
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
		if err := errors.Join(<-second, <-third); err != nil || len(r.queues) > 0 {
			t.Errorf("got %v, with %d queues left", err, len(r.queues))
		}
	})
}
