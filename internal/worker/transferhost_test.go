package worker

import (
	"log/slog"
	"strings"
	"testing"

	"flotilla/internal/cluster"
)

func TestAnEngineListensOnAPublicAddressOnlyIfAsked(t *testing.T) {
	for _, c := range []struct{ clusterHost, advertiseHost, transferHost, want string }{
		{want: "127.0.0.1"},
		{clusterHost: "10.1.2.3", want: "10.1.2.3"},
		{clusterHost: "100.64.1.2", want: "100.64.1.2"},
		{clusterHost: "fd00::1", want: "fd00::1"},
		{clusterHost: "10.1.2.3", advertiseHost: "192.0.2.1", want: "10.1.2.3"},
		{clusterHost: "0.0.0.0", advertiseHost: "127.0.0.1", want: "127.0.0.1"},
		{clusterHost: "192.0.2.1", want: "which is a public address"},
		{clusterHost: "2001:db8::1", want: "which is a public address"},
		{advertiseHost: "192.0.2.1", want: "through NAT"},
		{clusterHost: "192.0.2.1", transferHost: "10.1.2.3", want: "10.1.2.3"},
		{transferHost: "192.0.2.1", want: "192.0.2.1"},
		{transferHost: "::", want: "cannot be dialled"},
	} {
		config := Config{
			ClusterHost: c.clusterHost, AdvertiseHost: c.advertiseHost, TransferHost: c.transferHost,
			Security: cluster.Security{Insecure: true}, Logger: slog.New(slog.DiscardHandler),
		}
		ip, err := config.transferHost(t.Context())
		refused := strings.Contains(c.want, " ")
		if refused != (err != nil) || refused && !strings.Contains(err.Error(), c.want) || !refused && ip.String() != c.want {
			t.Errorf("%+v: got %s, %v", c, ip, err)
		}
	}
}
