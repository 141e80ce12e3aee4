package arena

import "syscall"

// childAttributes has the kernel kill a child if the benchmark dies.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}
