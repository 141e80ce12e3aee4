package engine

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"flotilla/protocol"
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
		from, err := client.fetch(t.Context(), "/", []byte("{}"))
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
	if _, err := client.fetch(t.Context(), "/", make([]byte, 64<<20)); !IsRefusal(err) {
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
