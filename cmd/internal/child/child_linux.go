package child

import "syscall"

// attributes has the kernel kill a child if this process dies. A process group
// of its own keeps Ctrl-C from it, so that children can be stopped in order.
func attributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}

// killGroup ends what a child has left behind, such as nginx's workers.
func killGroup(id int) { _ = syscall.Kill(-id, syscall.SIGKILL) }
