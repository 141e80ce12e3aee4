package shell

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
)

// asProgram makes the test binary run as a program built on the shell.
const asProgram = "SHELL_TEST_AS_PROGRAM"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		os.Exit(Run("program", "", &struct {
			Globals
			Wait waitCmd `cmd:""`
			Fail failCmd `cmd:""`
			Talk talkCmd `cmd:""`
		}{}))
	}
	os.Exit(m.Run())
}

type waitCmd struct{ Stubborn bool }

func (c *waitCmd) Run(ctx context.Context) error {
	fmt.Println("running")
	<-ctx.Done()
	fmt.Println("stopping")
	if c.Stubborn {
		_, _ = io.Copy(io.Discard, os.Stdin)
	}
	return ctx.Err()
}

type failCmd struct{}

func (*failCmd) Run(log *slog.Logger) error {
	log.Info("trying")
	return errors.New("no luck")
}

func program(t *testing.T, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], args...)
	cmd.Env = []string{asProgram + "=1"}
	return cmd
}

func TestFirstSignalStopsGracefullyAndSecondAtOnce(t *testing.T) {
	for signals, want := range map[int]int{1: 0, 2: 128 + int(syscall.SIGTERM)} {
		cmd := program(t, "wait", fmt.Sprint("--stubborn=", signals == 2))
		_, inErr := cmd.StdinPipe()
		stdout, outErr := cmd.StdoutPipe()
		if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
			t.Fatal(err)
		}
		lines := bufio.NewScanner(stdout)
		for range signals {
			lines.Scan()
			if err := cmd.Process.Signal(syscall.SIGTERM); err != nil {
				t.Fatal(err)
			}
		}
		if err := cmd.Wait(); cmd.ProcessState.ExitCode() != want {
			t.Errorf("after %d signals: %v, want status %d", signals, err, want)
		}
	}
}

func TestFailureIsReportedInTheLogFormat(t *testing.T) {
	for _, tc := range []struct {
		args          string
		status, lines int
		want          string
	}{
		{"fail", exitFailure, 2, `"error":"no luck"}`},
		{"fail --log-level error", exitFailure, 1, `"error":"no luck"}`},
		{"fail --log-format text", exitFailure, 2, "INF trying\nprogram: no luck\n"},
		{"fail --colour", exitUsage, 2, `Run "program fail --help"`},
	} {
		cmd := program(t, strings.Fields(tc.args)...)
		out, err := cmd.CombinedOutput()
		if cmd.ProcessState.ExitCode() != tc.status || strings.Count(string(out), "\n") != tc.lines || !strings.Contains(string(out), tc.want) {
			t.Errorf("%+v: %v, with output:\n%s", tc, err, out)
		}
	}
}
