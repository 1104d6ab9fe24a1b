package testbed

import "syscall"

// childAttributes keeps Ctrl-C from the child, so that its parent decides the
// order of the clean-up, and kills it if the parent never gets that far.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
