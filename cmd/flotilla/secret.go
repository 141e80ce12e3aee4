package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"flotilla/internal/cluster"
	"flotilla/internal/reload"
)

// security keeps its secrets up to date until stop is called.
func (f *nodeFlags) security(role cluster.Role, log *slog.Logger) (security cluster.Security, stop func(), err error) {
	security.Insecure, stop = f.Insecure, func() {}
	switch {
	case len(f.ClusterSecret) > 0 && f.ClusterSecretFile != "":
		err = errors.New("give either --cluster-secret or --cluster-secret-file, not both")
	case len(f.ClusterSecret) > 0:
		if security.Secrets, err = cluster.ParseSecrets(f.ClusterSecret...); err != nil {
			err = fmt.Errorf("--cluster-secret: %w", err)
		}
	case f.ClusterSecretFile != "":
		if security.Secrets, stop, err = followSecrets(f.ClusterSecretFile, log); err != nil {
			err = fmt.Errorf("--cluster-secret-file: %w", err)
		}
	case !f.Insecure:
		security.OfUser = true
		security.Secrets, err = userSecret(role, log)
	}
	return security, stop, err
}

// followSecrets leaves the secrets as they were if the file becomes unusable.
func followSecrets(path string, log *slog.Logger) (secrets *cluster.Secrets, stop func(), err error) {
	file, err := reload.Open(func(contents [][]byte) (*cluster.Secrets, error) {
		switch read, err := cluster.ParseSecrets(string(contents[0])); {
		case err != nil:
			return nil, fmt.Errorf("%s: %w", path, err)
		case secrets == nil:
			secrets = read
		default:
			secrets.Replace(read)
		}
		return secrets, nil
	}, path)
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	var following sync.WaitGroup
	following.Go(func() { file.Follow(ctx, log, "read the cluster secrets again") })
	return secrets, func() {
		cancel()
		following.Wait()
	}, nil
}

func userSecret(role cluster.Role, log *slog.Logger) (*cluster.Secrets, error) {
	secrets, path, err := cluster.UserSecret()
	switch {
	case err == nil:
		log.Info("no cluster secret was given, so only this user's processes can join", "secret_file", path)
		return secrets, nil
	case !errors.Is(err, cluster.ErrNoPlace):
		return nil, err
	case role == cluster.RoleRouter:
		// In a read-only container it can still serve the engines that it attaches to.
		log.Warn("no other process can join this router; to let them, give all the same --cluster-secret", "error", err)
		return cluster.ParseSecrets(rand.Text())
	}
	return nil, fmt.Errorf("%w; give the router and this worker the same --cluster-secret or --cluster-secret-file", err)
}
