package sim

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/tidwall/gjson"
)

const (
	chatPath       = "/v1/chat/completions"
	completionPath = "/v1/completions"
	hello          = `"messages":[{"role":"user","content":"Hello"}]`
)

// client talks HTTP to a simulator over in-memory connections, which have no
// buffers and work inside a synctest bubble.
type client struct {
	t      testing.TB
	server *Server
	http   *http.Client
}

func start(t testing.TB, config Config) *client {
	t.Helper()
	server, err := New(config)
	if err != nil {
		t.Fatal(err)
	}
	listener := &pipeListener{conns: make(chan net.Conn), closed: make(chan struct{})}
	httpServer := &http.Server{Handler: server}
	go func() { _ = httpServer.Serve(listener) }()
	transport := &http.Transport{DialContext: listener.dial}
	t.Cleanup(func() {
		_ = httpServer.Close()
		transport.CloseIdleConnections()
		server.Close()
	})
	return &client{t: t, server: server, http: &http.Client{Transport: transport}}
}

type pipeListener struct {
	conns  chan net.Conn
	closed chan struct{}
}

func (l *pipeListener) dial(context.Context, string, string) (net.Conn, error) {
	near, far := net.Pipe()
	select {
	case l.conns <- far:
		return near, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error   { close(l.closed); return nil }
func (l *pipeListener) Addr() net.Addr { return &net.UnixAddr{Name: "pipe"} }

// incoming is a reply whose body is still to be read.
type incoming struct {
	io.ReadCloser
	status int
	header http.Header
}

// send makes a POST, or a GET if body is empty. Headers are names and values in turn.
func (c *client) send(ctx context.Context, path, body string, headers ...string) (*incoming, error) {
	method := http.MethodPost
	if body == "" {
		method = http.MethodGet
	}
	req, err := http.NewRequestWithContext(ctx, method, "http://sim"+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	resp, err := c.http.Do(req) //nolint:bodyclose // the caller closes it
	if err != nil {
		return nil, err
	}
	return &incoming{resp.Body, resp.StatusCode, resp.Header}, nil
}

// open is send for a request that must get a reply, closed when the test ends.
func (c *client) open(path, body string, headers ...string) *incoming {
	c.t.Helper()
	resp, err := c.send(c.t.Context(), path, body, headers...)
	if err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(func() { _ = resp.Close() })
	return resp
}

// response is a reply that has been read as far as it goes.
type response struct {
	status int
	header http.Header
	body   string
	err    error
}

func (c *client) do(path, body string, headers ...string) response {
	resp, err := c.send(c.t.Context(), path, body, headers...)
	if err != nil {
		return response{err: err}
	}
	return read(resp)
}

func read(resp *incoming) response {
	defer func() { _ = resp.Close() }()
	body, err := io.ReadAll(resp)
	return response{status: resp.status, header: resp.header, body: string(body), err: err}
}

// ok makes a request that must succeed.
func (c *client) ok(path, format string, args ...any) response {
	c.t.Helper()
	r := c.do(path, fmt.Sprintf(format, args...))
	if r.err != nil || r.status != http.StatusOK {
		c.t.Fatalf("%s: status %d, error %v, body %s", path, r.status, r.err, r.body)
	}
	return r
}

func (c *client) setFaults(set string) { c.t.Helper(); c.ok("/sim/faults", "%s", set) }

// wantStats lets the bubble settle and checks some of /sim/stats, given as "name=value ...".
func (c *client) wantStats(want string) {
	c.t.Helper()
	synctest.Wait()
	stats := c.ok("/sim/stats", "")
	for pair := range strings.FieldsSeq(want) {
		if name, value, _ := strings.Cut(pair, "="); stats.get(name).Raw != value {
			c.t.Errorf("stats are %s, want %s", stats.body, pair)
		}
	}
}

// metric returns the value of the series that starts with prefix.
func (c *client) metric(prefix string) float64 {
	c.t.Helper()
	for line := range strings.Lines(c.ok("/metrics", "").body) {
		if strings.HasPrefix(line, prefix) {
			return gjson.Parse(line[strings.LastIndexByte(line, ' '):]).Float()
		}
	}
	c.t.Fatalf("no series starts with %s", prefix)
	return 0
}

func (r response) get(path string) gjson.Result { return gjson.Get(r.body, path) }

// events returns the data of a stream's events, or a whole body as one event.
func (r response) events() []string {
	if !strings.HasPrefix(r.body, "data: ") && !strings.HasPrefix(r.body, "event: ") {
		return []string{r.body}
	}
	var events []string
	for line := range strings.Lines(r.body) {
		if data, ok := strings.CutPrefix(line, "data: "); ok {
			events = append(events, strings.TrimSpace(data))
		}
	}
	return events
}

// answer is one choice of a reply on either route, streamed or not.
type answer struct {
	text, finish   string
	reasoning      string
	calls          []string // each a name and its arguments
	prompt, tokens []int64
}

func (r response) answer(index int) answer {
	var a answer
	for _, event := range r.events() {
		choice := gjson.Get(event, fmt.Sprintf("choices.#(index==%d)", index))
		a.text += choice.Get("text").Str + choice.Get("delta.content").Str + choice.Get("message.content").Str
		a.reasoning += choice.Get("delta.reasoning").Str + choice.Get("message.reasoning").Str
		for _, call := range append(choice.Get("delta.tool_calls").Array(), choice.Get("message.tool_calls").Array()...) {
			if call.Get("id").Exists() {
				a.calls = append(a.calls, "")
			}
			a.calls[len(a.calls)-1] += call.Get("function.name").Str + call.Get("function.arguments").Str
		}
		a.finish += choice.Get("finish_reason").Str
		for _, id := range choice.Get("token_ids").Array() {
			a.tokens = append(a.tokens, id.Int())
		}
		for _, id := range append(gjson.Get(event, "prompt_token_ids").Array(), choice.Get("prompt_token_ids").Array()...) {
			a.prompt = append(a.prompt, id.Int())
		}
	}
	return a
}

// skipEvents reads n events of an open stream.
func skipEvents(t *testing.T, stream *bufio.Reader, n int) {
	t.Helper()
	for range 2 * n {
		if _, err := stream.ReadString('\n'); err != nil {
			t.Fatal(err)
		}
	}
}
