package auditquery

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/zap"

	"stockgate/internal/common/audit"
	"stockgate/internal/common/config"
)

// following starts a listing, and returns the call that waits for the key of its next line.
func following(t *testing.T, path string) (wantKey func(string)) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	printed, out := io.Pipe()
	context.AfterFunc(ctx, func() { _ = printed.Close() })
	t.Cleanup(cancel)
	go func() {
		_ = out.CloseWithError(Query{Logs: []string{path}}.List(ctx, Listing{View: Records(), Follow: true, Out: out, Warnings: out}))
	}()
	lines := bufio.NewScanner(printed)
	return func(key string) {
		t.Helper()
		if !lines.Scan() || !strings.Contains(lines.Text(), "  "+key+"  ") {
			t.Fatalf("got %q (%v), want the key %s", lines.Text(), lines.Err(), key)
		}
	}
}

func TestFollowLosesNothingWhileAProxyRotates(t *testing.T) {
	path := filepath.Join(t.TempDir(), "audit.jsonl")
	log, err := audit.Open(config.Audit{Path: path, MaxSize: 1024}, zap.NewNop())
	must(t, err)
	defer log.Close()
	wantKey := following(t, path)
	// Some rounds rotate once or not at all, and some many times between two looks.
	first := 0
	for _, records := range []int{1, 5, 60, 2, 40} {
		for i := range records {
			log.Write(&audit.Record{Time: time.Now(), Kind: audit.Write, Rule: "shop.stock.qty", Key: []string{strconv.Itoa(first + i)}, Outcome: audit.Committed})
		}
		for i := range records {
			wantKey(strconv.Itoa(first + i))
		}
		first += records
	}
	if files, err := audit.Files(path); err != nil || len(files) < 5 {
		t.Errorf("the log is in %v (%v), want rotated files", files, err)
	}
}

func TestFollowWaitsForWholeLinesAndSurvivesAMove(t *testing.T) {
	half := line(2, "b", "")
	path := logOf(t, line(1, "a", ""), half[:40])[0]
	wantKey := following(t, path)
	wantKey("a")
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	must(t, err)
	defer file.Close()
	fmt.Fprint(file, half[40:])
	wantKey("b")

	must(t, os.Rename(path, path+".1"))
	fmt.Fprint(file, line(3, "c", ""))
	save(t, path, line(4, "d", ""))
	wantKey("c")
	wantKey("d")
}

func TestFollowPrintsFromAPipeAtOnce(t *testing.T) {
	path := filepath.Join(t.TempDir(), "pipe")
	must(t, syscall.Mkfifo(path, 0o600))
	wantKey := following(t, path)
	pipe, err := os.OpenFile(path, os.O_WRONLY, 0)
	must(t, err)
	defer pipe.Close()
	fmt.Fprint(pipe, line(1, "a", ""))
	wantKey("a")
}
