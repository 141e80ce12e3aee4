package cluster

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
)

func TestParseSeed(t *testing.T) {
	for value, want := range map[string]string{
		"router":        "router:7946",
		"a.b_c.d-e.:12": "a.b_c.d-e.:12",
		"10.0.0.5":      "10.0.0.5:7946",
		"::1":           "[::1]:7946",
		"[::1]":         "[::1]:7946",
		"[::1]:12":      "[::1]:12",
	} {
		if got, ok := parseSeed(value); !ok || got.String() != want {
			t.Errorf("%q gives %v, %v; want %s", value, got, ok, want)
		}
	}
	for _, value := range []string{"", ":12", "a:", "a:0", "a:65536", "a:b", "a b", "a/b", "http://a", "http://a:12"} {
		if got, ok := parseSeed(value); ok {
			t.Errorf("%q was read as %v", value, got)
		}
	}
}

func TestResolveAddress(t *testing.T) {
	for _, tc := range []struct {
		bind, advertise string
		seeds           []string
		wantBind        string
	}{
		{wantBind: "127.0.0.1"},
		{seeds: []string{"localhost"}, wantBind: "127.0.0.1"},
		{bind: "localhost", wantBind: "127.0.0.1"},
		{advertise: "127.0.0.1", wantBind: "127.0.0.1"},
		{bind: "0.0.0.0", advertise: "127.0.0.1", wantBind: "0.0.0.0"},
	} {
		got, err := ResolveAddress(t.Context(), tc.bind, tc.advertise, tc.seeds, nil)
		if want := (Address{Bind: netip.MustParseAddr(tc.wantBind), advertise: loopback}); err != nil || got != want {
			t.Errorf("%+v gives %v, %v; want %v", tc, got, err, want)
		}
	}
}

func TestAWildcardAdvertisesAnAddressThatItListensOn(t *testing.T) {
	v4, v6 := netip.MustParseAddr("192.0.2.2"), netip.MustParseAddr("fd00::2")
	candidates := []netip.Addr{loopback, netip.MustParseAddr("fe80::1"), v6, v4}
	for wildcard, want := range map[netip.Addr]netip.Addr{netip.IPv4Unspecified(): v4, netip.IPv6Unspecified(): v6} {
		if got, err := firstReachable(candidates, wildcard); err != nil || got != want {
			t.Errorf("%s advertises %v, %v; want %v", wildcard, got, err, want)
		}
	}
	_, err := firstReachable(candidates[:3], netip.IPv4Unspecified())
	wantError(t, err, "--advertise-host")
}

func TestResolveAddressNamesTheFlagToChange(t *testing.T) {
	for _, tc := range []struct{ bind, advertise, seed, flag string }{
		{bind: "127.0.0.1:7946", seed: "localhost", flag: "--cluster-host"},
		{bind: "127.0.0.1", advertise: "192.0.2.1", seed: "localhost", flag: "--cluster-host"},
		{advertise: "0.0.0.0", seed: "localhost", flag: "--advertise-host"},
		{seed: "localhost:x", flag: "--join"},
	} {
		_, err := ResolveAddress(t.Context(), tc.bind, tc.advertise, []string{tc.seed}, nil)
		wantError(t, err, tc.flag)
	}
}

func TestUnknownSeedIsAwaitedWithOneWarning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var logs logBuffer
		seeds := []seed{{host: "router", port: DefaultPort}}
		failures := 5
		lookup := func(context.Context, string) ([]netip.Addr, error) {
			if failures--; failures >= 0 {
				return nil, errors.New("no such host")
			}
			return []netip.Addr{loopback}, nil
		}
		if got, err := awaitRoute(t.Context(), seeds, true, lookup, logs.logger()); err != nil || got != loopback {
			t.Errorf("got %v, %v; want loopback", got, err)
		}
		if log := logs.String(); strings.Count(log, "\n") != 1 {
			t.Errorf("want one line, got:\n%s", log)
		}

		failures = 5
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if _, err := awaitRoute(ctx, seeds, true, lookup, logs.logger()); !errors.Is(err, context.Canceled) {
			t.Errorf("error is %v, want the context's", err)
		}
	})
}
