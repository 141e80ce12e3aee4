package cluster

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const lookupTimeout = 5 * time.Second

var hostName = regexp.MustCompile(`^[\w-]+(\.[\w-]+)*\.?$`)

// seed is one value of --join.
type seed struct {
	host string
	port uint16
}

func (s seed) String() string { return net.JoinHostPort(s.host, strconv.Itoa(int(s.port))) }

func parseSeeds(values []string) ([]seed, error) {
	var seeds []seed
	for _, value := range values {
		s, ok := parseSeed(strings.TrimSpace(value))
		if !ok {
			return nil, fmt.Errorf("--join %q is not HOST or HOST:PORT: give a router's host and gossip port, such as 10.0.0.5:%d",
				value, DefaultPort)
		}
		if !slices.Contains(seeds, s) {
			seeds = append(seeds, s)
		}
	}
	return seeds, nil
}

func parseSeed(value string) (seed, bool) {
	host, port, err := net.SplitHostPort(value)
	if err != nil {
		host, port = unbracket(value), strconv.Itoa(DefaultPort)
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 {
		return seed{}, false
	}
	_, err = netip.ParseAddr(host)
	return seed{host: host, port: uint16(number)}, err == nil || hostName.MatchString(host)
}

func unbracket(host string) string {
	if strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]") {
		return host[1 : len(host)-1]
	}
	return host
}

// lookupHost returns at least one address of a name or IP literal.
func lookupHost(ctx context.Context, host string) ([]netip.Addr, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	for i, ip := range ips {
		ips[i] = ip.Unmap()
	}
	return ips, err
}

// preferFamily returns the addresses of one IP family, or all if it has none.
// A name such as localhost gives both families, and a node listens on one.
func preferFamily(ips []netip.Addr, ipv4 bool) []netip.Addr {
	same := slices.DeleteFunc(slices.Clone(ips), func(ip netip.Addr) bool { return ip.Is4() != ipv4 })
	if len(same) == 0 {
		return ips
	}
	return same
}
