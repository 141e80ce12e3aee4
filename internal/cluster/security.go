package cluster

import (
	"errors"
	"fmt"
	"net/netip"
)

var errConfined = errors.New("no cluster secret was given")

// Security says who may be in the fleet. The zero value keeps a node on loopback.
type Security struct {
	// Secrets, if set, encrypt and authenticate gossip and the link.
	Secrets *Secrets
	// OfUser says that Secrets were not given, but made for the user. No other machine
	// has them, so the node stays on loopback.
	OfUser bool
	// Insecure lets a node without Secrets go beyond loopback.
	Insecure bool
}

// LinkKeys returns a function that gives the link's current keys, or nil without Secrets.
func (s Security) LinkKeys() func() [][32]byte {
	if s.Secrets == nil {
		return nil
	}
	return func() [][32]byte { return s.Secrets.current.Load().link }
}

// Permit refuses an address that would open the fleet to anyone on the network.
func (s Security) Permit(address Address) error {
	if !s.allows(address.Bind) {
		return fmt.Errorf("will not listen on %s, beyond loopback, because %w: give every router and worker the same "+
			"--cluster-secret or --cluster-secret-file (%s), or pass --insecure on a network that you trust", address.Bind, errConfined, howToMakeASecret)
	}
	return nil
}

// allows reports whether the node may listen on ip, or talk to it.
func (s Security) allows(ip netip.Addr) bool {
	return s.Secrets != nil && !s.OfUser || s.Insecure || ip.Unmap().IsLoopback()
}
