package stub

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
)

const (
	chatPath = "/v1/chat/completions"
	// clientsPerConn is within every router's limit on the streams of an HTTP/2 connection.
	clientsPerConn = 64
)

// Dialer makes clients of one server. Ending ctx closes the client.
type Dialer func(ctx context.Context) (*Client, error)

// TrustAny is for the routers that a benchmark has itself started, on loopback.
func TrustAny() *tls.Config { return &tls.Config{InsecureSkipVerify: true} }

// HTTP1 gives each client a connection of its own, to an http or https URL. It does without
// http.Transport, whose goroutines cost as much as a router.
func HTTP1(url string) Dialer {
	scheme, addr, _ := strings.Cut(url, "://")
	return func(ctx context.Context) (*Client, error) {
		socket, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
		if err != nil {
			return nil, err
		}
		conn := socket
		if scheme == "https" {
			conn = tls.Client(socket, TrustAny())
		}
		reader, unhook := bufio.NewReader(conn), context.AfterFunc(ctx, func() { _ = socket.Close() })
		post := func(before, prompt, after []byte) (*http.Response, error) {
			request := net.Buffers{fmt.Appendf(nil, "POST %s HTTP/1.1\r\nHost: %s\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s",
				chatPath, addr, len(before)+len(prompt)+len(after), before), prompt, after}
			if scheme == "https" {
				request = net.Buffers{slices.Concat(request...)} // or each piece would be a write of its own
			}
			if _, err := request.WriteTo(conn); err != nil {
				return nil, err
			}
			return http.ReadResponse(reader, nil)
		}
		return &Client{post: post, close: func() { unhook(); _ = socket.Close() }}, nil
	}
}

// HTTP2 has clients share connections to an https URL, as those behind a gateway do. The
// connections last until life ends.
func HTTP2(life context.Context, url string) Dialer {
	transport := &http.Transport{TLSClientConfig: TrustAny(), Protocols: &http.Protocols{}, DisableCompression: true}
	transport.Protocols.SetHTTP2(true)
	var mu sync.Mutex
	var latest *http.ClientConn
	var clients int
	share := func(ctx context.Context) (*http.ClientConn, error) {
		mu.Lock()
		defer mu.Unlock()
		if clients%clientsPerConn == 0 {
			conn, err := transport.NewClientConn(ctx, "https", strings.TrimPrefix(url, "https://"))
			if err != nil {
				return nil, err
			}
			context.AfterFunc(life, func() { _ = conn.Close() })
			latest = conn
		}
		clients++
		return latest, nil
	}
	return func(ctx context.Context) (*Client, error) {
		conn, err := share(ctx)
		if err != nil {
			return nil, err
		}
		ctx, cancel := context.WithCancel(ctx)
		post := func(before, prompt, after []byte) (*http.Response, error) {
			request, err := http.NewRequestWithContext(ctx, http.MethodPost, url+chatPath, bytes.NewReader(slices.Concat(before, prompt, after)))
			if err != nil {
				return nil, err
			}
			request.Header.Set("Content-Type", "application/json")
			response, err := conn.RoundTrip(request)
			if err == nil && response.ProtoMajor != 2 {
				return nil, fmt.Errorf("the server answered in %s", response.Proto)
			}
			return response, err
		}
		return &Client{post: post, close: cancel}, nil
	}
}
