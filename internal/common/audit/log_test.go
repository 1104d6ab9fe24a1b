package audit

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"stockgate/internal/common/config"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func tempLog(t testing.TB) string { return filepath.Join(t.TempDir(), "audit.jsonl") }

func open(t testing.TB, cfg config.Audit) (*Log, *observer.ObservedLogs) {
	t.Helper()
	core, messages := observer.New(zap.InfoLevel)
	l, err := Open(cfg, zap.New(core))
	must(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l, messages
}

// writeRange writes records that are numbered, in Rows, from first to last.
func writeRange(l *Log, first, last uint64) {
	for n := first; n <= last; n++ {
		l.Write(&Record{Kind: Write, Rows: n})
	}
}

func wantRange(t *testing.T, records []Record, first, last uint64) {
	t.Helper()
	if uint64(len(records)) != last-first+1 {
		t.Fatalf("got %d records, want those from %d to %d", len(records), first, last)
	}
	for i, r := range records {
		if r.Rows != first+uint64(i) || r.Version != Version || r.Time.IsZero() {
			t.Fatalf("record %d is %+v, want number %d", i, r, first+uint64(i))
		}
	}
}

func readAll(t *testing.T, in io.Reader) (records []Record, torn int) {
	t.Helper()
	for reader := NewReader(in); ; {
		record, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return records, reader.Torn()
		}
		must(t, err)
		records = append(records, record)
	}
}

func readFile(t *testing.T, path string) (records []Record, torn int) {
	t.Helper()
	file, err := os.Open(path)
	must(t, err)
	defer func() { must(t, file.Close()) }()
	return readAll(t, file)
}

// readLog reads rotated files too, and expects no torn line.
func readLog(t *testing.T, path string) []Record {
	t.Helper()
	names, err := Files(path)
	must(t, err)
	var all []Record
	for _, name := range names {
		records, torn := readFile(t, name)
		if torn > 0 {
			t.Fatalf("%s has %d torn lines", name, torn)
		}
		all = append(all, records...)
	}
	return all
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func waitForRecords(t *testing.T, path string, n int) {
	t.Helper()
	eventually(t, "records in the file", func() bool {
		records, _ := readFile(t, path)
		return len(records) >= n
	})
}

func TestConcurrentWritersKeepTheirOrder(t *testing.T) {
	const writers, each = 8, 500
	path := tempLog(t)
	l, _ := open(t, config.Audit{Path: path, MaxSize: 50_000})
	var running sync.WaitGroup
	for id := range uint32(writers) {
		running.Go(func() {
			for n := range uint64(each) {
				l.Write(&Record{Connection: id, Rows: n + 1})
			}
		})
	}
	running.Wait()
	must(t, l.Close())
	byWriter := map[uint32][]Record{}
	for _, r := range readLog(t, path) {
		byWriter[r.Connection] = append(byWriter[r.Connection], r)
	}
	for id := range uint32(writers) {
		wantRange(t, byWriter[id], 1, each)
	}
	if writeRange(l, 1, 1); l.Lost() != 1 {
		t.Errorf("lost %d, want only the record that came after Close", l.Lost())
	}
}

// The clock is the test's own, so a busy machine cannot make the record late.
func TestRecordIsWrittenWithin100ms(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := tempLog(t)
		l, _ := open(t, config.Audit{Path: path})
		for n := uint64(1); n <= 20; n++ {
			time.Sleep(7 * time.Millisecond)
			writeRange(l, n, n)
			time.Sleep(100 * time.Millisecond)
			synctest.Wait()
			wantRange(t, readLog(t, path), 1, n)
		}
		writeRange(l, 21, 21)
		must(t, l.Close())
		wantRange(t, readLog(t, path), 1, 21)
	})
}

func TestRotation(t *testing.T) {
	const maxSize = 2000
	path := tempLog(t)
	must(t, os.WriteFile(path, nil, 0o644))
	stranger := path + ".1"
	must(t, os.WriteFile(stranger, nil, 0o600))
	l, _ := open(t, config.Audit{Path: path, MaxSize: maxSize})
	writeRange(l, 1, 100)
	must(t, l.Close())
	wantRange(t, readLog(t, path), 1, 100)
	names, err := Files(path)
	must(t, err)
	for _, name := range names {
		info, err := os.Stat(name)
		must(t, err)
		if info.Size() > maxSize || name != names[len(names)-1] && info.Size() < maxSize-200 || info.Mode().Perm() != 0o600 {
			t.Errorf("%s has %d bytes and mode %v", name, info.Size(), info.Mode())
		}
	}

	l, _ = open(t, config.Audit{Path: path, MaxSize: maxSize, Keep: 2})
	writeRange(l, 101, 200)
	must(t, l.Close())
	if names, err = Files(path); err != nil || len(names) != 3 {
		t.Fatalf("got %q, %v; want two rotated files and the current one", names, err)
	}
	kept := readLog(t, path)
	wantRange(t, kept, kept[0].Rows, 200)
	_, err = os.Stat(stranger)
	must(t, err)
}

func TestRecordLargerThanAFile(t *testing.T) {
	path := tempLog(t)
	l, _ := open(t, config.Audit{Path: path, MaxSize: 1024})
	l.Write(&Record{Rows: 1, Statement: "x" + strings.Repeat("é", 1<<20)})
	writeRange(l, 2, 2)
	must(t, l.Close())
	records := readLog(t, path)
	wantRange(t, records, 1, 2)
	if want := "x" + strings.Repeat("é", 510) + "..."; records[0].Statement != want {
		t.Errorf("the statement has %d bytes, want it cut between characters at %d", len(records[0].Statement), len(want))
	}
}

func TestMovedFileIsReplaced(t *testing.T) {
	path := tempLog(t)
	l, _ := open(t, config.Audit{Path: path})
	writeRange(l, 1, 2)
	waitForRecords(t, path, 2)
	must(t, os.Rename(path, path+".old"))
	writeRange(l, 3, 4)
	must(t, l.Close())
	wantRange(t, readLog(t, path+".old"), 1, 2)
	wantRange(t, readLog(t, path), 3, 4)
}

func TestReopen(t *testing.T) {
	link, first, second := tempLog(t), tempLog(t), tempLog(t)
	must(t, os.Symlink(first, link))
	l, messages := open(t, config.Audit{Path: link})
	repoint := func(target string) {
		must(t, os.Remove(link))
		must(t, os.Symlink(target, link))
		l.Reopen()
	}
	repoint(filepath.Join(second, "no", "such", "folder"))
	writeRange(l, 1, 2)
	waitForRecords(t, first, 2)
	if got := messages.FilterMessageSnippet("the old one stays").Len(); got != 1 {
		t.Errorf("the failure was logged %d times, want once", got)
	}
	repoint(second)
	writeRange(l, 3, 4)
	must(t, l.Close())
	wantRange(t, readLog(t, first), 1, 2)
	wantRange(t, readLog(t, second), 3, 4)
}

func TestTornLastLineDoesNotSpoilTheNextRecord(t *testing.T) {
	for _, tail := range []string{`{"v":1,"kind":"wri`, "\x00\x00\x00"} {
		path := tempLog(t)
		must(t, os.WriteFile(path, []byte(tail), 0o600))
		l, _ := open(t, config.Audit{Path: path})
		writeRange(l, 1, 2)
		must(t, l.Close())
		records, torn := readFile(t, path)
		if wantRange(t, records, 1, 2); torn != 1 {
			t.Errorf("after %q: %d torn lines, want 1", tail, torn)
		}
	}
}

func TestOpenNamesThePath(t *testing.T) {
	path := filepath.Join(t.TempDir(), "absent", "audit.jsonl")
	if _, err := Open(config.Audit{Path: path}, zap.NewNop()); err == nil || !strings.Contains(err.Error(), path) {
		t.Errorf("got %v", err)
	}
}

// BenchmarkWrite counts the encoding and the disk too, since it waits for each batch.
func BenchmarkWrite(b *testing.B) {
	sample, err := os.Open("testdata/v1.jsonl")
	must(b, err)
	record, err := NewReader(sample).Next()
	must(b, errors.Join(err, sample.Close()))
	out := &file{cfg: config.Audit{MaxSize: 256 << 20, Keep: 1}, log: zap.NewNop()}
	must(b, out.open(tempLog(b)))
	l := new(Log)
	w := &writer{out: out, log: out.log, lost: &l.lost}
	record.Time = time.Time{}
	b.ReportAllocs()
	for n := 1; b.Loop(); n++ {
		if l.Write(new(record)); n%750 == 0 {
			l.flush(w)
		}
	}
	must(b, out.close())
}

func gapsOf(records []Record) (others []Record, lost uint64) {
	for _, r := range records {
		lost += r.Lost
	}
	return slices.DeleteFunc(records, func(r Record) bool { return r.Kind == Gap }), lost
}
