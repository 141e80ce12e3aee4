package demo

import "syscall"

// childAttributes has the kernel kill a child if the demo dies. A process group
// of its own keeps Ctrl-C from it, so that the demo can stop the fleet in order.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}
