package api

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"flotilla/internal/protocol"
)

// serveReply returns an unstarted server that gives each stream to write, once its status is out.
func serveReply(tb testing.TB, timeout time.Duration, write func(*reply, *http.Request)) *httptest.Server {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r := &reply{w: newClient(w, timeout), shortcut: newShortcut(request, timeout)}
		if r.TryEvent([]byte("early")) {
			tb.Error("an event went out before the status")
		}
		_ = r.Event([]byte("first;"), false)
		write(r, request)
		r.stopKeepAlive()
		r.finish(&protocol.End{Outcome: protocol.OutcomeServed, Done: true})
	}))
	server.Config.ConnContext = WithConn
	tb.Cleanup(server.Close)
	return server
}

// withAndWithoutTLS gives a test the way to start its server.
func withAndWithoutTLS(t *testing.T, test func(t *testing.T, start func(*httptest.Server))) {
	t.Run("plain", func(t *testing.T) { test(t, (*httptest.Server).Start) })
	t.Run("TLS", func(t *testing.T) { test(t, startSealed) })
}

func startSealed(server *httptest.Server) {
	server.Listener = Sealing(server.Listener)
	server.StartTLS()
}

func numbered(n int) []byte { return fmt.Appendf(nil, "%-3000d", n) }

func TestAStreamKeepsItsOrderWhenTheSocketFills(t *testing.T) { withAndWithoutTLS(t, fillTheSocket) }

func fillTheSocket(t *testing.T, start func(*httptest.Server)) {
	full := make(chan int, 1)
	server := serveReply(t, 0, func(r *reply, _ *http.Request) {
		n := 0
		for ; r.TryEvent(numbered(n)); n++ {
		}
		full <- n
		_ = r.Event(numbered(n), true)
		if r.TryEvent(numbered(n + 1)) {
			t.Error("an event overtook one that was not flushed")
		}
		_ = r.Event(nil, false)
	})
	start(server)
	// The second answer comes on the connection of the first.
	for range 2 {
		response, err := server.Client().Get(server.URL)
		if err != nil {
			t.Fatal(err)
		}
		taken, want := <-full, []byte("first;")
		for n := range taken + 1 {
			want = append(want, numbered(n)...)
		}
		got, err := io.ReadAll(response.Body)
		if _ = response.Body.Close(); err != nil || taken == 0 || !bytes.Equal(got, append(want, "data: [DONE]\n\n"...)) {
			t.Fatalf("%d events took the shortcut, and %d bytes came that are not theirs: %v", taken, len(got), err)
		}
	}
}

func TestAClientThatLeavesAShortcutUnreadIsCutOff(t *testing.T) { withAndWithoutTLS(t, leaveUnread) }

func leaveUnread(t *testing.T, start func(*httptest.Server)) {
	cut := make(chan struct{})
	server := serveReply(t, time.Second, func(r *reply, request *http.Request) {
		// The socket may find a little more room after it was full.
		for request.Context().Err() == nil {
			for r.TryEvent(numbered(0)) && request.Context().Err() == nil {
			}
			r.stopKeepAlive()
		}
		close(cut)
	})
	start(server)
	response, err := server.Client().Get(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	<-cut
	if _, err := io.Copy(io.Discard, response.Body); err == nil {
		t.Error("the stream ended as if it were whole")
	}
}

// TLS makes a record of its own here, as it does to change keys, while a chunk is half written.
func TestTLSsOwnRecordsNeitherWaitForAShortcutNorOvertakeIt(t *testing.T) {
	full := make(chan int, 1)
	server := serveReply(t, 0, func(r *reply, _ *http.Request) {
		n := 0
		for ; r.TryEvent(numbered(n)); n++ {
		}
		if _, err := r.shortcut.secure.Write([]byte("5\r\nlast;\r\n")); err != nil {
			t.Error(err)
		}
		full <- n
	})
	startSealed(server)
	response, err := server.Client().Get(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	want := append(numbered(<-full-1), "last;data: [DONE]\n\n"...)
	if got, err := io.ReadAll(response.Body); err != nil || !bytes.HasSuffix(got, want) {
		t.Errorf("%d bytes came, with another end: %v", len(got), err)
	}
}

func TestHangUpsCanBeWatchedUnderASealer(t *testing.T) {
	server := serveReply(t, 0, func(_ *reply, request *http.Request) {
		if descriptorOf(socketOf(request)) < 0 {
			t.Error("the socket is hidden")
		}
	})
	startSealed(server)
	drain(t, server)
}

func TestOnlyAChunkedReplyOverAKnownSocketHasAShortcut(t *testing.T) {
	server := serveReply(t, 0, func(r *reply, request *http.Request) {
		if r.shortcut == nil {
			t.Error("HTTP/1.1 has none")
		}
		for name, change := range map[string]func(*http.Request){
			"HTTP/1.0":  func(r *http.Request) { r.ProtoMinor = 0 },
			"HTTP/2":    func(r *http.Request) { r.ProtoMajor, r.ProtoMinor = 2, 0 },
			"HEAD":      func(r *http.Request) { r.Method = http.MethodHead },
			"other TLS": func(r *http.Request) { *r = *r.WithContext(WithConn(r.Context(), &tls.Conn{})) },
		} {
			other := request.Clone(request.Context())
			if change(other); newShortcut(other, 0) != nil {
				t.Errorf("%s has one", name)
			}
		}
	})
	server.Start()
	drain(t, server)
}

func drain(tb testing.TB, server *httptest.Server) {
	response, err := server.Client().Get(server.URL)
	if err != nil {
		tb.Fatal(err)
	}
	defer response.Body.Close()
	if _, err := io.Copy(io.Discard, response.Body); err != nil {
		tb.Fatal(err)
	}
}

// BenchmarkEvent writes lone tokens to a client, whose reading is counted too.
func BenchmarkEvent(b *testing.B) {
	for name, eager := range map[string]bool{"shortcut": true, "through net/http": false} {
		b.Run(name, func(b *testing.B) {
			server := serveReply(b, time.Minute, func(r *reply, _ *http.Request) {
				event := make([]byte, 250)
				for range b.N {
					if !eager || !r.TryEvent(event) {
						_ = r.Event(event, false)
					}
				}
			})
			server.Start()
			b.ReportAllocs()
			drain(b, server)
		})
	}
}
