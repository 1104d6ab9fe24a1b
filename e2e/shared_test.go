package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"

	"stockgate/internal/common/audit"
	"stockgate/internal/testbed"
)

// patience bounds a wait for something that should happen. Only a failing test sits it out.
const patience = time.Minute

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t testing.TB, limit time.Duration, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(limit); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting: %s", what)
		}
	}
}

// barrier returns a function that blocks until it has been called n times.
func barrier(n int) func(context.Context) error {
	var arrived atomic.Int64
	open := make(chan struct{})
	return func(ctx context.Context) error {
		if arrived.Add(1) == int64(n) {
			close(open)
		}
		select {
		case <-open:
			return nil
		case <-ctx.Done():
			return fmt.Errorf("%d of %d buyers reached the barrier: %w", arrived.Load(), n, ctx.Err())
		}
	}
}

// serverError is the zero value unless err came in an error packet.
func serverError(err error) mysql.MySQLError {
	if failure, ok := errors.AsType[*mysql.MySQLError](err); ok {
		return *failure
	}
	return mysql.MySQLError{}
}

func errorCode(err error) uint16 { return serverError(err).Number }

// isRefusal tells the proxy's error from the database's own of the same code.
func isRefusal(err error, code uint16) bool {
	return errorCode(err) == code && strings.HasPrefix(serverError(err).Message, "stockgate:")
}

func wantRefusal(t testing.TB, err error, code uint16) {
	t.Helper()
	if !isRefusal(err, code) {
		t.Fatalf("got %v, want stockgate's error %d", err, code)
	}
}

func finalAudit(t testing.TB, proxies ...*testbed.Proxy) []audit.Record {
	t.Helper()
	records, err := testbed.FinalAudit(proxies...)
	must(t, err)
	return records
}

func adminGet(t testing.TB, proxy *testbed.Proxy, path string) (status int, body string) {
	t.Helper()
	answer, err := (&http.Client{Timeout: patience}).Get("http://" + proxy.AdminAddr + path)
	must(t, err)
	defer answer.Body.Close()
	text, err := io.ReadAll(answer.Body)
	must(t, err)
	return answer.StatusCode, string(text)
}
