// Flotilla turns any number of LLM engines into one OpenAI-compatible server.
package main

import (
	"os"

	"flotilla/cmd/internal/shell"
)

type cli struct {
	shell.Globals

	Demo    demoCmd    `cmd:"" help:"Try a fleet of simulated engines on this machine."`
	Version versionCmd `cmd:"" help:"Print the version."`
}

func main() {
	os.Exit(shell.Run("flotilla", "Flotilla turns any number of LLM engines into one OpenAI-compatible server.", &cli{}))
}
