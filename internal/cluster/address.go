package cluster

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/hashicorp/go-sockaddr"
)

// Address is where a process is in the network. It comes from ResolveAddress.
type Address struct {
	// Bind is where gossip and the link listen.
	Bind netip.Addr
	// advertise is where others are told to find them.
	advertise netip.Addr
}

// Local returns the one address of this machine at which others reach the process. Behind NAT that is unknown.
func (a Address) Local() (ip netip.Addr, known bool) {
	if !a.Bind.IsUnspecified() {
		return a.Bind, true
	}
	return a.advertise, isLocal(a.advertise)
}

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// ResolveAddress turns --cluster-host and --advertise-host, either of which may
// be empty, into an Address.
//
//   - With neither, it is the local address that reaches the first seed that
//     resolves, or loopback when there are no seeds. Until a seed resolves,
//     ResolveAddress keeps trying, for as long as ctx lasts.
//   - A bind host alone is advertised too. A wildcard advertises the address
//     that reaches a seed, or else one of this machine's, private if it can be.
//   - An advertised host alone is bound too. If it is not this machine's, as
//     behind NAT, the wildcard is bound.
func ResolveAddress(ctx context.Context, bindHost, advertiseHost string, seeds []string, log *slog.Logger) (Address, error) {
	log = cmp.Or(log, slog.Default())
	parsed, err := parseSeeds(seeds)
	if err != nil {
		return Address{}, err
	}
	advertise, err := resolveFlag(ctx, "--advertise-host", advertiseHost, true)
	if err != nil {
		return Address{}, err
	}
	bind, err := resolveFlag(ctx, "--cluster-host", bindHost, !advertise.Is6())
	if err != nil {
		return Address{}, err
	}

	switch {
	case advertise.IsValid():
		return withAdvertised(bind, advertise)
	case bind.IsValid() && !bind.IsUnspecified():
		return Address{Bind: bind, advertise: bind}, nil
	}

	local := loopback
	if len(parsed) > 0 {
		if local, err = awaitRoute(ctx, parsed, !bind.Is6(), lookupHost, log); err != nil {
			return Address{}, err
		}
	}
	if !bind.IsValid() {
		return Address{Bind: local, advertise: local}, nil
	}
	// Whoever binds the wildcard expects other machines, which cannot use loopback.
	if local.IsLoopback() {
		if local, err = machineAddress(bind); err != nil {
			return Address{}, err
		}
	}
	log.Info("chose the address to advertise; --advertise-host overrides it", "advertise", local.String())
	return Address{Bind: bind, advertise: local}, nil
}

// ResolveHost turns the value of a flag into one address, of IPv4 if there is a choice.
func ResolveHost(ctx context.Context, flag, host string) (netip.Addr, error) {
	return resolveFlag(ctx, flag, host, true)
}

// resolveFlag returns the zero address for an empty host.
func resolveFlag(ctx context.Context, flag, host string, ipv4 bool) (netip.Addr, error) {
	if host == "" {
		return netip.Addr{}, nil
	}
	host = unbracket(host)
	if ip, err := netip.ParseAddr(host); err == nil {
		return ip.Unmap(), nil
	}
	if !hostName.MatchString(host) {
		return netip.Addr{}, fmt.Errorf("%s %q is not an IP address or host name: give it without scheme or port", flag, host)
	}
	ips, err := lookupHost(ctx, host)
	if err != nil {
		return netip.Addr{}, fmt.Errorf("%s: %w", flag, err)
	}
	return preferFamily(ips, ipv4)[0], nil
}

func withAdvertised(bind, advertise netip.Addr) (Address, error) {
	switch {
	case advertise.IsUnspecified():
		return Address{}, fmt.Errorf("--advertise-host %s cannot be dialled: give the address at which other nodes reach this one", advertise)
	case bind.IsLoopback() && !advertise.IsLoopback():
		return Address{}, fmt.Errorf("nothing could reach %s while this node listens on %s: set --cluster-host too", advertise, bind)
	case bind.IsValid():
	case isLocal(advertise):
		bind = advertise
	case advertise.Is4():
		bind = netip.IPv4Unspecified()
	default:
		bind = netip.IPv6Unspecified()
	}
	return Address{Bind: bind, advertise: advertise}, nil
}

func isLocal(ip netip.Addr) bool {
	conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(ip, 0)))
	if err != nil {
		return false
	}
	_ = conn.Close()
	return true
}

// machineAddress returns an address at which other machines may reach a wildcard. It
// favours private ones, and among those the interface of the default route.
func machineAddress(wildcard netip.Addr) (netip.Addr, error) {
	// What cannot be listed is not a candidate.
	private, _ := sockaddr.GetPrivateInterfaces()
	all, _ := sockaddr.GetAllInterfaces()
	var candidates []netip.Addr
	for _, found := range slices.Concat(private, all) {
		if ip := sockaddr.ToIPAddr(found.SockAddr); ip != nil && found.Flags&net.FlagUp != 0 {
			addr, _ := netip.AddrFromSlice(*(*ip).NetIP())
			candidates = append(candidates, addr.Unmap())
		}
	}
	return firstReachable(candidates, wildcard)
}

// firstReachable knows that a link on IPv6's wildcard takes both families, and on IPv4's only that.
func firstReachable(candidates []netip.Addr, wildcard netip.Addr) (netip.Addr, error) {
	for _, ip := range candidates {
		if ip.IsGlobalUnicast() && (ip.Is4() || wildcard.Is6()) {
			return ip, nil
		}
	}
	return netip.Addr{}, fmt.Errorf("this machine has no address to advertise for --cluster-host %s: set --advertise-host", wildcard)
}

// awaitRoute returns the local address that reaches the first usable seed.
func awaitRoute(ctx context.Context, seeds []seed, ipv4 bool, lookup lookupFunc, log *slog.Logger) (netip.Addr, error) {
	for logged := false; ; logged = true {
		var firstErr error
		for _, s := range seeds {
			local, err := routeTo(ctx, s, ipv4, lookup)
			if err == nil {
				return local, nil
			}
			firstErr = cmp.Or(firstErr, err)
		}
		if !logged && ctx.Err() == nil {
			log.Warn("cannot find a seed yet and will keep trying; check --join", "seed", seeds[0].String(), "error", firstErr)
		}
		select {
		case <-ctx.Done():
			return netip.Addr{}, fmt.Errorf("find seed %s: %w", seeds[0], ctx.Err())
		case <-time.After(roundInterval):
		}
	}
}

func routeTo(ctx context.Context, s seed, ipv4 bool, lookup lookupFunc) (netip.Addr, error) {
	ips, err := lookup(ctx, s.host)
	if err != nil {
		return netip.Addr{}, err
	}
	// Connecting a UDP socket picks a route and sends nothing.
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(preferFamily(ips, ipv4)[0], s.port)))
	if err != nil {
		return netip.Addr{}, err
	}
	defer func() { _ = conn.Close() }()
	return conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap(), nil
}
