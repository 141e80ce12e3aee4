package arena

import (
	"context"
	"fmt"
	"math"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"

	"flotilla/cmd/internal/shell"
)

// Stage runs processes that start and end together.
type Stage struct {
	ctx     context.Context
	end     context.CancelCauseFunc
	log     *os.File
	running sync.WaitGroup
}

// NewStage returns an empty stage whose processes print to log. The context ends
// as soon as one of them does, with that as its cause.
func NewStage(ctx context.Context, log *os.File) (context.Context, *Stage) {
	ctx, end := context.WithCancelCause(ctx)
	return ctx, &Stage{ctx: ctx, end: end, log: log}
}

// Close kills the processes: nothing that they would do on a graceful stop is measured.
func (s *Stage) Close() {
	s.end(nil)
	s.running.Wait()
}

// Start runs a command in a process group of its own.
func (s *Stage) Start(command ...string) (Group, error) {
	cmd := exec.CommandContext(s.ctx, command[0], command[1:]...)
	// Settings that are meant for a real fleet must not reach this one.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, shell.EnvPrefix) })
	cmd.Env = append(cmd.Env, "RUST_LOG=warn", "NO_COLOR=1")
	cmd.Stdout, cmd.Stderr = s.log, s.log
	cmd.SysProcAttr = childAttributes()
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }

	started := make(chan error)
	s.running.Go(func() {
		// Linux sends the parent-death signal when the starting thread ends, so that
		// thread must last as long as the child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		if started <- err; err == nil {
			_ = cmd.Wait()
			s.end(fmt.Errorf("%s ended (%s)", strings.Join(command[:2], " "), cmd.ProcessState))
		}
	})
	if err := <-started; err != nil {
		return 0, err
	}
	return Group(cmd.Process.Pid), nil
}

// AllowMostFiles lets later children open as many files as the system allows, and
// returns how many that is. Go raises the limit for itself alone.
func AllowMostFiles() (int, error) {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return 0, err
	}
	limit.Cur = limit.Max
	return int(min(limit.Max, math.MaxInt32)), syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)
}
