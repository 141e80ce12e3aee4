package launch

import (
	"context"
	"crypto/rand"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/interp"
	"mvdan.cc/sh/v3/syntax"
)

const (
	maxScript = 1 << 20
	// maxDepth bounds the scripts that run scripts, and the other two a script that never ends.
	maxDepth      = 3
	maxCommands   = 5000
	rehearsalTime = 5 * time.Second

	// unknown is what every program prints in a rehearsal.
	unknown = "$(...)"
)

// readScript returns "" for anything but a shell script.
func readScript(path, dir string, givenToShell bool) string {
	if found, err := exec.LookPath(path); err == nil && filepath.IsAbs(found) {
		path = found
	}
	file, err := openRegular(dir, path)
	if err != nil {
		return ""
	}
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, maxScript))
	first, _, _ := strings.Cut(string(text), "\n")
	if givenToShell || strings.HasPrefix(first, "#!") && slices.ContainsFunc(strings.Fields(first), isShell) {
		return string(text)
	}
	return ""
}

// openRegular opens no pipe or device, on which it could block or have an effect.
func openRegular(dir, path string) (*os.File, error) {
	if !filepath.IsAbs(path) {
		path = filepath.Join(dir, path)
	}
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil, os.ErrNotExist
	}
	return os.Open(path)
}

// rehearse returns the first engine that shell text would start, or nil. It interprets
// the text, but runs no program and writes no file.
func (f finder) rehearse(text, name string, start invocation) *sighting {
	script, err := syntax.NewParser().Parse(strings.NewReader(text), name)
	if err != nil || start.depth == maxDepth {
		return nil
	}
	// What a program would have done may decide the way to the engine. So if the script
	// does not get there, its commands are tried in the order in which they are written.
	var commands []syntax.Node
	for node := range syntax.Preorder(script) {
		switch node.(type) {
		case *syntax.CallExpr, *syntax.DeclClause:
			commands = append(commands, node)
		}
	}
	if engine := f.interpret(start, script); engine != nil {
		return engine
	}
	return f.interpret(start, commands...)
}

func (f finder) interpret(start invocation, nodes ...syntax.Node) *sighting {
	ctx, stop := context.WithTimeout(context.Background(), rehearsalTime)
	defer stop()
	var engine atomic.Pointer[sighting] // the parts of a pipeline run at once
	var count atomic.Int64

	call := func(_ context.Context, args []string) ([]string, error) {
		if count.Add(1) > maxCommands {
			stop()
		}
		return keepGoing(args), nil
	}
	run := func(ctx context.Context, args []string) error {
		shell := interp.HandlerCtx(ctx)
		if found := f.find(invocation{args: args, env: exported(shell.Env), dir: shell.Dir, depth: start.depth + 1, confined: start.confined}); found != nil {
			engine.CompareAndSwap(nil, found)
			stop()
		}
		_, _ = io.WriteString(shell.Stdout, unknown)
		return nil
	}
	var env []string
	for name, value := range start.env {
		env = append(env, name+"="+value)
	}
	runner, err := interp.New(
		interp.Env(expand.ListEnviron(env...)), interp.Dir(start.dir), interp.Params(append([]string{"--"}, start.args...)...),
		interp.CallHandler(call), interp.ExecHandlers(func(interp.ExecHandlerFunc) interp.ExecHandlerFunc { return run }),
		interp.OpenHandler(openToRead), interp.ProcSubstHandler(substituteNothing),
	)
	if err != nil {
		return nil
	}
	for _, node := range nodes {
		if ctx.Err() == nil {
			_ = runner.Run(ctx, node) // how a script ends says nothing here
		}
	}
	runner.WaitBackground()
	return engine.Load()
}

// keepGoing rewrites the commands with which a script would give up, or wait for ever,
// for want of what its programs would have done.
func keepGoing(args []string) []string {
	switch {
	case args[0] == "exit":
		return []string{"true"}
	case args[0] == "sleep":
		return []string{"break"}
	case args[0] == "set" && len(args) > 1 && strings.HasPrefix(args[1], "-") && !slices.Contains(args, "--"):
		return append(args, "+eu")
	}
	return args
}

func exported(shell expand.Environ) variables {
	env := variables{}
	for name, variable := range shell.Each {
		if delete(env, name); variable.Exported && variable.IsSet() {
			env[name] = variable.String()
		}
	}
	return env
}

func openToRead(ctx context.Context, path string, flag int, _ os.FileMode) (io.ReadWriteCloser, error) {
	if flag == os.O_RDONLY {
		if file, err := openRegular(interp.HandlerCtx(ctx).Dir, path); err == nil {
			return file, nil
		}
	}
	return openNothing(ctx)
}

func openNothing(context.Context) (io.ReadWriteCloser, error) {
	return os.OpenFile(os.DevNull, os.O_RDWR, 0)
}

// substituteNothing stands in for the named pipe of <(...) and >(...).
func substituteNothing(context.Context, syntax.ProcOperator) (*interp.ProcSubstFile, error) {
	return &interp.ProcSubstFile{Path: "/dev/fd/" + rand.Text(), OpenSubshell: openNothing}, nil
}
