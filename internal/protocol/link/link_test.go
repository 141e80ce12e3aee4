package link

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"flotilla/internal/protocol"
)

func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("flotilla/internal/protocol/link.answerZAP"))
}

var loopback = netip.MustParseAddrPort("127.0.0.1:0")

func testConfig(id string) Config { return Config{StartID: id, Window: 256, MaxMessage: 8 << 20} }

// connect returns a connection to a new listener, both with a tiny window.
func connect(t *testing.T, compress bool, handler func(context.Context, *Stream)) (*Conn, *Listener) {
	t.Helper()
	listener, err := Listen(loopback, testConfig("worker"), handler)
	if err != nil {
		t.Fatal(err)
	}
	config := testConfig("router")
	config.Compress = compress
	conn, err := Dial(t.Context(), listener.Addr(), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(conn.Close)
	return conn, listener
}

func open(t *testing.T, conn *Conn) *Stream {
	t.Helper()
	stream, err := conn.Open()
	if err != nil {
		t.Fatal(err)
	}
	return stream
}

func echo(_ context.Context, stream *Stream) {
	for {
		kind, data, err := stream.Receive()
		if err != nil || stream.Send(kind, data) != nil {
			return
		}
	}
}

func TestMessagesOfEverySizeArriveWhole(t *testing.T) {
	noise := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(noise)
	text := bytes.Repeat([]byte("the same words again "), 100_000)
	for _, compress := range []bool{false, true} {
		conn, listener := connect(t, compress, echo)
		if conn.PeerID() != "worker" || !listener.Linked("router") || listener.Linked("another") {
			t.Error("the ends do not know each other")
		}
		stream := open(t, conn)
		for _, message := range [][]byte{nil, noise[:1], noise[:maxFragment], noise[:maxFragment+1], noise, text} {
			if err := stream.Send(200, message); err != nil {
				t.Fatal(err)
			}
			if kind, got, err := stream.Receive(); err != nil || kind != 200 || !bytes.Equal(got, message) {
				t.Errorf("%d bytes came back as %d of kind %d: %v", len(message), len(got), kind, err)
			}
		}
		listener.Close()
	}
}

func TestOnlyWhatShrinksIsCompressed(t *testing.T) {
	noise := make([]byte, 100_000)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(noise)
	if _, encoding := compress(noise); encoding != encodingPlain {
		t.Error("noise was compressed")
	}
	text := []byte(strings.Repeat("some words ", 10_000))
	small, encoding := compress(text)
	if encoding != encodingZstd || len(small) > len(text)/10 {
		t.Errorf("text became %d bytes in encoding %d", len(small), encoding)
	}
	if _, err := decode(small, encoding, (&Stream{conn: newConn(Config{MaxMessage: len(text) - 1}, nil)}).admit); err == nil {
		t.Error("a message grew past the limit")
	}
}

func TestAPausedReaderLosesNothingAndBlocksNobody(t *testing.T) {
	const count = 10_000
	conn, listener := connect(t, false, func(_ context.Context, stream *Stream) {
		for i := range uint64(count) {
			if stream.Send(protocol.KindTokens, binary.AppendUvarint(nil, i)) != nil {
				return
			}
		}
	})
	defer listener.Close()
	readAll := func(stream *Stream) {
		for want := uint64(0); ; want++ {
			_, data, err := stream.Receive()
			if errors.Is(err, io.EOF) && want == count {
				return
			}
			if got, _ := binary.Uvarint(data); err != nil || got != want {
				t.Fatalf("frame %d is %d: %v", want, got, err)
			}
		}
	}
	paused := open(t, conn)
	readAll(open(t, conn))
	conn.mu.Lock()
	held := len(paused.inbox)
	conn.mu.Unlock()
	if held == 0 || held > conn.config.Window {
		t.Errorf("the paused stream holds %d bytes", held)
	}
	readAll(paused)
}

func TestHandlersAreCancelledByACloseOrALostPeer(t *testing.T) {
	started, ended := make(chan struct{}), make(chan error)
	conn, listener := connect(t, false, func(ctx context.Context, _ *Stream) {
		started <- struct{}{}
		<-ctx.Done()
		ended <- context.Cause(ctx)
	})
	defer listener.Close()
	stream := open(t, conn)
	<-started
	stream.Close()
	if cause := <-ended; !errors.Is(cause, io.EOF) {
		t.Errorf("a close ended the handler with %v", cause)
	}
	open(t, conn)
	<-started
	conn.Close()
	if cause := <-ended; errors.Is(cause, io.EOF) {
		t.Error("a lost peer looked like a close")
	}
}

func TestAClosingListenerDeliversWhatWasSent(t *testing.T) {
	sent := make(chan struct{})
	conn, listener := connect(t, false, func(ctx context.Context, stream *Stream) {
		_ = stream.Send(protocol.KindEnd, []byte("last words"))
		close(sent)
		<-ctx.Done()
	})
	stream := open(t, conn)
	<-sent
	listener.Close()
	<-conn.ctx.Done()
	if _, data, err := stream.Receive(); string(data) != "last words" {
		t.Errorf("got %q, %v", data, err)
	}
	if _, _, err := stream.Receive(); err == nil || errors.Is(err, io.EOF) {
		t.Errorf("a cut stream ended with %v", err)
	}
	if _, err := Dial(t.Context(), listener.Addr(), testConfig("router")); err == nil {
		t.Error("dialled a closed port")
	}
}

// greetedConn returns a listener's connection without a socket.
func greetedConn(accept func(*Stream)) *Conn {
	conn := newConn(testConfig("worker"), func(*Conn) {})
	conn.accept = accept
	greeting := fmt.Sprintf(`{"version":%d,"start_id":"router","window":64,"from_the_future":[1]}`, protocol.Version)
	conn.receive(appendFrame(nil, frameHello, 0, nil, []byte(greeting)))
	return conn
}

func TestUnknownFramesAreSkippedAndAnotherVersionIsRefused(t *testing.T) {
	var stream *Stream
	conn := greetedConn(func(s *Stream) { stream = s })
	batch := appendFrame(nil, frameOpen, 1, nil, []byte("future"))
	batch = appendFrame(batch, 99, 1, nil, []byte("future"))
	conn.receive(appendFrame(batch, frameMessage, 1, []byte{1}, []byte("known")))
	if _, data, err := stream.Receive(); string(data) != "known" {
		t.Errorf("got %q, %v", data, err)
	}
	for _, greeting := range []string{`{"version":1,"oldest_version":1,"start_id":"old","window":1}`, `{"version":9,"start_id":"new","window":1}`} {
		if _, err := decodeHello([]byte(greeting)); !errors.Is(err, ErrVersion) {
			t.Errorf("%s: got %v", greeting, err)
		}
	}
}

func TestAListenerAnswersAPingInPlaceOfItsOwn(t *testing.T) {
	conn := greetedConn(func(*Stream) {})
	ping := appendFrame(nil, framePing, 0, nil, nil)
	hear := func() { conn.receive(ping) }
	_ = conn.flush(func(string, []byte) error { return nil })
	for i, step := range []struct {
		do    func()
		pings int
	}{{hear, 1}, {hear, 0}, {conn.beat, 0}, {conn.beat, 1}, {hear, 1}} {
		step.do()
		var sent []byte
		_ = conn.flush(func(_ string, batch []byte) error {
			sent = append(sent, batch...)
			return nil
		})
		if !bytes.Equal(sent, bytes.Repeat(ping, step.pings)) {
			t.Errorf("step %d sent %x, want %d pings", i, sent, step.pings)
		}
	}
}

func TestSilenceIsCountedInOwnBeats(t *testing.T) {
	conn := greetedConn(nil)
	for range 3 {
		for range maxSilentBeats {
			conn.beat()
		}
		conn.receive(appendFrame(nil, framePing, 0, nil, nil))
	}
	if conn.err() != nil {
		t.Fatalf("a live peer was dropped: %v", conn.err())
	}
	for range maxSilentBeats + 1 {
		conn.beat()
	}
	if !errors.Is(conn.err(), ErrSilent) {
		t.Errorf("got %v", conn.err())
	}
	thawed := greetedConn(nil)
	_ = conn.flush(func(_ string, batch []byte) error {
		thawed.receive(batch)
		return nil
	})
	if !errors.Is(thawed.err(), ErrGoodbye) {
		t.Errorf("the peer that was given up on has %v", thawed.err())
	}
}

// FuzzFrames requires that no batch panics or makes a stream hold more than its window allows.
func FuzzFrames(f *testing.F) {
	opened := appendFrame(nil, frameOpen, 1, nil, nil)
	f.Add(appendFrame(bytes.Clone(opened), frameMessage, 1, []byte{1}, []byte("x")))
	f.Add(appendFrame(appendFrame(bytes.Clone(opened), frameBegin, 1, []byte{1, encodingZstd, 2}, nil), frameFragment, 1, nil, []byte("xx")))
	f.Add(append(bytes.Clone(opened), bytes.Repeat(appendFrame(nil, frameMessage, 1, []byte{1}, nil), 100)...))
	f.Add([]byte{byte(frameCredit), 0xff, 0xff})
	f.Fuzz(func(t *testing.T, batch []byte) {
		var streams []*Stream
		conn := greetedConn(func(s *Stream) { streams = append(streams, s) })
		conn.receive(batch)
		conn.fail(errClosed)
		for _, stream := range streams {
			messages := 0
			for _, _, err := stream.Receive(); err == nil; _, _, err = stream.Receive() {
				messages++
			}
			if messages > conn.config.Window/frameCost {
				t.Fatalf("a stream took %d messages without credit", messages)
			}
		}
	})
}

func TestAStalledReaderKeepsNoSharedBuffer(t *testing.T) {
	large := make([]byte, 3*maxFragment)
	conn, listener := connect(t, false, func(_ context.Context, stream *Stream) {
		for _, message := range [][]byte{large, []byte("small"), large[:maxFragment]} {
			_ = stream.Send(protocol.KindTokens, message)
		}
	})
	defer listener.Close()
	stream := open(t, conn)
	for _, want := range []int{len(large), len("small"), maxFragment} {
		if _, got, err := stream.Receive(); err != nil || len(got) != want {
			t.Fatalf("got %d bytes, want %d: %v", len(got), want, err)
		}
		conn.mu.Lock()
		if held := max(cap(stream.taken), cap(stream.inbox)); held >= largeBuffer {
			t.Errorf("after a message of %d bytes the stream holds a buffer of %d", want, held)
		}
		conn.mu.Unlock()
	}
}
