//go:build memory

package e2e

import (
	"crypto/rand"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/prometheus/procfs"
)

// startConfinedRouter starts a router that the kernel kills if it takes more than 512 MiB.
func startConfinedRouter(t *testing.T) *router {
	t.Helper()
	const limit = "512M"
	cluster := rand.Text()
	command := []string{binary, "router", "--log-format", "json", "--port", "0", "--admin-port", "0", "--gossip-port", "0", "--cluster-name", cluster}
	if group := newMemoryGroup(t, limit); group != "" {
		command = append([]string{"sh", "-c", `echo $$ >"$0" && exec "$@"`, filepath.Join(group, "cgroup.procs")}, command...)
	} else if _, err := exec.LookPath("systemd-run"); err == nil {
		command = append([]string{"systemd-run", "--quiet", "--scope", "-p", "MemoryMax=" + limit, "-p", "MemorySwapMax=0"}, command...)
	} else {
		t.Fatal("holding a router to a memory limit needs root, and cgroup v1 or systemd")
	}
	r := awaitRouter(startProgram(t, command[0], command[1:]...), cluster)
	expect(t, "the budget that the router chose", r.awaitLog("listening").Get("max_held_bytes").Int(), 192<<20)
	return r
}

// newMemoryGroup makes a group below the test's own, or returns "" without cgroup v1.
func newMemoryGroup(t *testing.T, limit string) string {
	t.Helper()
	self, err := procfs.Self()
	if err != nil {
		t.Fatal(err)
	}
	groups, _ := self.Cgroups()
	at := slices.IndexFunc(groups, func(g procfs.Cgroup) bool { return slices.Contains(g.Controllers, "memory") })
	if at < 0 {
		return ""
	}
	group := filepath.Join("/sys/fs/cgroup/memory", groups[at].Path, "flotilla-test-"+strconv.Itoa(os.Getpid()))
	if err := os.Mkdir(group, 0o755); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.Remove(group) })
	for file, value := range map[string]string{"memory.limit_in_bytes": limit, "memory.swappiness": "0"} {
		if err := os.WriteFile(filepath.Join(group, file), []byte(value), 0); err != nil {
			t.Fatal(err)
		}
	}
	return group
}

// cost is what a process has used.
type cost struct{ cpuSeconds, peakMiB float64 }

func (p *process) cost() cost {
	p.t.Helper()
	proc, err := procfs.NewProc(p.cmd.Process.Pid)
	if err != nil {
		p.t.Fatal(err)
	}
	stat, _ := proc.Stat()
	status, _ := proc.NewStatus()
	return cost{stat.CPUTime(), float64(status.VmHWM) / (1 << 20)}
}

func (c cost) since(before cost) cost {
	return cost{c.cpuSeconds - before.cpuSeconds, c.peakMiB - before.peakMiB}
}
