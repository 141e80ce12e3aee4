package launch

import (
	"os"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// killPatience bounds the wait for processes that SIGKILL does not end, such as
// one that is stuck in a GPU driver.
const killPatience = 30 * time.Second

// ownProgram still works after an upgrade has replaced the file.
func ownProgram() (string, error) { return "/proc/self/exe", nil }

// adoptDescendants makes orphans the keeper's children, even those that have left
// its process group. It returns the attributes of the engine's process.
func adoptDescendants() *syscall.SysProcAttr {
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // without it, the group is still killed
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}

// killDescendants kills a generation at a time, as each death hands over the next.
func killDescendants(childless <-chan struct{}) {
	for deadline := time.Now().Add(killPatience); time.Now().Before(deadline); {
		for _, pid := range children() {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
		select {
		case <-childless:
			return
		case <-time.After(10 * time.Millisecond):
		}
	}
}

func children() (pids []int) {
	all, _ := procfs.AllProcs()
	for _, process := range all {
		if stat, err := process.Stat(); err == nil && stat.PPID == os.Getpid() {
			pids = append(pids, process.PID)
		}
	}
	return pids
}
