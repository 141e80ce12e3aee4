package arena

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// HasTLS reports whether the router can serve its clients over TLS.
func (r Router) HasTLS() bool { return r != vllmRouter }

// writeKeyPair returns a file with a new key and its certificate, which lasts until ctx ends.
func writeKeyPair(ctx context.Context) (string, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return "", err
	}
	template := &x509.Certificate{DNSNames: []string{"localhost"}, NotBefore: time.Now(), NotAfter: time.Now().AddDate(1, 0, 0)}
	certificate, err1 := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	private, err2 := x509.MarshalPKCS8PrivateKey(key)
	dir, err3 := os.MkdirTemp("", "flotilla-tls")
	if err := errors.Join(err1, err2, err3); err != nil {
		return "", err
	}
	context.AfterFunc(ctx, func() { _ = os.RemoveAll(dir) })
	path := filepath.Join(dir, "pair.pem")
	return path, os.WriteFile(path, slices.Concat(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})), 0o600)
}

// secure has the router serve its API with a key pair. nginx has that in its configuration.
func (d *deployment) secure(router Router, keyPair string) {
	switch {
	case router.IsFlotilla():
		d.commands[0] = append(d.commands[0], "--ssl-certfile", keyPair)
	case router.IsPeer():
		d.commands[0] = append(d.commands[0], "--tls-cert-path", keyPair, "--tls-key-path", keyPair)
	}
	secured := strings.Replace(d.api, "http:", "https:", 1)
	d.api, d.workerList = secured, strings.Replace(d.workerList, d.api+"/", secured+"/", 1)
}
