package arena

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"

	"flotilla/cmd/internal/shell"
)

// supervise runs a command until ctx ends, and then kills it: nothing that it
// would do on a graceful stop is measured. Any earlier end is an error.
func supervise(ctx context.Context, command []string, log *os.File) error {
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	// Settings that are meant for a real fleet must not reach this one.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, shell.EnvPrefix) })
	cmd.Env = append(cmd.Env, "RUST_LOG=warn", "NO_COLOR=1")
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = childAttributes()

	// Linux sends the parent-death signal when the starting thread ends, so that
	// thread must last as long as the child.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	switch err := cmd.Run(); {
	case ctx.Err() != nil:
		return nil
	case cmd.ProcessState == nil:
		return err
	}
	return fmt.Errorf("%s ended (%s)", strings.Join(command[:2], " "), cmd.ProcessState)
}
