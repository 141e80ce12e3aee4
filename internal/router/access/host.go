package access

import (
	"net/netip"
	"net/url"
	"strings"
)

// IsLocalName reports whether a Host header is an address or localhost. No web page can
// point either at a router, as it can a DNS name of its own.
func IsLocalName(host string) bool {
	name := strings.ToLower((&url.URL{Host: host}).Hostname())
	_, err := netip.ParseAddr(name)
	return err == nil || name == "localhost" || strings.HasSuffix(name, ".localhost")
}
