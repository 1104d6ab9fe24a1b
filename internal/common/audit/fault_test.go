//go:build unix

package audit

import (
	"bytes"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"stockgate/internal/common/config"
)

// fillDiskAt has the kernel cut writes short at a file size and then fail them,
// as a full disk does. The limit is the whole process's, so no test here is parallel.
func fillDiskAt(t *testing.T, size uint64) (free func()) {
	t.Helper()
	var before syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &before))
	must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: size, Max: before.Max}))
	free = func() { must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &before)) }
	t.Cleanup(free)
	return free
}

func TestFullDiskLeavesAGap(t *testing.T) {
	// Each record fills most of a megabyte, so that the limit is above the test runner's own files.
	record := Record{Version: Version, Time: time.Unix(1, 0), Rows: 1, Key: []string{strings.Repeat("k", 1<<19)}}
	line := uint64(len(appendRecord(nil, &record)))
	for name, c := range map[string]struct {
		room, written uint64
		torn          int
	}{
		"inside a line":    {2*line - 50, 1, 1},
		"before a newline": {2*line - 1, 2, 0},
		"between lines":    {2 * line, 2, 0},
		"inside a gap":     {2*line + 10, 2, 1},
	} {
		t.Run(name, func(t *testing.T) {
			path := tempLog(t)
			l, messages := open(t, config.Audit{Path: path})
			free := fillDiskAt(t, c.room)
			for n := uint64(1); n <= 5; n++ {
				record.Rows = n
				if l.Write(new(record)); n >= 4 {
					eventually(t, "the loss to be counted", func() bool { return l.Lost() == n-c.written })
				}
			}
			free()
			waitForRecords(t, path, int(c.written)+1) // The gap comes with no record to push it.
			writeRange(l, c.written+1, 9)
			must(t, l.Close())

			all, torn := readFile(t, path)
			records, lost := gapsOf(all)
			if wantRange(t, records, 1, 9); lost != 5-c.written || l.Lost() != lost || torn != c.torn {
				t.Errorf("gaps count %d, Lost %d, torn lines %d; want %d, %[4]d, %d", lost, l.Lost(), torn, 5-c.written, c.torn)
			}
			if messages.FilterMessageSnippet("losing records").Len() != 1 || messages.FilterMessageSnippet("written again").Len() != 1 {
				t.Errorf("want the loss and the recovery logged once each, got %v", messages.All())
			}
		})
	}
}

func TestCloseTellsOfRecordsWithNoGap(t *testing.T) {
	path := tempLog(t)
	must(t, os.WriteFile(path, bytes.Repeat([]byte{'\n'}, 1<<20), 0o600))
	l, _ := open(t, config.Audit{Path: path})
	fillDiskAt(t, 1<<20)
	writeRange(l, 1, 3)
	if err := l.Close(); err == nil || !strings.Contains(err.Error(), "lacks its last 3 records") {
		t.Errorf("got %v", err)
	}
}

// A pipe that nobody reads stands for a disk that hangs.
func TestHungDiskNeitherBlocksNorGrows(t *testing.T) {
	path := tempLog(t)
	must(t, syscall.Mkfifo(path, 0o600))
	pipe, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	must(t, err)
	l, _ := open(t, config.Audit{Path: path, MaxSize: 1024})
	defer func() { must(t, pipe.Close()) }()

	// The log holds at most its queue and the batch that it is stuck on.
	const most = 3 * queueBytes / 400
	sent := uint64(0)
	for ; l.Lost() < 100; sent++ {
		if writeRange(l, sent+1, sent+1); sent > most {
			t.Fatalf("%d records are held", sent)
		}
	}
	closed := make(chan error, 1)
	go func() { closed <- l.Close() }()
	text, err := io.ReadAll(pipe)
	must(t, err)
	must(t, <-closed)

	written, lost := uint64(0), uint64(0)
	for line := range bytes.Lines(text) {
		if !bytes.Contains(line, []byte(`"kind":"gap"`)) {
			written++
			continue
		}
		gap, err := NewReader(bytes.NewReader(line)).Next()
		must(t, err)
		lost += gap.Lost
	}
	if lost != l.Lost() || written+lost != sent {
		t.Errorf("sent %d and lost %d, but the log has %d and gaps of %d", sent, l.Lost(), written, lost)
	}
}
