package engine

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"flotilla/internal/protocol"
)

func clientOf(t *testing.T, handler http.HandlerFunc) (*Client, *httptest.Server) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	client, err := NewClient(server.URL, "")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return client, server
}

func TestAConnectionIsUsedAgainUntilTheEngineClosesIt(t *testing.T) {
	client, server := clientOf(t, func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.RemoteAddr) })
	call := func() string {
		from, err := client.Fetch(t.Context(), "/", []byte("{}"))
		if err != nil {
			t.Fatal(err)
		}
		return string(from)
	}
	// A paused test can outlast the idle timeout, but not every time.
	for tries := 0; call() != call(); tries++ { //nolint:staticcheck // the calls are not pure
		if tries == 5 {
			t.Fatal("no connection was used twice")
		}
	}
	server.CloseClientConnections()
	// The peer of a closed connection reads its end, which this waits for.
	if idle := client.plain.pop(); idle != nil {
		_, _ = io.Copy(io.Discard, idle)
		client.plain.put(idle)
	}
	call()
}

func TestLeavingAReplyTellsTheEngine(t *testing.T) {
	cause := errors.New("the client left")
	for _, byContext := range []bool{false, true} {
		told := make(chan struct{})
		client, _ := clientOf(t, func(w http.ResponseWriter, r *http.Request) {
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
			close(told)
		})
		ctx, cancel := context.WithCancelCause(t.Context())
		response, err := client.Do(ctx, http.MethodPost, "/", nil, nil)
		if err != nil {
			t.Fatal(err)
		}
		if byContext {
			cancel(cause)
		} else {
			_ = response.Body.Close()
		}
		<-told
		if _, err := io.ReadAll(response.Body); err == nil || errors.Is(err, cause) != byContext {
			t.Errorf("reading on gave %v", err)
		}
		cancel(nil)
	}
}

func TestARefusalOfAnUnreadBodyArrives(t *testing.T) {
	client, _ := clientOf(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusRequestEntityTooLarge) })
	if _, err := client.Fetch(t.Context(), "/", make([]byte, 64<<20)); !IsRefusal(err) {
		t.Errorf("got %v", err)
	}
}

func TestAHeaderCannotAddAnother(t *testing.T) {
	client, _ := clientOf(t, func(w http.ResponseWriter, r *http.Request) { _ = r.Header.Write(w) })
	response, err := client.Do(t.Context(), http.MethodGet, "/", []protocol.Header{{Name: "X-Session-Id", Value: "a\r\nAuthorization: b"}}, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if seen, _ := io.ReadAll(response.Body); strings.Count(string(seen), "\n") != 1 {
		t.Errorf("the engine got %q", seen)
	}
}

// scripted returns a client of a server that gives each connection to serve, and then holds it open.
func scripted(t *testing.T, serve func(conn net.Conn, requests *bufio.Reader)) *Client {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var serving sync.WaitGroup
	serving.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			context.AfterFunc(t.Context(), func() { _ = conn.Close() })
			serving.Go(func() { serve(conn, bufio.NewReader(conn)) })
		}
	})
	client, err := NewClient(listener.Addr().String(), "")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		client.Close()
		_ = listener.Close()
		serving.Wait()
	})
	return client
}

const fine = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"

func TestARefusalArrivesFromAnEngineThatStopsReading(t *testing.T) {
	client := scripted(t, func(conn net.Conn, requests *bufio.Reader) {
		if request, err := http.ReadRequest(requests); err == nil && request.ContentLength > 0 {
			_, _ = io.WriteString(conn, "HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")
		}
	})
	if _, err := client.Fetch(t.Context(), "/", make([]byte, 64<<20)); !IsRefusal(err) {
		t.Errorf("got %v", err)
	}
	wantEqual(t, "a connection with half a request is kept", client.plain.pop() != nil, false)
}

func TestAnInterimReplyDoesNotEndABody(t *testing.T) {
	const size = 64 << 20
	client := scripted(t, func(conn net.Conn, requests *bufio.Reader) {
		request, err := http.ReadRequest(requests)
		if err != nil {
			return
		}
		_, _ = io.WriteString(conn, "HTTP/1.1 102 Processing\r\n\r\n")
		time.Sleep(2 * listenInterval) // a slow engine; the test passes at any speed
		if read, _ := io.Copy(io.Discard, request.Body); read == size {
			_, _ = io.WriteString(conn, fine)
		}
	})
	if reply, err := client.Fetch(t.Context(), "/", make([]byte, size)); string(reply) != "ok" {
		t.Errorf("got %q, %v", reply, err)
	}
}

func TestEachFramingOfAReplyIsReadToItsEnd(t *testing.T) {
	const chunked = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\no\r\n1\r\nk\r\n"
	for name, c := range map[string]struct {
		wire    string
		hangsUp bool
		err     string
	}{
		"after interim replies": {wire: "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: <a>\r\n\r\n" + fine},
		"with a trailer":        {wire: chunked + "0\r\nServer-Timing: a\r\n\r\n"},
		"with bytes after it":   {wire: fine + "HTTP/1.1 408 Request Timeout\r\n\r\n"},
		"up to the hang-up":     {wire: "HTTP/1.0 200 OK\r\n\r\nok", hangsUp: true},
		"cut between chunks":    {wire: chunked, hangsUp: true, err: "unexpected EOF"},
		"cut before its length": {wire: fine[:len(fine)-1], hangsUp: true, err: "unexpected EOF"},
		"a redirect":            {wire: "HTTP/1.1 307 Moved\r\nLocation: /other\r\nContent-Length: 0\r\n\r\n", err: "answered 307"},
		"an endless head":       {wire: "HTTP/1.1 200 OK\r\nA: " + strings.Repeat("a", 2*maxReplyHead), err: "over the limit"},
		"a router's":            {wire: strings.Replace(fine, "\r\n", "\r\nServer: flotilla\r\n", 1), err: "router"},
	} {
		client := scripted(t, func(conn net.Conn, requests *bufio.Reader) {
			for request, err := http.ReadRequest(requests); err == nil; request, err = http.ReadRequest(requests) {
				_, _ = io.Copy(io.Discard, request.Body)
				if _, _ = io.WriteString(conn, c.wire); c.hangsUp {
					_ = conn.Close()
				}
			}
		})
		// The second call shows whether the first has left anything behind.
		for range 2 {
			reply, err := client.Fetch(t.Context(), "/", []byte("{}"))
			if c.err == "" && string(reply) != "ok" || c.err != "" && !strings.Contains(fmt.Sprint(err), c.err) {
				t.Errorf("%s: got %q, %v", name, reply, err)
			}
		}
	}
}

func TestOnlyAGetIsRepeatedWhenAnIdleConnectionTurnsOutClosed(t *testing.T) {
	var dropped atomic.Int64
	client := scripted(t, func(conn net.Conn, requests *bufio.Reader) {
		defer conn.Close()
		if request, err := http.ReadRequest(requests); err == nil {
			_, _ = io.Copy(io.Discard, request.Body)
			_, _ = io.WriteString(conn, fine)
		}
		if _, err := http.ReadRequest(requests); err == nil {
			dropped.Add(1)
		}
	})
	for _, body := range [][]byte{nil, []byte("{}")} {
		// Until a call has met a used connection, which a paused test may not at once.
		for before := dropped.Load(); dropped.Load() == before; {
			_, err := client.Fetch(t.Context(), "/", body)
			if want := body != nil && dropped.Load() > before; (err != nil) != want {
				t.Fatalf("with the body %q: %v", body, err)
			}
		}
	}
}

func TestACallThatHasEndedSaysNothingOfTheEngine(t *testing.T) {
	client, _ := clientOf(t, func(http.ResponseWriter, *http.Request) { t.Error("the engine was called") })
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := client.Fetch(ctx, "/", nil); !errors.Is(err, context.Canceled) || IsUnreachable(err) {
		t.Errorf("got %v", err)
	}
}

func TestBothSchemesSendTheSameRequest(t *testing.T) {
	echo := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		user, password, _ := r.BasicAuth()
		_, _ = fmt.Fprintln(w, r.Method, r.RequestURI, user, password, len(body))
	})
	for _, server := range []*httptest.Server{httptest.NewServer(echo), httptest.NewTLSServer(echo)} {
		t.Cleanup(server.Close)
		client, err := NewClient(strings.Replace(server.URL, "://", "://me:p%40ss@", 1)+"/proxied/v1/", "")
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(client.Close)
		if client.secure != nil {
			client.secure.TLSClientConfig = server.Client().Transport.(*http.Transport).TLSClientConfig
		}
		for _, method := range []string{http.MethodGet, http.MethodPost} {
			for _, size := range []int{0, 1, smallBody, smallBody + 1} {
				response, err := client.Do(t.Context(), method, "/a?b=c", nil, make([]byte, size))
				if err != nil {
					t.Fatal(err)
				}
				seen, _ := readBody(t.Context(), response)
				_ = response.Body.Close()
				wantEqual(t, server.URL, string(seen), fmt.Sprintln(method, "/proxied/a?b=c me p@ss", size))
			}
		}
	}
}

func TestAURLThatCannotTakeAPathIsRefused(t *testing.T) {
	for _, url := range []string{"http://engine/?key=1", "http://engine/#top", "ftp://engine", "http://"} {
		if _, err := NewClient(url, ""); err == nil {
			t.Errorf("%s is taken", url)
		}
	}
}

func wantEqual[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %v\nwant %v", what, got, want)
	}
}
