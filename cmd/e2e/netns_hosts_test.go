//go:build netns && linux

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
)

// sandboxVariable is set for the copy of the test binary that runs in the sandbox.
const sandboxVariable = "E2E_IN_NETNS_SANDBOX"

// inSandbox reports whether this is the copy of the test that has network, mount
// and process namespaces of its own. If not, it runs that copy. No packet can leave
// the sandbox, and however the test ends, the kernel removes all that it made.
func inSandbox(t *testing.T) bool {
	t.Helper()
	if os.Getenv(sandboxVariable) != "" && os.Getpid() == 1 {
		return true
	}
	sandbox := exec.Command(os.Args[0], "-test.v", "-test.run", "^"+t.Name()+"$")
	sandbox.Env = append(os.Environ(), sandboxVariable+"=1")
	sandbox.Stdout, sandbox.Stderr = os.Stdout, os.Stderr
	sandbox.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS, Cloneflags: syscall.CLONE_NEWPID, Pdeathsig: syscall.SIGKILL}
	if err := sandbox.Run(); err != nil {
		t.Fatalf("in namespaces of its own, which take root to make: %v", err)
	}
	return false
}

// network is a bridge with hosts on it. The test reaches them all, whatever is cut.
type network struct {
	t     *testing.T
	hosts int
}

// netHost is a network namespace with one address.
type netHost struct{ name, addr string }

// startNetwork must run in the sandbox.
func startNetwork(t *testing.T) *network {
	t.Helper()
	// ip keeps the names of namespaces under /run.
	if err := syscall.Mount("tmpfs", "/run", "tmpfs", 0, ""); err != nil {
		t.Fatal(err)
	}
	n := &network{t: t}
	n.ip("link add fleet up type bridge")
	n.ip("addr add 10.77.0.1/24 dev fleet")
	return n
}

func (n *network) ip(format string, args ...any) {
	n.t.Helper()
	command := fmt.Sprintf(format, args...)
	if output, err := exec.Command("ip", strings.Fields(command)...).CombinedOutput(); err != nil {
		n.t.Fatalf("ip %s: %v: %s", command, err, output)
	}
}

func (n *network) addHost(name string) netHost {
	n.t.Helper()
	n.hosts++
	h := netHost{name, fmt.Sprint("10.77.0.", 10+n.hosts)}
	n.ip("netns add %s", name)
	n.ip("link add to-%s type veth peer name eth0 netns %s", name, name)
	n.ip("link set to-%s master fleet up", name)
	n.ip("-n %s addr add %s/24 dev eth0", name, h.addr)
	n.ip("-n %s link set eth0 up", name)
	n.ip("-n %s link set lo up", name)
	return h
}

// start runs a flotilla command on a host.
func (n *network) start(h netHost, command string, args ...string) *process {
	n.t.Helper()
	return startProgram(n.t, "ip", append([]string{"netns", "exec", h.name, binary, command, "--log-format", "json"}, args...)...)
}

// partition makes packets between two sides vanish with no error to their sender,
// by addressing them to a network card that does not exist.
func (n *network) partition(left, right []netHost) (heal func()) {
	eachPair := func(format string) {
		for _, a := range left {
			for _, b := range right {
				n.ip(format, a.name, b.addr)
				n.ip(format, b.name, a.addr)
			}
		}
	}
	eachPair("-n %s neigh replace %s dev eth0 lladdr 02:00:00:00:00:01 nud permanent")
	return func() { eachPair("-n %s neigh del %s dev eth0") }
}
