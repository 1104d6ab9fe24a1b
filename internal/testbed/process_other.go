//go:build !linux

package testbed

import "syscall"

// childAttributes leaves the child in its parent's process group: with no death
// signal, a signal to the group is all that can reach an orphan.
func childAttributes() *syscall.SysProcAttr { return nil }
