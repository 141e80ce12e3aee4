package cluster

import (
	"crypto/hkdf"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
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

// ParseSecrets reads the secrets in each text, which is a file's or a setting's. An
// error never quotes it.
func ParseSecrets(texts ...string) (*Secrets, error) {
	keys := &keySet{replaced: make(chan struct{})}
	for _, text := range texts {
		secrets, err := splitSecrets(text)
		if err != nil {
			return nil, err
		}
		for _, secret := range secrets {
			if key := deriveKey(secret, "gossip"); !slices.Contains(keys.gossip, key) {
				keys.gossip, keys.link = append(keys.gossip, key), append(keys.link, deriveKey(secret, "link"))
			}
			if len(keys.gossip) > maxSecrets {
				return nil, fmt.Errorf("there are more than %d secrets; remove those that are no longer in use", maxSecrets)
			}
		}
	}
	if len(keys.gossip) == 0 {
		return nil, errors.New("there is no secret, only comments or nothing at all; " + howToMakeASecret)
	}
	s := &Secrets{}
	s.current.Store(keys)
	return s, nil
}

// deriveKey is part of the protocol: releases that differ in it cannot meet.
func deriveKey(secret, purpose string) [32]byte {
	key, _ := hkdf.Key(sha256.New, []byte(secret), []byte("flotilla cluster secret"), purpose, 32) // it fails only on lengths that are not ours
	return [32]byte(key)
}

// Replace takes over the secrets of next, which is not to be used again. It has one caller at a time.
func (s *Secrets) Replace(next *Secrets) {
	close(s.current.Swap(next.current.Load()).replaced)
}
