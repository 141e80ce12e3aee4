// Package child runs the processes of the demo and the benchmarks. They take no
// settings from this one's environment, and on Linux they die with it.
package child

import (
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"flotilla/cmd/internal/shell"
)

// outputTimeout bounds the wait for a child's output, which its own children may hold open.
const outputTimeout = 5 * time.Second

// Process is a child that has started. It is safe for concurrent use.
type Process struct {
	cmd   *exec.Cmd
	ended chan struct{}
}

// Start runs a command that prints to output, with the NAME=VALUE of env added.
func Start(command []string, output io.Writer, env ...string) (*Process, error) {
	cmd := exec.Command(command[0], command[1:]...)
	// Settings that are meant for a real fleet must not reach this one.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, shell.EnvPrefix) })
	cmd.Env = append(cmd.Env, env...)
	cmd.Stdout, cmd.Stderr = output, output
	cmd.SysProcAttr = attributes()
	cmd.WaitDelay = outputTimeout

	p := &Process{cmd: cmd, ended: make(chan struct{})}
	started := make(chan error)
	go func() {
		defer close(p.ended)
		// Linux sends the parent-death signal when the starting thread ends, so
		// that thread must last as long as the child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		if started <- err; err == nil {
			_ = cmd.Wait() // ProcessState says how it ended
			killGroup(p.ID())
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

// ID returns the id of the process, which on Linux is also that of its group.
func (p *Process) ID() int { return p.cmd.Process.Pid }

// Ended is closed once the process has ended and all its output is written.
func (p *Process) Ended() <-chan struct{} { return p.ended }

// Wait returns how the process ended, once it has.
func (p *Process) Wait() *os.ProcessState {
	<-p.ended
	return p.cmd.ProcessState
}

// Kill ends the process as a crash would, and waits for that.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // it may have ended by itself
	<-p.ended
}

// Stop sends SIGTERM, and kills a process that has not ended within the grace.
func (p *Process) Stop(grace time.Duration) {
	_ = p.cmd.Process.Signal(syscall.SIGTERM) // likewise
	select {
	case <-p.ended:
	case <-time.After(grace):
		p.Kill()
	}
}
