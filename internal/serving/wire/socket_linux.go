package wire

import (
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"
)

// direct reads and writes a plain socket without announcing each call to Go's
// scheduler, which is safe because the socket never blocks. An announced call
// in an otherwise idle process wakes the runtime's monitor thread,
// and a relayed statement would pay for that four times.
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
	s.read, s.write = s.in.try, s.out.try
	return s
}

type socket struct {
	raw     syscall.RawConn
	in, out transfer
	// read and write are bound once, so that a call allocates nothing.
	read, write func(fd uintptr) bool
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
