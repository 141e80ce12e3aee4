package link

import (
	"net/netip"
	"testing"
)

func TestAPortIsFreeOnceItsListenerHasClosed(t *testing.T) {
	for _, addr := range []netip.AddrPort{loopback, netip.MustParseAddrPort("[::1]:0")} {
		for round := range 100 {
			listener, err := Listen(addr, testConfig("worker"), echo)
			if err != nil && round == 0 && addr.Addr().Is6() {
				t.Skip("no IPv6 here:", err)
			} else if err != nil {
				t.Fatal(err)
			}
			addr = listener.Addr()
			listener.Close()
		}
	}
}
