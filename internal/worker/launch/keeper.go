package launch

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
)

// A keeper is a copy of this program that stands between the worker and one life
// of an engine. A killed worker cannot clean up, and the kernel's parent-death
// signal reaches no grandchild, but a keeper sees its standard input close.
//
//	stdin:  the command as JSON; then any byte asks for SIGTERM, and EOF for SIGKILL
//	stdout: how the engine ended
//	stderr: the engine's log
//
// Its name leaves out "flotilla", so that killing workers by name spares it.
const keeperName = "engine-keeper"

// KeepIfAsked returns at once, unless this process was started as a keeper.
func KeepIfAsked() {
	if os.Args[0] != keeperName || syscall.Getpgrp() != os.Getpid() {
		return
	}
	// Caught and not ignored, because the engine would inherit the ignoring.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGPIPE)
	runtime.LockOSThread() // the parent-death signal follows the thread that forked
	fmt.Print(keep(os.Stdin))
	_ = syscall.Kill(0, syscall.SIGKILL) // the group, which ends the keeper too
	os.Exit(1)
}

func keep(orders io.Reader) (ending string) {
	var args []string
	decoder := json.NewDecoder(orders)
	if err := decoder.Decode(&args); err != nil {
		return err.Error()
	}
	orders = io.MultiReader(decoder.Buffered(), orders)
	engine := exec.Command(args[0], args[1:]...)
	engine.Stdout, engine.Stderr = os.Stderr, os.Stderr
	engine.SysProcAttr = adoptDescendants()
	if err := engine.Start(); err != nil {
		return err.Error()
	}
	ended, childless := make(chan string, 1), make(chan struct{})
	go reap(engine.Process.Pid, ended, childless)
	defer killDescendants(childless)

	terminate, abandoned := make(chan struct{}), make(chan struct{})
	go func() {
		if n, _ := orders.Read(make([]byte, 1)); n > 0 {
			close(terminate)
			_, _ = io.Copy(io.Discard, orders)
		}
		close(abandoned)
	}()
	select {
	case ending := <-ended:
		return ending
	case <-abandoned:
	case <-terminate:
		// The whole group gets the signal and the time: a shell passes nothing on.
		_ = syscall.Kill(0, syscall.SIGTERM)
		select {
		case <-childless:
		case <-abandoned:
		}
	}
	return "stopped"
}

func reap(engine int, ended chan<- string, childless chan<- struct{}) {
	defer close(childless)
	for {
		var status syscall.WaitStatus
		switch pid, err := syscall.Wait4(-1, &status, 0, nil); {
		case err == syscall.EINTR:
		case err != nil:
			return
		case pid != engine:
		case status.Signaled():
			engine = 0
			ended <- "signal: " + status.Signal().String()
		default:
			engine = 0
			ended <- fmt.Sprint("exit status ", status.ExitStatus())
		}
	}
}
