package cluster

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync"
	"time"
)

const (
	secretFileInterval = 250 * time.Millisecond
	maxSecretFile      = 64 << 10
)

// WatchSecrets reads secrets from a file, and keeps them up to date with it until
// stop is called. It polls by path, which also follows a replaced file or symbolic
// link. A file that has become unusable leaves the secrets as they were.
func WatchSecrets(path string, log *slog.Logger) (secrets *Secrets, stop func(), err error) {
	text, err := readSecretFile(path)
	if err != nil {
		return nil, nil, err
	}
	if secrets, err = ParseSecrets(text); err != nil {
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	// A pipe can be read only once.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return secrets, func() {}, nil
	}
	file := &secretFile{path: path, secrets: secrets, log: log, last: reading{text: text}, settled: reading{text: text}}
	ctx, cancel := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	watching.Go(func() {
		ticker := time.NewTicker(secretFileInterval)
		defer ticker.Stop()
		for {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
				file.poll()
			}
		}
	})
	return secrets, func() {
		cancel()
		watching.Wait()
	}, nil
}

func readSecretFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(io.LimitReader(file, maxSecretFile+1))
	if len(text) > maxSecretFile {
		return "", fmt.Errorf("%s is over %d bytes, too large to be a list of secrets", path, maxSecretFile)
	}
	return string(text), err
}

// secretFile belongs to the goroutine that polls it.
type secretFile struct {
	path    string
	secrets *Secrets
	log     *slog.Logger

	last    reading
	settled reading // the last one that was acted on
	broken  bool
}

type reading struct{ text, failure string }

// poll acts on what it has read twice running, so as not to take a file that is half written.
func (f *secretFile) poll() {
	text, err := readSecretFile(f.path)
	now := reading{text: text}
	if err != nil {
		now.failure = err.Error()
	}
	if now != f.last || now == f.settled {
		f.last = now
		return
	}
	f.settled = now
	var keys *keySet
	if err == nil {
		keys, err = deriveKeys(text)
	}
	if err != nil {
		f.log.Warn("keeping the cluster secrets as they were; mend --cluster-secret-file", "file", f.path, "error", err)
	} else if f.secrets.replace(keys) || f.broken {
		f.log.Info("read the cluster secrets again", "file", f.path, "secrets", len(keys.gossip))
	}
	f.broken = err != nil
}
