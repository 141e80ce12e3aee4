package arena

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"syscall"
)

// isolatedEnv marks the program that RerunIsolated has started.
const isolatedEnv = "BENCH_IN_NETWORK_NAMESPACE"

var errNotIsolated = errors.New("refusing to start Dynamo, which listens on every interface, outside a network namespace of its own")

// IsRerun reports whether RerunIsolated has started this program.
func IsRerun() bool { return os.Getenv(isolatedEnv) != "" }

// RerunIsolated runs this program again, with the same arguments, in a new network
// namespace that has only a loopback interface.
func RerunIsolated(ctx context.Context) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	enter := []string{"--net", "sh", "-c", `PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"`, "sh"}
	if os.Geteuid() != 0 {
		enter = slices.Insert(enter, 0, "--map-root-user")
	}
	if output, err := exec.CommandContext(ctx, "unshare", append(enter, "true")...).CombinedOutput(); err != nil {
		return fmt.Errorf("%w. Making one needs Linux, unshare, ip, and root or user namespaces: %w %s", errNotIsolated, err, output)
	}
	rerun := exec.CommandContext(ctx, "unshare", slices.Concat(enter, []string{self}, os.Args[1:])...)
	rerun.Env, rerun.Stdout, rerun.Stderr = append(os.Environ(), isolatedEnv+"=1"), os.Stdout, os.Stderr
	rerun.Cancel = func() error { return rerun.Process.Signal(syscall.SIGTERM) }
	return rerun.Run()
}

// checkIsolated does not take the mark's word for it, since anyone can set that.
func checkIsolated() error {
	interfaces, err := net.Interfaces()
	if err != nil {
		return err
	}
	if !IsRerun() || slices.ContainsFunc(interfaces, leadsOut) {
		return errNotIsolated
	}
	return nil
}

func leadsOut(i net.Interface) bool { return i.Flags&net.FlagUp != 0 && i.Flags&net.FlagLoopback == 0 }
