package auditquery

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"stockgate/internal/common/audit"
)

// source reads one log: its rotated files by age, then the file that the proxy
// is writing. The proxy may rotate that file at any moment.
type source struct {
	name string // as the user gave it
	// path is the live file's, with links resolved. It is empty for a pipe or an archive, which is read once.
	path    string
	pipe    bool
	since   time.Time
	follow  bool
	caveats *Caveats

	file    *os.File
	live    *growing // set if file was opened as the live one
	reader  *audit.Reader
	torn    int    // of the reader's torn lines, those in caveats
	rotated string // the newest rotated file that has been opened or skipped
	done    bool

	// head is the latest record that was read. Ready is set if it is wanted, and yet to be visited.
	head  audit.Record
	ready bool
}

// next returns io.EOF when there is no record for now.
func (s *source) next() (audit.Record, error) {
	for !s.done {
		if s.reader == nil {
			if err := s.openNext(); err != nil {
				return audit.Record{}, err
			}
		}
		record, err := s.reader.Next()
		s.caveats.Torn += s.reader.Torn() - s.torn
		s.torn = s.reader.Torn()
		if foreign, ok := errors.AsType[*audit.VersionError](err); ok {
			s.caveats.addForeign(s.file.Name(), foreign)
			continue
		}
		if !errors.Is(err, io.EOF) {
			return record, err
		}
		if err := s.pastEnd(); err != nil {
			return audit.Record{}, err
		}
	}
	return audit.Record{}, io.EOF
}

func (s *source) start(file *os.File, in io.Reader) {
	s.file, s.reader, s.torn = file, audit.NewReader(in), 0
}

func (s *source) close() {
	if s.file != nil {
		_ = s.file.Close() // it was only read
	}
	s.file, s.live, s.reader = nil, nil, nil
}

// openOnce is for what does not rotate.
func (s *source) openOnce() (err error) {
	file := os.Stdin
	if s.name != "-" {
		if file, err = os.Open(s.name); err != nil {
			return err
		}
	}
	var in io.Reader = file
	if strings.HasSuffix(s.name, ".gz") {
		if in, err = gzip.NewReader(file); err != nil {
			return errors.Join(err, file.Close())
		}
	}
	s.start(file, in)
	return nil
}

// rotatedFiles waits out the moment of a rotation in which there is no live file.
func (s *source) rotatedFiles() ([]string, error) {
	const attempts, pause = 50, 20 * time.Millisecond
	for attempt := 1; ; attempt++ {
		names, err := audit.Files(s.path)
		if err == nil {
			return names[:len(names)-1], nil
		}
		if attempt == attempts || !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		time.Sleep(pause)
	}
}

// openNext opens the oldest file that is yet to be read.
func (s *source) openNext() error {
	if s.path == "" {
		return s.openOnce()
	}
	for {
		// The live file is opened first: if the list then has nothing new, nothing comes before it.
		file, openErr := os.Open(s.path)
		names, err := s.rotatedFiles()
		unread := slices.IndexFunc(names, func(name string) bool { return name > s.rotated })
		switch {
		case openErr != nil && !errors.Is(openErr, fs.ErrNotExist):
			return openErr
		case openErr == nil && err == nil && unread < 0:
			s.live = &growing{file: file, final: !s.follow}
			s.start(file, s.live)
			return nil
		case openErr == nil:
			_ = file.Close() // it was not read
		}
		if err == nil && unread >= 0 {
			// Files are deleted oldest first, so one that is still there vouches for those after it.
			s.caveats.Overtaken = s.caveats.Overtaken || s.rotated != "" && unread == 0
			err = s.openRotated(names[unread])
		}
		if err != nil || s.reader != nil {
			return err
		}
	}
}

// openRotated opens nothing if the file is gone, or was last written before the time of interest.
func (s *source) openRotated(name string) error {
	s.rotated = name
	if info, err := os.Stat(name); err == nil && info.ModTime().Before(s.since.Add(-time.Minute)) {
		return nil
	}
	file, err := os.Open(name)
	if errors.Is(err, fs.ErrNotExist) {
		s.caveats.Overtaken = true
		return nil
	}
	if err == nil {
		s.start(file, file)
	}
	return err
}

// pastEnd decides what follows the end of the open file. It returns io.EOF if nothing does yet.
func (s *source) pastEnd() error {
	if s.live == nil {
		s.close()
		s.done = s.path == ""
		return nil
	}
	opened, err := s.file.Stat()
	if err != nil {
		return err
	}
	if s.live.replaced {
		return s.leave(opened)
	}
	switch current, err := os.Stat(s.path); {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	case err == nil && !os.SameFile(opened, current):
		// It may have grown between the last read and its rotation.
		s.live.final, s.live.replaced = true, true
	case opened.Size() < s.live.offset:
		s.live.offset, s.caveats.Overtaken = 0, true
	default:
		s.done = !s.follow
		return io.EOF
	}
	return nil
}

// leave closes a live file that has been rotated, and notes its new name so that it is not read twice.
func (s *source) leave(opened fs.FileInfo) error {
	defer s.close()
	names, err := s.rotatedFiles()
	for _, name := range names {
		if info, err := os.Stat(name); err == nil && os.SameFile(info, opened) {
			s.rotated = name
			return nil
		}
	}
	// Another tool moved it, or the proxy has deleted it already and perhaps some after it.
	if len(names) > 0 && names[0] > s.rotated {
		s.caveats.Overtaken = true
	}
	return err
}

// growing reads a file that is being written. Until it is final, it holds back a line that has no end yet.
type growing struct {
	file            *os.File
	offset          int64
	final, replaced bool
}

func (g *growing) Read(p []byte) (int, error) {
	n, err := g.file.ReadAt(p, g.offset)
	if whole := bytes.LastIndexByte(p[:n], '\n') + 1; !g.final && (whole > 0 || n < len(p)) {
		n = whole
	}
	if g.offset += int64(n); n > 0 {
		return n, nil
	}
	return 0, err
}

// newSources makes a source of each log. A file that belongs to an earlier or
// later one, as those of a shell's audit.jsonl* do, is read only as part of that.
func newSources(names []string) ([]*source, error) {
	var sources []*source
	covered := map[string]bool{}
	for _, name := range names {
		s := &source{name: name}
		info, err := os.Stat(name)
		switch {
		case name == "-":
			s.pipe = true
		case err != nil:
			return nil, fmt.Errorf("cannot read the audit log: %w", err)
		case info.IsDir():
			return nil, fmt.Errorf("%s is a folder; name the audit log in it", name)
		case !info.Mode().IsRegular():
			s.pipe = true
		case !strings.HasSuffix(name, ".gz"):
			if s.path, err = resolve(name); err != nil {
				return nil, err
			}
			rotated, err := s.rotatedFiles()
			if err != nil {
				return nil, err
			}
			for _, file := range rotated {
				covered[file] = true
			}
		}
		if !slices.ContainsFunc(sources, func(o *source) bool { return o.name == name || s.path != "" && o.path == s.path }) {
			sources = append(sources, s)
		}
	}
	return slices.DeleteFunc(sources, func(s *source) bool { return covered[s.path] }), nil
}

func resolve(name string) (string, error) {
	path, err := filepath.Abs(name)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}
