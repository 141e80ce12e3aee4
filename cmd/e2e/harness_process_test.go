// Package e2e tests the built binary: routers and workers are real processes
// that gossip and link over loopback, and only the engines are stand-ins.
package e2e

import (
	"bytes"
	"cmp"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/tidwall/gjson"
)

// patience bounds every wait. No test depends on its value, and those of real engines raise it.
var patience = 2 * time.Minute

var binary string

var otherBinary = flag.String("binary", "", "a flotilla to run in place of this tree's, such as an earlier one to compare with")

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "flotilla-e2e")
	if err != nil {
		panic(err)
	}
	// The secret that is made for the user stays out of the real home.
	if err := os.Setenv("XDG_STATE_HOME", filepath.Join(dir, "state")); err != nil {
		panic(err)
	}
	binary = filepath.Join(dir, "flotilla")
	build := []string{"build", "-o", binary}
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		build = append(build, "-race")
	}
	code := 1
	if output, err := exec.Command("go", append(build, "flotilla/cmd/flotilla")...).CombinedOutput(); err != nil {
		fmt.Fprintf(os.Stderr, "build: %v\n%s", err, output)
	} else {
		flag.Parse()
		binary = cmp.Or(*otherBinary, binary)
		code = m.Run()
	}
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

// await polls until check returns nil, and otherwise fails with its last error.
func await(t *testing.T, check func() error) {
	t.Helper()
	awaitFor(t, patience, check)
}

func awaitFor(t *testing.T, limit time.Duration, check func() error) {
	t.Helper()
	deadline := time.Now().Add(limit)
	for pause := 2 * time.Millisecond; ; pause = min(2*pause, limit/2000) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting: %v", err)
		}
		time.Sleep(pause)
	}
}

// differs is the error of an await that has not seen its value yet.
func differs[T comparable](what string, got, want T) error {
	if got == want {
		return nil
	}
	return fmt.Errorf("%s is %v, want %v", what, got, want)
}

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if err := differs(what, got, want); err != nil {
		t.Error(err)
	}
}

// process is a child that ends with the test.
type process struct {
	t      *testing.T
	cmd    *exec.Cmd
	exited chan struct{}

	mu     sync.Mutex
	output bytes.Buffer
}

// start runs a flotilla command with JSON logs.
func start(t *testing.T, command string, args ...string) *process {
	t.Helper()
	return startProgram(t, binary, append([]string{command, "--log-format", "json"}, args...)...)
}

func startProgram(t *testing.T, program string, args ...string) *process {
	t.Helper()
	p := &process{t: t, cmd: exec.Command(program, args...), exited: make(chan struct{})}
	p.cmd.Stdout, p.cmd.Stderr = p, p
	p.cmd.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0")
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	p.cmd.WaitDelay = time.Second
	if err := p.cmd.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		_ = p.cmd.Wait()
		close(p.exited)
	}()
	t.Cleanup(func() {
		if p.running() {
			_ = syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL)
		}
		<-p.exited
		log := p.log()
		if strings.Contains(log, "DATA RACE") || strings.Contains(log, "\ngoroutine ") {
			t.Errorf("%s raced or panicked", args)
		}
		if t.Failed() {
			t.Logf("%s:\n%s", args, log[max(0, len(log)-6000):])
		}
	})
	return p
}

func (p *process) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(data)
}

func (p *process) log() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

func (p *process) running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// logLines returns the lines logged so far with this message.
func (p *process) logLines(message string) (lines []gjson.Result) {
	for line := range strings.Lines(p.log()) {
		if entry := gjson.Parse(line); strings.HasSuffix(line, "\n") && entry.Get("msg").Str == message {
			lines = append(lines, entry)
		}
	}
	return lines
}

func (p *process) awaitLog(message string) gjson.Result {
	p.t.Helper()
	await(p.t, func() error {
		running := p.running()
		if len(p.logLines(message)) > 0 {
			return nil
		}
		if !running {
			p.t.Fatalf("exited without logging %q", message)
		}
		return fmt.Errorf("%q has not been logged", message)
	})
	return p.logLines(message)[0]
}

func (p *process) signal(signal syscall.Signal) {
	p.t.Helper()
	if err := p.cmd.Process.Signal(signal); err != nil {
		p.t.Fatal(err)
	}
}

func (p *process) awaitExit() int {
	p.t.Helper()
	await(p.t, func() error { return differs("running", p.running(), false) })
	return p.cmd.ProcessState.ExitCode()
}

// stop ends the process as an operator would, and requires a clean exit.
func (p *process) stop() {
	p.t.Helper()
	p.signal(syscall.SIGTERM)
	expect(p.t, "exit code", p.awaitExit(), 0)
}

func (p *process) kill() {
	p.t.Helper()
	p.signal(syscall.SIGKILL)
	p.awaitExit()
}

// freeze returns once the process stands still, which is some time after the signal.
func (p *process) freeze() {
	p.t.Helper()
	p.signal(syscall.SIGSTOP)
	await(p.t, func() error {
		var status syscall.WaitStatus
		_, err := syscall.Wait4(p.cmd.Process.Pid, &status, syscall.WUNTRACED|syscall.WNOHANG, nil)
		return cmp.Or(err, differs("stopped", status.Stopped(), true))
	})
}
