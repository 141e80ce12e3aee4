package e2e

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"net/http"
	"net/http/httptrace"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"flotilla/worker/sim"
)

// newCertificate returns a certificate for 127.0.0.1 with its key, and a client that trusts only it.
func newCertificate(t *testing.T) (certificate, key string, client *http.Client) {
	t.Helper()
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{IPAddresses: []net.IP{{127, 0, 0, 1}}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour)}
	signed, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		t.Fatal(err)
	}
	keyBytes, _ := x509.MarshalPKCS8PrivateKey(private)
	certificate = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed}))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(certificate))
	client = &http.Client{Timeout: patience, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true}}
	t.Cleanup(client.CloseIdleConnections)
	return certificate, string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyBytes})), client
}

func newPost(t *testing.T, url string, body []byte, headers ...string) *http.Request {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	return request
}

func TestTheAPISpeaksHTTP2OverTLSAndTakesANewCertificateWhileItStreams(t *testing.T) {
	t.Parallel()
	certificate, key, client := newCertificate(t)
	certFile, keyFile := writeFile(t, filepath.Join(t.TempDir(), "cert"), certificate), writeFile(t, filepath.Join(t.TempDir(), "key"), key)
	// The stream is silent for longer than either timeout, which are for a client's own delays.
	r := startRouter(t, "--ssl-certfile", certFile, "--ssl-keyfile", keyFile, "--write-timeout", "3s", "--read-timeout", "3s")
	e := r.addEngine("a", sim.Config{Instant: true})
	api := strings.Replace(r.api, "http:", "https:", 1)
	events := make(chan string, 2)
	e.override(chatPath, streamFrom(events))
	events <- chatChunk(`{"content":"before "}`)
	response, err := client.Do(newPost(t, api+chatPath, []byte(chat("hi", `"stream":true`))))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	began := time.Now()
	expect(t, "protocol", response.Proto, "HTTP/2.0")

	healthy := func(client *http.Client) error {
		response, err := client.Get(api + "/health")
		if err == nil {
			_ = response.Body.Close()
		}
		return err
	}
	certificate, key, renewed := newCertificate(t)
	writeFile(t, certFile, certificate)
	r.awaitLog("could not reload; keeping what was loaded before")
	fresh := &http.Client{Transport: client.Transport.(*http.Transport).Clone()}
	defer fresh.CloseIdleConnections()
	await(t, func() error { return healthy(fresh) }) // while only half is replaced
	writeFile(t, keyFile, key)
	await(t, func() error { return healthy(renewed) })

	await(t, func() error { return differs("past the timeouts", time.Since(began) > 3500*time.Millisecond, true) })
	events <- chatChunk(`{"content":"after"}`, "stop")
	events <- "[DONE]"
	close(events)
	expect(t, "text", readReply(t, response).text(), "before after")
}

func TestOnlyAllowedOriginsGetCORSHeaders(t *testing.T) {
	t.Parallel()
	preflight := func(r *router, origin string) reply {
		got, _ := call(t.Context(), http.MethodOptions, r.api+chatPath, "",
			"Origin", origin, "Access-Control-Request-Method", "POST", "Access-Control-Request-Headers", "authorization,x-stainless-os")
		return got
	}
	preflight(startRouter(t), "https://chat.example").refused(t, 403, "--allowed-origins")

	r := startRouter(t, "--api-key", "k", "--allowed-origins", `["https://chat.example/", "https://*.apps.example"]`, "--allowed-origins", "http://localhost:*")
	r.addEngine("a", sim.Config{Instant: true})
	for origin, allowed := range map[string]bool{
		"https://chat.example": true, "https://x.apps.example": true, "http://localhost:5173": true, "https://chat.example.org": false, "null": false,
	} {
		for what, got := range map[string]reply{
			"preflight": preflight(r, origin),
			"stream":    r.post(chatPath, chat("hi", `"stream":true`), "Origin", origin, "X-Api-Key", "k").ok(t),
			"refusal":   r.post(chatPath, chat("hi"), "Origin", origin),
		} {
			expect(t, what+" allows "+origin, got.header.Get("Access-Control-Allow-Origin") == origin, allowed)
		}
	}
	expect(t, "headers", preflight(r, "https://chat.example").header.Get("Access-Control-Allow-Headers"), "authorization,x-stainless-os")
}

func TestACancelledRequestLeavesItsHTTP2ConnectionOpen(t *testing.T) {
	t.Parallel()
	certificate, key, client := newCertificate(t)
	r := startRouter(t, "--ssl-certfile", writeFile(t, filepath.Join(t.TempDir(), "cert"), certificate), "--ssl-keyfile", writeFile(t, filepath.Join(t.TempDir(), "key"), key))
	e := r.addEngine("a", sim.Config{Instant: true})
	e.inject(`{"hold":true}`)
	connections := map[string]bool{}
	trace := &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) { connections[info.Conn.LocalAddr().String()] = true }}
	for range 3 {
		ctx, cancel := context.WithCancel(httptrace.WithClientTrace(t.Context(), trace))
		request := newPost(t, strings.Replace(r.api, "http:", "https:", 1)+chatPath, []byte(chat("hi"))).WithContext(ctx)
		ended := later(func() reply {
			if response, err := client.Do(request); err == nil {
				_ = response.Body.Close()
			}
			return reply{}
		})
		e.awaitStat("running", 1)
		cancel()
		<-ended
		e.awaitStat("running", 0)
	}
	expect(t, "connections", len(connections), 1)
}
