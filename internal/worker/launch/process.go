package launch

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// process is one life of an engine, held through its keeper.
type process struct {
	orders io.WriteCloser
	ended  chan struct{} // closed when no process of this life is left
	ending string        // how it ended; set before ended is closed
}

func startProcess(args, env []string, log io.Writer) (*process, error) {
	program, err := ownProgram()
	if err != nil {
		return nil, fmt.Errorf("start the engine: %w", err)
	}
	var ending strings.Builder
	keeper := &exec.Cmd{
		Path: program, Args: []string{keeperName}, Env: env, Stdout: &ending, Stderr: log,
		// A session of its own keeps Ctrl-C and group signals from the engine, which
		// has to outlast the drain.
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
		WaitDelay:   time.Second,
	}
	orders, err := keeper.StdinPipe()
	if err == nil {
		err = keeper.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("start the engine: %w", err)
	}
	p := &process{orders: orders, ended: make(chan struct{})}
	go func() {
		defer close(p.ended)
		_ = keeper.Wait()
		if ending.Len() == 0 {
			_ = syscall.Kill(-keeper.Process.Pid, syscall.SIGKILL)
		}
		p.ending = cmp.Or(ending.String(), "its keeper was killed")
	}()
	command, _ := json.Marshal(args)
	_, _ = orders.Write(command) // a keeper that cannot read it ends
	return p, nil
}

// stop sends SIGTERM, and SIGKILL after grace. It reports whether SIGTERM was enough.
func (p *process) stop(grace time.Duration) bool {
	_, _ = p.orders.Write([]byte{'\n'})
	select {
	case <-p.ended:
		return true
	case <-time.After(grace):
		_ = p.orders.Close()
		<-p.ended
		return false
	}
}
