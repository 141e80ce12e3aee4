package access

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
)

// derivedMark starts each salt that a router makes. They are not secret, so none that a
// client sends may reach an engine as it is.
const derivedMark = "flotilla-"

// DeriveSalts gives each key that has no salt one of its name, or of itself if it has no
// name. Nothing else goes into it, so all routers agree.
func (keys Keys) DeriveSalts() {
	for _, key := range keys {
		if key.CacheSalt == "" {
			key.CacheSalt, key.saltIsDerived = deriveSalt("holder", key.Tenant()), true
		}
	}
}

// SaltFor returns the salt of a request with this key, which is nil on an open API. It
// is "" if the request may go on as it is. asked is the client's own salt, or "": that can
// divide the key's cache, as a gateway does for its users, but never lead out of it.
func (k *Key) SaltFor(asked string) string {
	switch {
	case k == nil && !strings.Contains(asked, derivedMark):
		return ""
	case k == nil:
		return deriveSalt("client", "", asked)
	case asked == "", k.CacheSalt != "" && !k.saltIsDerived:
		return k.CacheSalt
	}
	return deriveSalt("client", k.CacheSalt, asked)
}

// Differ reports whether any of the keys is to be kept apart from this one.
func (keys Keys) Differ(from *Key) bool {
	return slices.ContainsFunc(keys, func(key *Key) bool { return key.CacheSalt != from.CacheSalt })
}

func deriveSalt(parts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return fmt.Sprintf("%s%x", derivedMark, sum[:16])
}
