package main

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"

	"flotilla/internal/protocol"
)

// version and commit are set by the linker, from deploy/package/version.sh.
var version, commit string

type versionCmd struct{}

func (*versionCmd) Help() string {
	return "Prints the release, the commit it was built from, and the link protocol that it speaks.\n\nExample:\n\n    flotilla version"
}

func (*versionCmd) Run(context.Context, *slog.Logger) error {
	release, revision := buildVersion()
	_, err := fmt.Printf("flotilla %s\ncommit   %s\nprotocol %d\n", release, revision, protocol.Version)
	return err
}

// buildVersion falls back on what the Go tool stamps into a build without make.
func buildVersion() (release, revision string) {
	if info, ok := debug.ReadBuildInfo(); ok {
		release = info.Main.Version
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				revision = setting.Value
			}
		}
	}
	return cmp.Or(version, release, "unknown"), cmp.Or(commit, revision, "unknown")
}
