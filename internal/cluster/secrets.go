package cluster

import (
	"crypto/hkdf"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
)

const (
	minSecretLength = 16
	// maxSecrets bounds the work that a stranger's packet costs: each key is tried on it.
	maxSecrets = 8

	howToMakeASecret = "make one with `openssl rand -hex 32`"
)

// Secrets are what the members of a fleet share. The first is used and all are
// accepted, so that they can change one node at a time. Only keys that derive from
// them are kept. It is safe for concurrent use.
type Secrets struct {
	current atomic.Pointer[keySet]
}

// keySet has a key for each secret and purpose. It never changes.
type keySet struct {
	gossip, link [][32]byte
	replaced     chan struct{} // closed once another set is current
}

// ParseSecrets reads secrets that are separated by commas or line ends.
func ParseSecrets(text string) (*Secrets, error) {
	keys, err := deriveKeys(text)
	if err != nil {
		return nil, err
	}
	s := &Secrets{}
	s.current.Store(keys)
	return s, nil
}

// deriveKeys never quotes the text in an error.
func deriveKeys(text string) (*keySet, error) {
	keys := &keySet{replaced: make(chan struct{})}
	separates := func(r rune) bool { return r == ',' || r == '\n' || r == '\r' }
	for secret := range strings.FieldsFuncSeq(strings.TrimPrefix(text, "\ufeff"), separates) {
		if secret = strings.TrimSpace(secret); secret == "" {
			continue
		}
		if len(secret) < minSecretLength {
			return nil, fmt.Errorf("secret %d has fewer than %d characters (a comma or a line end starts another secret); %s",
				len(keys.gossip)+1, minSecretLength, howToMakeASecret)
		}
		if key := deriveKey(secret, "gossip"); !slices.Contains(keys.gossip, key) {
			keys.gossip, keys.link = append(keys.gossip, key), append(keys.link, deriveKey(secret, "link"))
		}
		if len(keys.gossip) > maxSecrets {
			return nil, fmt.Errorf("there are more than %d secrets; remove those that are no longer in use", maxSecrets)
		}
	}
	if len(keys.gossip) == 0 {
		return nil, errors.New("there is no secret; " + howToMakeASecret)
	}
	return keys, nil
}

// deriveKey is part of the protocol: releases that differ in it cannot meet.
func deriveKey(secret, purpose string) [32]byte {
	key, _ := hkdf.Key(sha256.New, []byte(secret), []byte("flotilla cluster secret"), purpose, 32) // it fails only on lengths that are not ours
	return [32]byte(key)
}

// replace reports whether the keys differ from the current ones. It has one caller at a time.
func (s *Secrets) replace(keys *keySet) bool {
	if slices.Equal(keys.gossip, s.current.Load().gossip) {
		return false
	}
	close(s.current.Swap(keys).replaced)
	return true
}
