// Flotilla-bench measures an OpenAI-compatible server under load, and compares routers.
package main

import (
	"io"
	"os"

	"flotilla/cmd/internal/shell"
)

type cli struct {
	shell.Globals

	Run      runCmd      `cmd:"" help:"Replay a workload against a server."`
	Search   searchCmd   `cmd:"" help:"Find the highest request rate at which a server keeps a latency target."`
	Routing  routingCmd  `cmd:"" help:"Compare routers over simulated engines."`
	Overhead overheadCmd `cmd:"" help:"Compare what routers cost in CPU, latency and memory."`
	Scale    scaleCmd    `cmd:"" help:"Measure a router in a fleet of many workers."`

	Workers workersCmd `cmd:"" hidden:""`
	Stubs   stubsCmd   `cmd:"" hidden:""`
}

func main() {
	os.Exit(shell.Run("flotilla-bench", "Measure an OpenAI-compatible server under load, and compare routers.", &cli{}))
}

// terminal returns where to show progress, or nil if nobody is watching.
func terminal() io.Writer {
	if info, err := os.Stderr.Stat(); err != nil || info.Mode()&os.ModeCharDevice == 0 {
		return nil
	}
	return os.Stderr
}
