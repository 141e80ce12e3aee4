//go:build vllm

package e2e

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
)

const (
	// These are in seconds. A test that waits for leases to end has the short one.
	usualLease, briefLease = 30, 12
	// nixlBlock is the tokens in a block of vLLM on a CPU, and nixlBlocks how many a test engine has.
	nixlBlock, nixlBlocks = 128, 24
	// These are in the request of each leg.
	prefillMark, ticketMark = `"do_remote_decode":true`, `"do_remote_prefill":true`
	// giveBackMark is in the request that only frees a ticket's blocks.
	giveBackMark = `"min_tokens":2000000000`
)

// nixlSide is a real engine with a role. Its worker reaches it through a gate, at which a test can stop a request.
type nixlSide struct {
	t              *testing.T
	role, frontend string
	lease          int
	flags          []string
	port           string
	engine, worker *process
	url, gate      string
	trap           atomic.Pointer[nixlTrap]
}

type nixlTrap struct {
	mark            string
	caught, release chan struct{}
	passed          chan struct{} // is closed when the engine has answered
}

// startNIXLSide does not wait for the engine.
func startNIXLSide(t *testing.T, role, frontend string, lease int, flags ...string) *nixlSide {
	s := &nixlSide{t: t, role: role, frontend: frontend, lease: lease, flags: flags, port: freePort(t)}
	s.url = "http://127.0.0.1:" + s.port
	target, _ := url.Parse(s.url)
	proxy := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }, FlushInterval: -1, Transport: httpClient.Transport, ErrorLog: log.New(io.Discard, "", 0),
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
	}
	gate := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		forClient := r.UserAgent() != probes && !bytes.Contains(body, []byte(giveBackMark))
		if trap := s.trap.Load(); trap != nil && forClient && bytes.Contains(body, []byte(trap.mark)) && s.trap.CompareAndSwap(trap, nil) {
			close(trap.caught)
			select {
			case <-trap.release:
			case <-t.Context().Done():
			}
			defer close(trap.passed)
			if r.Context().Err() != nil { // it was on its way already, so the engine still gets it
				_, _ = call(t.Context(), r.Method, s.url+r.URL.Path, string(body))
				return
			}
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(gate.CloseClientConnections)
	t.Cleanup(func() { _ = gate.Listener.Close() })
	s.gate = gate.URL
	s.startEngine()
	return s
}

func (s *nixlSide) startEngine() {
	kvRole := map[string]string{"prefill": "kv_producer", "decode": "kv_consumer"}[s.role]
	config := fmt.Sprintf(`{"kv_connector":"NixlConnector","kv_role":%q,"kv_connector_extra_config":{"kv_lease_duration":%d}}`, kvRole, s.lease)
	s.engine = startProgram(s.t, "env", append([]string{
		"VLLM_NIXL_SIDE_CHANNEL_PORT=" + freePort(s.t), vllmScript, s.frontend, gpt2Model, "--port", s.port, "--max-model-len", "1024",
		"--num-gpu-blocks-override", fmt.Sprint(nixlBlocks), "--enable-prompt-tokens-details", "--kv-transfer-config", config,
	}, s.flags...)...)
}

// join starts a worker that is named for its role, once the engine serves.
func (s *nixlSide) join(r *router) {
	s.t.Helper()
	awaitEngine(s.t, s.engine, s.url)
	s.worker = r.attach(s.role, s.gate, "--role", s.role, "--stall-timeout", fmt.Sprint(s.lease+s.lease/2, "s"))
}

// catch stops the next request that holds the mark.
func (s *nixlSide) catch(mark string) *nixlTrap {
	trap := &nixlTrap{mark: mark, caught: make(chan struct{}), release: make(chan struct{}), passed: make(chan struct{})}
	s.trap.Store(trap)
	return trap
}

func awaitClosed(t *testing.T, what string, signal <-chan struct{}) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	select {
	case <-signal:
	case <-ctx.Done():
		t.Fatalf("gave up waiting for %s", what)
	}
}

// signalAll reaches all the processes of an engine.
func (p *process) signalAll(signal syscall.Signal) {
	p.t.Helper()
	if err := syscall.Kill(-p.cmd.Process.Pid, signal); err != nil {
		p.t.Fatal(err)
	}
}

func promptTokensFrom(t *testing.T, engineURL, source string) int64 {
	t.Helper()
	return int64(scrape(t, engineURL).sum("vllm:prompt_tokens_by_source_total", `source="`+source+`"`))
}

func (s *nixlSide) lapsedTickets() float64 {
	return scrape(s.t, s.url).sum("vllm:nixl_num_kv_expired_reqs_total")
}

// awaitFree waits until the engine holds no block.
func (s *nixlSide) awaitFree() {
	s.t.Helper()
	await(s.t, func() error {
		return differs("the cache in use on "+s.role, scrape(s.t, s.url).sum("vllm:kv_cache_usage_perc"), 0)
	})
}

// startNIXLPair returns a router that splits every request over two engines.
func startNIXLPair(t *testing.T, frontend string, lease int, flags ...string) (r *router, prefill, decode *nixlSide) {
	prefill, decode = startNIXLSide(t, "prefill", frontend, lease, flags...), startNIXLSide(t, "decode", frontend, lease, flags...)
	r = startRouter(t, "--pd-disaggregation")
	prefill.join(r)
	decode.join(r)
	awaitSplitting(t, r, decode.url)
	return r, prefill, decode
}

// awaitSplitting waits until a request is split. The first may not be, as the engines have yet to meet.
func awaitSplitting(t *testing.T, r *router, decodeURL string) {
	t.Helper()
	await(t, func() error {
		before := promptTokensFrom(t, decodeURL, "external_kv_transfer")
		got := r.post(completionPath, completion(secretStory(), `"max_tokens":1`))
		if outcomes := transferOutcomes(got); outcomes != "done" {
			return fmt.Errorf("the transfer's outcome is %q: %.500s", outcomes, got.body)
		}
		return differs("tokens were fetched", promptTokensFrom(t, decodeURL, "external_kv_transfer") > before, true)
	})
}

func transferOutcomes(got reply) string {
	var outcomes []string
	for _, document := range got.documents() {
		for _, outcome := range document.Get("@dig:transfer_outcomes.0").Array() {
			outcomes = append(outcomes, outcome.Str)
		}
	}
	return strings.Join(outcomes, " ")
}

var storiesTold atomic.Uint64

// secretStory returns a new prompt of over two blocks, whose answer depends on the first.
func secretStory() string {
	number := storiesTold.Add(1)
	choose := rand.New(rand.NewPCG(number, 0))
	nouns := strings.Fields("island window forest captain school king river garden letter winter market horse")
	story := fmt.Sprintf("My secret number is %d. Remember that my secret number is %[1]d.", 100+number)
	for range 2 * nixlBlock {
		story += " " + nouns[choose.IntN(len(nouns))]
	}
	return story + ". I said that my secret number is"
}

// apart keeps a request to an engine from leaving anything in the cache that another could find.
func apart() string { return fmt.Sprintf(`"cache_salt":"apart%d"`, storiesTold.Add(1)) }
