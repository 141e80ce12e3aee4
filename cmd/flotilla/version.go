package main

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"

	"flotilla/protocol"
)

type versionCmd struct{}

func (*versionCmd) Help() string {
	return "Prints the release, the commit it was built from, and the newest link protocol that it speaks."
}

func (*versionCmd) Run(context.Context, *slog.Logger) error {
	version, commit := buildVersion()
	_, err := fmt.Printf("flotilla %s\ncommit   %s\nprotocol %d\n", version, commit, protocol.Version)
	return err
}

// buildVersion returns what the Go tool stamped from the Git tag and commit.
func buildVersion() (version, commit string) {
	if info, ok := debug.ReadBuildInfo(); ok {
		version = info.Main.Version
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				commit = setting.Value
			}
		}
	}
	return cmp.Or(version, "unknown"), cmp.Or(commit, "unknown")
}
