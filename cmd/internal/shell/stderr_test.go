package shell

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// talkCmd writes lines of about 100 bytes to standard error, in each of the three ways there are.
type talkCmd struct {
	Lines int
	Then  string
}

func (c *talkCmd) Run(logger *slog.Logger, spool *Spool) error {
	restore, err := CaptureStderr(spool)
	if err != nil {
		return err
	}
	defer restore()
	for i := range c.Lines {
		logger.Info("talking", "line", i)
		log.Println("talking", i)
		fmt.Fprintf(os.Stderr, "talking %90d\n", i)
	}
	switch c.Then {
	case "print":
		_, err := fmt.Println("done")
		return err
	case "start-child":
		fmt.Println(exec.Command("/bin/sh", "-c", "kill -PIPE $$").Run())
	case "crash":
		for now := (unix.Stat_t{}); unix.Fstat(unix.Stderr, &now) == nil && now.Mode&unix.S_IFMT == unix.S_IFIFO; {
			time.Sleep(time.Millisecond)
		}
		panic("crashed")
	}
	return nil
}

// pipeTo returns a pipe that nobody reads, or whose reader has gone.
func pipeTo(t *testing.T, reader string) *os.File {
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	if reader == "closed" {
		_ = r.Close()
	}
	t.Cleanup(func() { _, _ = r.Close(), w.Close() })
	return w
}

// exitOf gives -1 for a program that was killed or hung.
func exitOf(t *testing.T, cmd *exec.Cmd) int {
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = cmd.Process.Kill() })()
	if err := cmd.Wait(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		t.Fatal(err)
	}
	return cmd.ProcessState.ExitCode()
}

func TestStandardErrorCannotHangOrKillAProgram(t *testing.T) {
	for _, tc := range []struct {
		reader, then string
		status       int
	}{{"blocked", "print", 0}, {"closed", "print", 0}, {"blocked", "crash", 2}} {
		t.Run(tc.reader+" "+tc.then, func(t *testing.T) {
			t.Parallel()
			cmd := program(t, "talk", "--lines", "40000", "--then", tc.then)
			cmd.Stdout, cmd.Stderr = io.Discard, pipeTo(t, tc.reader)
			if status := exitOf(t, cmd); status != tc.status {
				t.Errorf("%v, want status %d", cmd.ProcessState, tc.status)
			}
		})
	}
}

func TestABurstJustBeforeTheExitLosesNothing(t *testing.T) {
	out, err := program(t, "talk", "--lines", "10000").CombinedOutput()
	if lines := strings.Count(string(out), "talking"); err != nil || lines != 30000 || strings.Count(string(out), "\n") != lines {
		t.Errorf("%d of 30000 lines came: %v", lines, err)
	}
}

func TestAChildCanStillDieOfSIGPIPE(t *testing.T) {
	if out, err := program(t, "talk", "--then", "start-child").Output(); err != nil || string(out) != "signal: broken pipe\n" {
		t.Errorf("the child ended with %q: %v", out, err)
	}
}

func TestACommandWhoseOutputNobodyReadsEndsQuietly(t *testing.T) {
	var said strings.Builder
	cmd := program(t, "talk", "--then", "print")
	cmd.Stdout, cmd.Stderr = pipeTo(t, "closed"), &said
	if status := exitOf(t, cmd); status != 128+int(syscall.SIGPIPE) || said.Len() > 0 {
		t.Errorf("%v, after %q", cmd.ProcessState, &said)
	}
}
