package cluster

import (
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/memberlist"
)

func TestANodeWithAnotherSecretIsToldOnceAndKeptOut(t *testing.T) {
	t.Parallel()
	for advice, c := range map[string]struct{ router, worker Security }{
		"has another cluster secret": {secured(t, oldSecret), secured(t, newSecret)},
		"requires a cluster secret":  {secured(t, oldSecret), Security{}},
		"has no cluster secret":      {Security{}, secured(t, oldSecret)},
	} {
		t.Run(advice, func(t *testing.T) {
			t.Parallel()
			cfg := routerConfig(t, "router")
			cfg.Security = c.router
			router := start(t, cfg)
			cfg = workerConfig(t, "worker", router.Addr())
			cfg.Security = c.worker
			worker := start(t, cfg)

			await(t, "three refusals", func() bool {
				return router.count(t, "flotilla_cluster_dropped_messages_total") >= 3 && strings.Contains(worker.logs.String(), advice)
			})
			if log := worker.logs.String(); strings.Count(log, advice) != 1 {
				t.Errorf("want one line, got:\n%s", log)
			}
			if members := slices.Concat(router.Members(), worker.Members()); len(members) > 0 {
				t.Errorf("they met: %+v", members)
			}
		})
	}
}

func TestWithoutASecretANodeKeepsToLoopback(t *testing.T) {
	wildcard := Address{Bind: netip.IPv4Unspecified(), advertise: loopback}
	wantError(t, Security{}.Permit(wildcard), "--insecure")
	err := errors.Join(Security{Insecure: true}.Permit(wildcard), secured(t, oldSecret).Permit(wildcard), Security{}.Permit(Address{Bind: netip.IPv6Loopback()}))
	if err != nil {
		t.Error(err)
	}

	// A roster does no I/O, so nothing is sent to this address.
	distant := &memberlist.Node{Name: "n", Addr: net.IPv4(192, 0, 2, 1), Meta: []byte(`{"v":1,"name":"a","role":"worker","start_id":"s","link_port":5}`)}
	for insecure, want := range map[bool]int{false: 0, true: 1} {
		r := newRoster("self", Security{Insecure: insecure}, newCounters().badRecords)
		if r.NotifyJoin(distant); len(r.snapshot()) != want {
			t.Errorf("with insecure %v the members are %v", insecure, r.snapshot())
		}
	}
}

// firstPacket returns a genuine packet of a node with this configuration.
func firstPacket(t *testing.T, cfg Config) []byte {
	t.Helper()
	catcher, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(loopback, 0)))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = catcher.Close() }()
	// It is longer than a cipher block, and shorter than the padding that its last byte would stand for.
	if err := start(t, cfg).list.SendToAddress(memberlist.Address{Addr: catcher.LocalAddr().String()}, []byte("0123456789abcdef\xff")); err != nil {
		t.Fatal(err)
	}
	packet := make([]byte, 1500)
	n, err := catcher.Read(packet)
	if err != nil {
		t.Fatal(err)
	}
	return packet[:n]
}

func TestDamagedPacketsAreCountedAndEndNothing(t *testing.T) {
	t.Parallel()
	cfg := routerConfig(t, "router")
	cfg.Security = secured(t, oldSecret)
	router := start(t, cfg)
	conn, err := net.Dial("udp", router.Addr())
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()

	genuine := firstPacket(t, cfg)
	for at := range genuine {
		damaged := slices.Clone(genuine)
		damaged[at] ^= 1
		if _, err := conn.Write(damaged); err != nil {
			t.Fatal(err)
		}
		await(t, "the count", func() bool { return router.count(t, "flotilla_cluster_dropped_messages_total") > float64(at) })
	}
}

func TestAConnectionInVersionZeroIsRefusedInBothDirections(t *testing.T) {
	t.Parallel()
	seed, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = seed.Close() }()
	cfg := routerConfig(t, "router")
	cfg.Security = secured(t, oldSecret)
	router := start(t, cfg)
	labelHeader := 2 + len(cfg.ClusterName)

	// The seed sends the router's own message back as a reply, and as a request.
	reflect := func(joining net.Conn) {
		defer func() { _ = joining.Close() }()
		message := make([]byte, labelHeader+streamHeader)
		if _, err := io.ReadFull(joining, message); err != nil {
			return
		}
		body := make([]byte, binary.BigEndian.Uint32(message[labelHeader+1:]))
		if _, err := io.ReadFull(joining, body); err != nil {
			return
		}
		body[0] = 0
		message = append(message, body...)
		_, _ = joining.Write(message[labelHeader:])
		if conn, err := net.Dial("tcp", router.Addr()); err == nil {
			_, _ = conn.Write(message)
			_ = conn.Close()
		}
	}
	go func() {
		for conn, err := seed.Accept(); err == nil; conn, err = seed.Accept() {
			reflect(conn)
		}
	}()
	await(t, "both refusals", func() bool {
		err := router.exchangeState(netip.MustParseAddrPort(seed.Addr().String()))
		return err != nil && strings.Contains(err.Error(), "unsupported encryption version") &&
			router.count(t, "flotilla_cluster_dropped_messages_total") > 0
	})
}

// endlessConn always has more to read.
type endlessConn struct{ net.Conn }

func (endlessConn) Read(data []byte) (int, error) { return len(data), nil }
func (endlessConn) Close() error                  { return nil }

func TestIncomingConnectionsShareABudget(t *testing.T) {
	s := newScreen("", true)
	take := func(size int64) (net.Conn, error) {
		conn := s.incoming(endlessConn{})
		_, err := io.CopyN(io.Discard, conn, size)
		return conn, err
	}
	first, err := take(streamBudget * 2 / 3)
	if err != nil {
		t.Fatal(err)
	}
	second, err := take(streamBudget * 2 / 3)
	if !errors.Is(err, errOverBudget) {
		t.Errorf("a second large connection gave %v", err)
	}
	if _, err := take(streamAllowance); err != nil {
		t.Errorf("a small connection gave %v", err)
	}
	_, _ = first.Close(), second.Close()
	if _, err := take(streamBudget); err != nil {
		t.Errorf("after both had closed: %v", err)
	}
}

func TestWhatAnotherNodeSaysIsLoggedAsAShortLine(t *testing.T) {
	var got string
	keepDetail := func(_ []string, attr slog.Attr) slog.Attr {
		if attr.Key == "detail" {
			got = attr.Value.String()
		}
		return attr
	}
	log := slog.New(slog.NewTextHandler(io.Discard, &slog.HandlerOptions{Level: slog.LevelDebug, ReplaceAttr: keepDetail}))
	newGossipLog(log, nil).Print("a\n\x1b[2J\xff" + strings.Repeat("b", 10_000))
	if !isText(got, 600) || !strings.HasPrefix(got, "a") {
		t.Errorf("got %q", got)
	}
}
