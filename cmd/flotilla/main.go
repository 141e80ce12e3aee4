// Flotilla turns any number of LLM engines into one OpenAI-compatible server.
package main

import (
	"os"

	"flotilla/cmd/internal/shell"
)

type cli struct {
	shell.Globals

	Version versionCmd `cmd:"" help:"Print the version."`
}

func main() {
	os.Exit(shell.Run("flotilla", "Flotilla turns any number of LLM engines into one OpenAI-compatible server.", &cli{}))
}
