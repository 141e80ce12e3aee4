package cluster

import (
	"context"
	"slices"

	"github.com/hashicorp/memberlist"
)

// newKeyring returns gossip's keyring, which is nil without secrets, and a function
// that keeps it up to date until its context ends.
func newKeyring(secrets *Secrets) (*memberlist.Keyring, func(context.Context)) {
	if secrets == nil {
		return nil, func(context.Context) {}
	}
	ring, keys := &memberlist.Keyring{}, secrets.current.Load()
	install(ring, keys.gossip)
	return ring, func(ctx context.Context) {
		for {
			select {
			case <-ctx.Done():
				return
			case <-keys.replaced:
				keys = secrets.current.Load()
				install(ring, keys.gossip)
			}
		}
	}
}

// install makes the ring hold just these keys, and never leaves it empty, which would
// turn encryption off. The ring's methods fail only on a key of the wrong size, on
// using an absent one and on removing the first.
func install(ring *memberlist.Keyring, keys [][32]byte) {
	for _, key := range keys {
		_ = ring.AddKey(key[:])
	}
	_ = ring.UseKey(keys[0][:])
	if len(ring.GetKeys()) == len(keys) {
		return
	}
	// Removing any key but the last shifts a slice that gossip reads without the
	// lock. So the keys that stay move to the front first.
	for _, key := range slices.Backward(keys) {
		_ = ring.UseKey(key[:])
	}
	for _, stale := range slices.Backward(ring.GetKeys()[len(keys):]) {
		_ = ring.RemoveKey(stale)
	}
}
