package router

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"flotilla/internal/reload"
	"flotilla/internal/router/access"
)

// credentials are the keys and the certificate of the HTTP ports.
type credentials struct {
	adminKeys   access.Keys
	flagKeys    access.Keys
	allKeys     *reload.Files[access.Keys]     // the file's and flagKeys; nil without a file
	certificate *reload.Files[tls.Certificate] // nil without TLS
}

func loadCredentials(config Config) (c *credentials, err error) {
	c = &credentials{}
	if c.adminKeys, err = access.Unnamed(config.AdminKeys...); err != nil {
		return nil, fmt.Errorf("--admin-key: %w", err)
	}
	if c.flagKeys, err = access.Unnamed(config.APIKeys...); err != nil {
		return nil, fmt.Errorf("--api-key: %w", err)
	}
	keepApart := func(keys access.Keys) access.Keys {
		if !config.SharePrefixCache {
			keys.DeriveSalts()
		}
		return keys
	}
	c.flagKeys = keepApart(c.flagKeys)
	if path := config.APIKeyFile; path != "" {
		if c.allKeys, err = reload.Open(func(contents [][]byte) (*access.Keys, error) {
			named, err := access.ParseFile(contents[0])
			// Whoever comments out the last key means to revoke it. A file of no bytes may be half written.
			if errors.Is(err, access.ErrNoKeys) && c.allKeys != nil && len(contents[0]) > 0 {
				config.Logger.Warn("the key file has no keys left, so none of its keys opens the API", "file", path)
				named, err = access.Unnamed(rand.Text()) // with no key at all the API would be open
			}
			if err != nil {
				return nil, fmt.Errorf("%s:%w", path, err)
			}
			// Of two equal keys the last counts, so the file's terms hold.
			return new(slices.Concat(c.flagKeys, keepApart(named))), nil
		}, path); err != nil {
			return nil, fmt.Errorf("--api-key-file: %w", err)
		}
	}
	if config.CertFile != "" {
		if c.certificate, err = reload.Open(func(contents [][]byte) (*tls.Certificate, error) {
			pair, err := tls.X509KeyPair(contents[0], contents[1])
			return &pair, err
		}, config.CertFile, config.KeyFile); err != nil {
			return nil, fmt.Errorf("--ssl-certfile and --ssl-keyfile must be a certificate and its key, in PEM and without a password: %w", err)
		}
	}
	return c, nil
}

// follow reloads the files as they change, in tasks that last until ctx ends.
func (c *credentials) follow(ctx context.Context, tasks *sync.WaitGroup, log *slog.Logger) {
	if c.allKeys != nil {
		tasks.Go(func() { c.allKeys.Follow(ctx, log, "reloaded") })
	}
	if c.certificate != nil {
		tasks.Go(func() { c.certificate.Follow(ctx, log, "reloaded") })
	}
}

func (c *credentials) apiKeys() access.Keys {
	if c.allKeys == nil {
		return c.flagKeys
	}
	return *c.allKeys.Current()
}

// tls returns nil if the API is served without.
func (c *credentials) tls() *tls.Config {
	if c.certificate == nil {
		return nil
	}
	return &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return c.certificate.Current(), nil }}
}
