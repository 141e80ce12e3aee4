package main

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"flotilla/cluster"
)

// secretFlags say who may be in the fleet. Routers and workers take the same ones.
type secretFlags struct {
	ClusterSecret     []string `sep:"none" placeholder:"SECRET" help:"Secret that encrypts and authenticates gossip and links; make one with 'openssl rand -hex 32'. Of several, the first is used and all are accepted."`
	ClusterSecretFile string   `placeholder:"FILE" help:"File with such secrets, one on each line. It is read again when it changes."`
	Insecure          bool     `help:"Go beyond loopback without a cluster secret. Anyone on the network can then read prompts and submit work."`
}

// security keeps its secrets up to date until stop is called.
func (f *secretFlags) security(log *slog.Logger) (security cluster.Security, stop func(), err error) {
	security.Insecure, stop = f.Insecure, func() {}
	switch given := strings.Join(f.ClusterSecret, "\n"); {
	case given != "" && f.ClusterSecretFile != "":
		err = errors.New("give either --cluster-secret or --cluster-secret-file, not both")
	case given != "":
		if security.Secrets, err = cluster.ParseSecrets(given); err != nil {
			err = fmt.Errorf("--cluster-secret: %w", err)
		}
	case f.ClusterSecretFile != "":
		if security.Secrets, stop, err = cluster.WatchSecrets(f.ClusterSecretFile, log); err != nil {
			err = fmt.Errorf("--cluster-secret-file: %w", err)
		}
	}
	return security, stop, err
}
