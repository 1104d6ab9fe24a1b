//go:build !linux

package wire

import (
	"io"
	"net"
)

func direct(c net.Conn) io.ReadWriter { return c }
