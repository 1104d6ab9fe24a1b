package wire

import (
	"io"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"
)

// direct reads and writes a plain socket without announcing each call to Go's
// scheduler, which is safe because the socket never blocks. An announced call
// in an otherwise idle process wakes the runtime's monitor thread, and buyers
// who take turns would pay for that four times in each section.
func direct(c net.Conn) io.ReadWriter {
	plain, ok := c.(syscall.Conn)
	if !ok {
		return c
	}
	raw, err := plain.SyscallConn()
	if err != nil {
		return c
	}
	s := &socket{raw: raw, in: transfer{call: syscall.SYS_READ}, out: transfer{call: syscall.SYS_WRITE}}
	s.read, s.write = s.tryRead, s.out.try
	return s
}

type socket struct {
	raw     syscall.RawConn
	in, out transfer
	// read and write are bound once, so that a call allocates nothing.
	read, write func(fd uintptr) bool
	eager       bool
}

// pollFor covers a statement's round trip on one machine or a fast network, but not a commit.
const pollFor = 300 * time.Microsecond

// polling is held by the one read that polls, so that polling never takes more than one core.
var polling atomic.Bool

func (s *socket) setEager(eager bool) { s.eager = eager }

func (s *socket) tryRead(fd uintptr) bool {
	done := s.in.try(fd)
	if done || !s.eager || !polling.CompareAndSwap(false, true) {
		return done
	}
	defer polling.Store(false)
	for start := time.Now(); !done && time.Since(start) < pollFor; done = s.in.try(fd) {
		_, _, _ = syscall.RawSyscall(syscall.SYS_SCHED_YIELD, 0, 0, 0) // the peer may need this core
	}
	return done
}

type transfer struct {
	call  uintptr
	bytes []byte
	n     int
	errno syscall.Errno
}

// try reports false if the socket is not ready.
func (t *transfer) try(fd uintptr) bool {
	for {
		n, _, errno := syscall.RawSyscall(t.call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(t.bytes))), uintptr(len(t.bytes)))
		if t.n, t.errno = int(n), errno; errno != syscall.EINTR {
			return errno != syscall.EAGAIN
		}
	}
}

func (s *socket) Read(p []byte) (int, error) {
	s.in.bytes = p
	err := s.raw.Read(s.read)
	switch s.in.bytes = nil; {
	case err != nil:
		return 0, err
	case s.in.errno != 0:
		return 0, os.NewSyscallError("read", s.in.errno)
	case s.in.n == 0 && len(p) > 0:
		return 0, io.EOF
	}
	return s.in.n, nil
}

func (s *socket) Write(p []byte) (n int, err error) {
	for n < len(p) {
		s.out.bytes = p[n:]
		err := s.raw.Write(s.write)
		switch s.out.bytes = nil; {
		case err != nil:
			return n, err
		case s.out.errno != 0:
			return n, os.NewSyscallError("write", s.out.errno)
		}
		n += s.out.n
	}
	return n, nil
}
