package e2e

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"flotilla/worker/sim"
)

// overPlainAndTLS runs a test against both kinds of port. dial sends its text on a new HTTP/1 connection.
func overPlainAndTLS(t *testing.T, test func(t *testing.T, r *router, e *engine, dial func(text string) *rawClient)) {
	t.Run("plain", func(t *testing.T) {
		t.Parallel()
		r := startRouter(t, "--sse-keep-alive-interval", "0")
		test(t, r, r.addEngine("a", sim.Config{Instant: true}), r.dial)
	})
	t.Run("TLS", func(t *testing.T) {
		t.Parallel()
		certificate, key, client := newCertificate(t)
		r := startRouter(t, "--sse-keep-alive-interval", "0",
			"--ssl-certfile", writeFile(t, filepath.Join(t.TempDir(), "cert"), certificate), "--ssl-keyfile", writeFile(t, filepath.Join(t.TempDir(), "key"), key))
		test(t, r, r.addEngine("a", sim.Config{Instant: true}), func(text string) *rawClient {
			secure := tls.Client(r.dial("").Conn, &tls.Config{ServerName: "127.0.0.1", RootCAs: client.Transport.(*http.Transport).TLSClientConfig.RootCAs})
			return (&rawClient{t, secure, bufio.NewReader(secure)}).send(text)
		})
	})
}

func rawChat(fields ...string) string {
	body := chat("hi", append(fields, `"max_tokens":20,"ignore_eos":true`)...)
	return head(chatPath, len(body)) + body
}

func (c *rawClient) closeWrite() *rawClient {
	c.t.Helper()
	if err := c.Conn.(interface{ CloseWrite() error }).CloseWrite(); err != nil {
		c.t.Fatal(err)
	}
	return c
}

func TestAClientThatHalfClosesGetsAnError(t *testing.T) {
	t.Parallel()
	overPlainAndTLS(t, func(t *testing.T, _ *router, e *engine, dial func(string) *rawClient) {
		const why = "the client closed its side of the connection"
		e.inject(`{"hold":true}`)
		for _, stream := range []string{`"stream":false`, `"stream":true`} {
			got := dial(rawChat(stream)).closeWrite().reply()
			expect(t, "status", got.status, 400)
			expectIn(t, got.get("error.message").Str, why)
		}

		e.inject(`{"hold_after_tokens":3}`)
		for _, version := range []string{"HTTP/1.1", "HTTP/1.0"} {
			client := dial(strings.Replace(rawChat(`"stream":true`), "HTTP/1.1", version, 1))
			_, _ = client.replies.Peek(1)
			got := client.closeWrite().reply().ok(t)
			expectIn(t, got.get("error.message").Str, why)
			expect(t, "it seems finished", strings.Contains(got.body, "[DONE]"), false)
			e.awaitStat("running", 0)
		}
	})
}

func TestAClientThatPipelinesIsServedWhileItStaysAndCancelledWhenItLeaves(t *testing.T) {
	t.Parallel()
	overPlainAndTLS(t, func(t *testing.T, r *router, e *engine, dial func(string) *rawClient) {
		e.inject(`{"hold_after_tokens":3}`)
		// pipeline sends the second request once the first is running, so that it arrives by itself.
		pipeline := func(stream bool) *rawClient {
			running, request := e.stat("running"), rawChat(fmt.Sprint(`"stream":`, stream))
			client := dial(request)
			if e.awaitStat("running", running+1); stream {
				_, _ = client.replies.Peek(1)
			}
			return client.send(request)
		}
		staying := pipeline(false)
		for _, stream := range []bool{false, true} {
			_ = pipeline(stream).Close()
			e.awaitStat("running", 1)
		}
		e.inject(`{}`)
		for range 2 {
			expect(t, "finish", staying.reply().ok(t).finish(), "length")
		}
		r.awaitIdle()
	})
}
