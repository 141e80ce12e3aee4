package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"

	"flotilla/internal/cluster"
)

// sharedAddresses are not routed on the internet either. Pod networks and VPNs use them.
var sharedAddresses = netip.MustParsePrefix("100.64.0.0/10")

// transferHost returns the address on which a launched engine listens for other engines. Those show no secret,
// so a public address that will do for the link has to be asked for.
func (c *Config) transferHost(ctx context.Context) (netip.Addr, error) {
	if c.TransferHost != "" {
		address, err := cluster.ResolveHost(ctx, "--transfer-host", c.TransferHost)
		if err == nil && address.IsUnspecified() {
			err = fmt.Errorf("--transfer-host %s cannot be dialled: give the one address of this machine at which other engines reach it", address)
		}
		return address, err
	}
	address, err := cluster.ResolveAddress(ctx, c.ClusterHost, c.AdvertiseHost, c.Seeds, c.Logger)
	if err = cmp.Or(err, c.Security.Permit(address)); err != nil {
		return netip.Addr{}, err
	}
	switch ip, known := address.Local(); {
	case !known:
		return ip, errors.New("--advertise-host is not an address of this machine, and engines cannot hand over caches through NAT; give one that is as --transfer-host")
	case !ip.IsLoopback() && !ip.IsPrivate() && !ip.IsLinkLocalUnicast() && !sharedAddresses.Contains(ip):
		return ip, fmt.Errorf("with --role the engine would hand its caches to anyone who reaches %s, which is a public address; "+
			"give a private one as --transfer-host, or this one if a firewall guards it", ip)
	default:
		return ip, nil
	}
}
