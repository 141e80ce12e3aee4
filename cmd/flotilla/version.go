package main

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
)

type versionCmd struct{}

func (*versionCmd) Help() string {
	return "Prints the release and the commit that this binary was built from."
}

func (*versionCmd) Run(context.Context, *slog.Logger) error {
	version, commit := buildVersion()
	_, err := fmt.Printf("flotilla %s\ncommit   %s\n", version, commit)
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
