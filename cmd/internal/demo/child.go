package demo

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"flotilla/cmd/internal/shell"
)

// stopTimeout is how long a child has to act on SIGTERM before it is killed.
const stopTimeout = 5 * time.Second

// family is the demo's child processes. It belongs to one goroutine.
type family struct {
	log *slog.Logger
	// onDeath is told, from another goroutine, of a child that ended unasked.
	onDeath  func(error)
	children []*child
	// serving lets the children's warnings through to the log.
	serving atomic.Bool
}

type child struct {
	name      string
	command   []string
	process   *os.Process
	killed    atomic.Bool // by the demo, on purpose
	output    *output
	terminate context.CancelFunc
	ended     chan struct{}
}

func (f *family) start(name string, command []string) (*child, error) {
	wanted, terminate := context.WithCancel(context.Background())
	c := &child{name: name, command: command, output: newOutput(f.log.With("process", name), &f.serving), terminate: terminate, ended: make(chan struct{})}

	cmd := exec.CommandContext(wanted, command[0], command[1:]...)
	// Settings that are meant for a real fleet must not reach the demo's.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, shell.EnvPrefix) })
	cmd.Stdout, cmd.Stderr = c.output, c.output
	cmd.SysProcAttr = childAttributes()
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = stopTimeout

	started := make(chan error)
	go func() {
		defer close(c.ended)
		// Linux sends the parent-death signal when the starting thread ends, so
		// that thread must last as long as the child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		if started <- err; err != nil {
			return
		}
		_ = cmd.Wait() // ProcessState says how it ended
		switch {
		case wanted.Err() != nil, c.killed.Load():
		case strings.HasPrefix(name, workerTitle("")) && cmd.ProcessState.Success():
			f.log.Info(name + " was drained, and has left")
		default:
			f.onDeath(fmt.Errorf("%s ended (%s): %s", name, cmd.ProcessState, cmp.Or(c.output.lastWords(), "it logged no error")))
		}
	}()
	if err := <-started; err != nil {
		terminate()
		return nil, fmt.Errorf("start %s: %w", name, err)
	}
	c.process = cmd.Process
	f.children = append(f.children, c)
	return c, nil
}

// workerTitle returns the name of a worker's process.
func workerTitle(name string) string { return "worker " + name }

// kill ends a child as a crash would, and returns it, or nil if there is none of that name.
func (f *family) kill(name string) *child {
	i := slices.IndexFunc(f.children, func(c *child) bool { return c.name == name })
	if i < 0 {
		return nil
	}
	c := f.children[i]
	f.children = slices.Delete(f.children, i, i+1)
	c.killed.Store(true)
	_ = c.process.Kill() // it may have ended by itself
	<-c.ended
	c.terminate()
	return c
}

// stop ends the children, last first, so that no worker outlives its engine or
// its router.
func (f *family) stop() {
	f.serving.Store(false)
	for _, c := range slices.Backward(f.children) {
		c.terminate()
		<-c.ended
	}
}

func (c *child) awaitListening(ctx context.Context) (addresses, error) {
	select {
	case addrs := <-c.output.listening:
		return addrs, nil
	case <-ctx.Done():
		return addresses{}, fmt.Errorf("%s did not start listening: %w", c.name, ctx.Err())
	}
}
