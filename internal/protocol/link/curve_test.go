package link

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	zmq "github.com/pebbe/zmq4"

	"flotilla/internal/protocol"
)

// ring is the keys of one end, each named by a byte.
type ring struct{ keys atomic.Pointer[[][32]byte] }

func newRing(names ...byte) *ring {
	r := &ring{}
	r.set(names...)
	return r
}

func (r *ring) set(names ...byte) {
	var keys [][32]byte
	for _, name := range names {
		keys = append(keys, [32]byte{name})
	}
	r.keys.Store(&keys)
}

func (r *ring) get() [][32]byte { return *r.keys.Load() }

// listenWith returns an echoing listener, and why it refused peers.
func listenWith(t *testing.T, keys Keys) (*Listener, <-chan error) {
	t.Helper()
	refused := make(chan error, 100)
	config := testConfig("worker")
	config.Keys, config.OnRefused = keys, func(err error) { refused <- err }
	listener, err := Listen(loopback, config, echo)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(listener.Close)
	return listener, refused
}

func dialWith(t *testing.T, listener *Listener, keys Keys, public PublicKey) (*Conn, error) {
	config := testConfig("router")
	config.Keys, config.ListenerKey = keys, public
	conn, err := Dial(t.Context(), listener.Addr(), config)
	if err == nil {
		t.Cleanup(conn.Close)
	}
	return conn, err
}

func wantEcho(t *testing.T, stream *Stream) {
	t.Helper()
	if err := stream.Send(protocol.KindBody, []byte("prompt")); err != nil {
		t.Fatal(err)
	}
	if _, data, err := stream.Receive(); string(data) != "prompt" {
		t.Fatalf("got %q, %v", data, err)
	}
}

func TestOnlyAnAcceptedKeyGetsIn(t *testing.T) {
	listener, refused := listenWith(t, newRing('a', 'b').get)
	other, _ := listenWith(t, newRing('a').get)
	for name, c := range map[string]struct {
		keys   Keys
		public PublicKey
	}{
		"no key":                        {nil, listener.PublicKey()},
		"a wrong key":                   {newRing('x').get, listener.PublicKey()},
		"a wrong key before a good one": {newRing('x', 'a').get, listener.PublicKey()}, // only ZAP refuses this one
		"another listener's public key": {newRing('a').get, other.PublicKey()},
	} {
		if _, err := dialWith(t, listener, c.keys, c.public); err == nil || listener.Linked("router") {
			t.Fatalf("got in with %s", name)
		}
		t.Logf("%s: %v", name, <-refused)
	}
	for _, name := range []byte("ab") {
		conn, err := dialWith(t, listener, newRing(name).get, listener.PublicKey())
		if err != nil {
			t.Fatal(err)
		}
		wantEcho(t, open(t, conn))
	}
}

func TestADiallerWithKeysTrustsNoListenerWithout(t *testing.T) {
	plain, _ := listenWith(t, nil)
	secure, _ := listenWith(t, newRing('a').get)
	for _, public := range []PublicKey{plain.PublicKey(), secure.PublicKey()} {
		if _, err := dialWith(t, plain, newRing('a').get, public); err == nil {
			t.Error("linked to a plain listener")
		}
	}

	// This listener lets the dialler in, and cannot prove a key of the dialler's.
	impostor, _ := listenWith(t, newRing('x').get)
	zapDomains.Store(impostor.guard.domain(), &guard{keys: newRing('a').get})
	if _, err := dialWith(t, impostor, newRing('a').get, impostor.PublicKey()); !errors.Is(err, ErrSecret) {
		t.Errorf("dialling an impostor gave %v", err)
	}
}

// beatUntilHeard carries a heartbeat each way.
func beatUntilHeard(t *testing.T, conn *Conn, listener *Listener, stream *Stream) {
	t.Helper()
	for _, end := range append(listener.liveConns(), conn) {
		end.beat()
	}
	wantEcho(t, stream)
}

func TestALinkOutlivesTheKeyThatOpenedIt(t *testing.T) {
	dialler, listening := newRing('a'), newRing('a')
	listener, _ := listenWith(t, listening.get)
	conn, err := dialWith(t, listener, dialler.get, listener.PublicKey())
	if err != nil {
		t.Fatal(err)
	}
	stream := open(t, conn)
	for _, step := range []string{"ab", "ba", "b"} {
		for _, end := range []*ring{dialler, listening} {
			end.set([]byte(step)...)
			beatUntilHeard(t, conn, listener, stream)
		}
	}
}

// Each end is tried alone, because a peer that is being shut out need not play along.
func TestEitherEndDropsAPeerThatHasOnlyARemovedKey(t *testing.T) {
	for _, roles := range [][2]purpose{{purposeDiallerProof, purposeListenerProof}, {purposeListenerProof, purposeDiallerProof}} {
		keys := newRing('b', 'a')
		conn := newConn(testConfig("us"), func(*Conn) {})
		conn.guard = &guard{keys: keys.get, listener: PublicKey{1}, ours: roles[0], theirs: roles[1]}
		peer := &guard{keys: newRing('a').get, listener: PublicKey{1}, ours: roles[1]}
		conn.receive(appendFrame(nil, frameHello, 0, nil, hello{Version: protocol.Version, StartID: "peer", Window: 1, Proofs: peer.proofs()}.encode()))
		if conn.beat(); conn.err() != nil {
			t.Fatal(conn.err())
		}

		// It has seen our own proofs, and those made for another listener.
		elsewhere := &guard{keys: keys.get, listener: PublicKey{2}, ours: roles[1]}
		conn.receive(appendFrame(nil, framePing, 0, peer.proofs(), append(conn.guard.proofs(), elsewhere.proofs()...)))
		conn.receive(appendFrame(nil, framePing, 0, nil, nil))
		keys.set('b')
		if conn.beat(); !errors.Is(conn.err(), ErrSecret) {
			t.Errorf("as the end with the %s: %v", roles[0], conn.err())
		}
	}
}

func TestAnOversizedMessageEndsOnlyItsOwnConnection(t *testing.T) {
	listener, _ := listenWith(t, nil)
	conn, err := dialWith(t, listener, nil, PublicKey{})
	if err != nil {
		t.Fatal(err)
	}
	stranger, err := newSocket(zmq.DEALER)
	if err != nil {
		t.Fatal(err)
	}
	defer stranger.close()
	ctx, hungUp := context.WithCancel(t.Context())
	defer hungUp()
	stopMonitor, err := stranger.monitor(zmq.EVENT_DISCONNECTED, func(zmq.Event) { hungUp() })
	if err != nil {
		t.Fatal(err)
	}
	defer stopMonitor()
	if err := stranger.zmq.Connect("tcp://" + listener.Addr().String()); err != nil {
		t.Fatal(err)
	}
	if _, err := stranger.zmq.SendBytes(make([]byte, maxBatch+1), 0); err != nil {
		t.Fatal(err)
	}
	<-ctx.Done()
	wantEcho(t, open(t, conn))
}

func TestAStrangerCannotMakeAListenerHoldMuch(t *testing.T) {
	listener, _ := listenWith(t, newRing('a').get)
	greeting := func(mechanism string) string {
		return "\xff\x00\x00\x00\x00\x00\x00\x00\x00\x7f\x03\x00" + mechanism + strings.Repeat("\x00", 52-len(mechanism))
	}
	// A part of 255 bytes that promises more, in ZMTP 3.
	part := "\x01\xff" + strings.Repeat("x", 255)
	for name, c := range map[string]struct{ opening, repeated string }{
		"a handshake of a gigabyte":          {greeting("CURVE") + "\x06\x00\x00\x00\x00\x40\x00\x00\x00", "x"},
		"endless parts in place of CURVE's":  {greeting("CURVE"), part},
		"endless parts after a plain hello":  {greeting("NULL") + "\x04\x1c\x05READY\x0bSocket-Type\x00\x00\x00\x06DEALER", part},
		"endless parts in the oldest format": {"\x01\x00", "\xfe\x01" + strings.Repeat("x", 253)},
	} {
		conn, err := net.Dial("tcp", listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		_, err = io.WriteString(conn, c.opening)
		// This is far more than the kernel buffers.
		chunk := []byte(strings.Repeat(c.repeated, 1<<20/len(c.repeated)))
		for i := 0; i < 128 && err == nil; i++ {
			_, err = conn.Write(chunk)
		}
		if _ = conn.Close(); err == nil {
			t.Errorf("the listener took %s", name)
		}
	}
}

func TestAHelloWhoseStartIDIsNotAWordIsMalformed(t *testing.T) {
	for _, id := range []string{"", "a\nb", "\xff", string(make([]byte, 65))} {
		if _, err := decodeHello(hello{Version: protocol.Version, StartID: id, Window: 1}.encode()); !errors.Is(err, errMalformed) {
			t.Errorf("%q gave %v", id, err)
		}
	}
}

func TestAMalformedMessageIsReported(t *testing.T) {
	var stream *Stream
	conn, reports := greetedConn(func(s *Stream) { stream = s }), 0
	conn.config.OnMalformed = func() { reports++ }
	conn.receive(appendFrame(appendFrame(nil, frameOpen, 1, nil, nil), frameFragment, 1, nil, []byte("of nothing")))
	if _, _, err := stream.Receive(); err == nil || reports != 1 {
		t.Errorf("got %v and %d reports", err, reports)
	}
}
