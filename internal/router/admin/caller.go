package admin

import (
	"errors"
	"net"
	"net/http"
	"net/netip"
	"os"
	"runtime"
	"strings"

	"github.com/prometheus/procfs"

	"flotilla/internal/protocol/apierror"
)

var errNoCaller = errors.New("no process holds the other end of the connection")

// checkLocalCaller keeps the other users of a machine from changing a fleet that has no
// admin key. One who added an engine would be sent prompts, and the engines' key.
func checkLocalCaller(r *http.Request) *apierror.Error {
	// Only Linux tells who is calling. Elsewhere, taking a worker out needs no proof, as it reveals nothing.
	if r.Method == http.MethodGet || r.Method == http.MethodHead || runtime.GOOS != "linux" && strings.HasPrefix(r.URL.Path, "/workers/") {
		return nil
	}
	switch user, err := callingUser(r); {
	case err != nil:
		return apierror.New(http.StatusForbidden, "The router cannot tell which user is calling (%v), so it takes this call only with an --admin-key. Give it one.", err)
	case user != 0 && user != os.Geteuid():
		return apierror.New(http.StatusForbidden,
			"This router belongs to another user (uid %d). Only that user and root may change its fleet, unless it is given an --admin-key.", os.Geteuid())
	}
	return nil
}

// callingUser returns the id of the user who made a request from this machine.
func callingUser(r *http.Request) (int, error) {
	theirs, err := netip.ParseAddrPort(r.RemoteAddr)
	ours, isTCP := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	if err != nil || !isTCP {
		return 0, errNoCaller
	}
	kernel, err := procfs.NewDefaultFS()
	if err != nil {
		return 0, err
	}
	// A client may reach an IPv4 address from an IPv6 socket. And a table can miss a
	// socket while others come and go, so each is read twice.
	tables := []func() (procfs.NetTCP, error){kernel.NetTCP, kernel.NetTCP6} //nolint:staticcheck // netlink is faster, but sandboxes lack it
	for _, read := range append(tables, tables...) {
		sockets, err := read()
		if err != nil && !errors.Is(err, os.ErrNotExist) {
			return 0, err
		}
		for _, s := range sockets {
			// A socket that has been closed has no inode, and is listed as root's.
			if s.Inode != 0 && isAt(s.LocalAddr, s.LocalPort, theirs) && isAt(s.RemAddr, s.RemPort, ours.AddrPort()) {
				return int(s.UID), nil
			}
		}
	}
	return 0, errNoCaller
}

func isAt(ip net.IP, port uint64, address netip.AddrPort) bool {
	return port == uint64(address.Port()) && ip.Equal(address.Addr().AsSlice())
}
