package audit

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"stockgate/internal/common/config"
)

const (
	ownerOnly = 0o600
	// stampLayout ends a rotated file's name. Such names sort by age.
	stampLayout = "20060102T150405.000000000Z"
)

// file is the log's current file. Only syncIfWritten may be called from a second goroutine.
type file struct {
	cfg config.Audit
	log *zap.Logger

	handle *os.File
	info   fs.FileInfo
	path   string // with links resolved, so that rotation renames the file and not a link to it
	size   int64
	torn   bool // the file ends inside a line
	// stuck is set while the file cannot be rotated or replaced. It then goes on growing.
	stuck    bool
	unsynced atomic.Pointer[os.File]
}

// open switches to the file at path. On an error the old one stays in use.
func (f *file) open(path string) error {
	handle, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, ownerOnly)
	if err != nil {
		return err
	}
	torn := false
	info, err := handle.Stat()
	if err == nil && info.Mode().IsRegular() {
		path, torn, err = adopt(path, info)
	}
	if err != nil {
		return errors.Join(err, handle.Close())
	}
	if f.handle != nil {
		if err := f.close(); err != nil {
			f.log.Error("the audit log's previous file may be incomplete", zap.Error(err))
		}
	}
	f.handle, f.info, f.path, f.size, f.torn, f.stuck = handle, info, path, info.Size(), torn, false
	return nil
}

// adopt makes a regular file private, and tells where it really is and whether its last line is torn.
func adopt(path string, info fs.FileInfo) (resolved string, torn bool, err error) {
	if info.Mode().Perm() != ownerOnly {
		if err := os.Chmod(path, ownerOnly); err != nil {
			return "", false, err
		}
	}
	if resolved, err = filepath.EvalSymlinks(path); err != nil || info.Size() == 0 {
		return resolved, false, err
	}
	reader, err := os.Open(resolved)
	if err != nil {
		return "", false, err
	}
	var last [1]byte
	_, err = reader.ReadAt(last[:], info.Size()-1)
	return resolved, last[0] != '\n', errors.Join(err, reader.Close())
}

// regular is false for a pipe or a terminal, which is never rotated or synced.
func (f *file) regular() bool { return f.info.Mode().IsRegular() }

func (f *file) reopen() {
	f.stuck = false
	f.note(f.open(f.cfg.Path))
}

// follow opens the path again if the file was moved or deleted, so that records
// do not vanish into a file that has no name.
func (f *file) follow() {
	if !f.regular() {
		return
	}
	if info, err := os.Stat(f.path); err == nil && os.SameFile(info, f.info) {
		f.size = info.Size()
		f.torn = f.torn && f.size > 0
		return
	}
	f.note(f.open(f.path))
}

func (f *file) note(err error) {
	if err != nil && !f.stuck {
		f.log.Error("cannot start a new audit file, so the old one stays in use", zap.Error(err))
	}
	f.stuck = err != nil
}

func (f *file) fits(n int) bool { return f.stuck || !f.overflows(n) }

func (f *file) overflows(n int) bool {
	if f.torn {
		n++
	}
	return f.regular() && f.cfg.MaxSize > 0 && f.size+int64(n) > f.cfg.MaxSize
}

// makeRoom rotates a file that n more bytes would take past its size.
func (f *file) makeRoom(n int) {
	if f.size == 0 || !f.overflows(n) {
		return
	}
	err := os.Rename(f.path, f.path+"."+time.Now().UTC().Format(stampLayout))
	if err == nil {
		f.prune()
		err = f.open(f.path)
	}
	f.note(err)
}

func (f *file) prune() {
	if f.cfg.Keep == 0 {
		return
	}
	names, err := rotated(f.path)
	for _, name := range names[:max(len(names)-f.cfg.Keep, 0)] {
		err = errors.Join(err, os.Remove(name))
	}
	if err != nil {
		f.log.Error("cannot remove old audit files", zap.Error(err))
	}
}

// append writes lines, first ending a torn one. It returns how much of lines was written.
func (f *file) append(lines []byte) (int, error) {
	if f.torn {
		if _, err := f.write([]byte{'\n'}); err != nil {
			return 0, err
		}
	}
	return f.write(lines)
}

func (f *file) write(data []byte) (int, error) {
	n, err := f.handle.Write(data)
	if n > 0 {
		f.size += int64(n)
		f.torn = data[n-1] != '\n'
		if f.regular() {
			f.unsynced.Store(f.handle)
		}
	}
	return n, err
}

func (f *file) syncIfWritten() {
	if handle := f.unsynced.Swap(nil); handle != nil {
		// A file that is closed by now was synced then.
		if err := handle.Sync(); err != nil && !errors.Is(err, fs.ErrClosed) {
			f.log.Error("cannot sync the audit log", zap.Error(err))
		}
	}
}

func (f *file) close() error {
	if !f.regular() {
		return f.handle.Close()
	}
	return errors.Join(f.handle.Sync(), f.handle.Close())
}

// Files lists the files of the log at path, oldest first: those that it was rotated to, then itself.
func Files(path string) ([]string, error) {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return nil, err
	}
	names, err := rotated(path)
	return append(names, path), err
}

func rotated(path string) ([]string, error) {
	dir := filepath.Dir(path)
	entries, err := os.ReadDir(dir)
	var names []string
	for _, entry := range entries {
		stamp, ours := strings.CutPrefix(entry.Name(), filepath.Base(path)+".")
		if _, err := time.Parse(stampLayout, stamp); ours && err == nil {
			names = append(names, filepath.Join(dir, entry.Name()))
		}
	}
	return names, err
}
