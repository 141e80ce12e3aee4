// Package stub is an engine that costs next to nothing, so that a benchmark
// measures what stands in front of it. It answers chats in vLLM's words, token ids
// and statistics included, but has no scheduler and takes only this package's prompts.
package stub

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"flotilla/internal/protocol/jsonedit"
)

const (
	// Model is the name that the engine serves.
	Model = "stub-org/Stub-8B-Instruct"

	maxModelLen = 1 << 17
	cacheTokens = 1 << 19
)

type engine struct {
	phase              float64
	steppers           sync.Map // from Pace to *stepper
	running, generated atomic.Int64
}

// Serve runs an engine until ctx ends. Out of phase, it is late by that share of a step.
func Serve(ctx context.Context, listener net.Listener, phase float64) error {
	e := &engine{phase: phase}
	routes := http.NewServeMux()
	routes.HandleFunc("GET /health", func(http.ResponseWriter, *http.Request) {})
	routes.HandleFunc("GET /version", func(w http.ResponseWriter, _ *http.Request) { writeJSON(w, []byte(`{"version":"0.32.0"}`)) })
	routes.HandleFunc("GET /v1/models", func(w http.ResponseWriter, _ *http.Request) {
		writeJSON(w, fmt.Appendf(nil, `{"object":"list","data":[{"id":%q,"object":"model","created":1,"owned_by":"vllm","root":%[1]q,"max_model_len":%d}]}`, Model, maxModelLen))
	})
	routes.HandleFunc("GET /metrics", e.serveMetrics)
	routes.HandleFunc("POST /tokenize", withChat(tokenize))
	routes.HandleFunc("POST /v1/chat/completions", withChat(e.generate))

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	server := &http.Server{Handler: routes, ReadHeaderTimeout: time.Minute}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	if err := server.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}

func (e *engine) serveMetrics(w http.ResponseWriter, _ *http.Request) {
	fmt.Fprintf(w, `vllm:num_requests_running{engine="0"} %d
vllm:num_requests_waiting{engine="0"} 0
vllm:kv_cache_usage_perc{engine="0"} 0.5
vllm:generation_tokens_total{engine="0"} %d
vllm:cache_config_info{engine="0",kv_cache_size_tokens="%d"} 1
`, e.running.Load(), e.generated.Load(), cacheTokens)
}

// chat is what an engine reads of a request.
type chat struct {
	summary
	maxTokens          int
	stream, usage, ids bool
}

var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

func withChat(handle func(http.ResponseWriter, *http.Request, chat)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if c, ok := readChat(r); ok {
			handle(w, r, c)
		} else {
			http.Error(w, `{"error":{"message":"This is not a prompt of the benchmark's."}}`, http.StatusBadRequest)
		}
	}
}

func readChat(r *http.Request) (c chat, ok bool) {
	buffer := buffers.Get().(*bytes.Buffer)
	defer buffers.Put(buffer)
	buffer.Reset()
	if _, err := buffer.ReadFrom(r.Body); err != nil {
		return c, false
	}
	body, err := jsonedit.Parse(buffer.Bytes())
	if err != nil {
		return c, false
	}
	content := body.Get("messages").First().Get("content")
	if !content.IsString() {
		return c, false
	}
	if c.maxTokens, ok = body.Get("max_tokens").Int(); !ok {
		c.maxTokens, _ = body.Get("max_completion_tokens").Int()
	}
	c.stream, c.ids = body.Get("stream").Bool(), body.Get("return_token_ids").Bool()
	c.usage = body.Get("stream_options").Get("include_usage").Bool()
	c.summary, ok = summarise(string(content[1 : len(content)-1]))
	return c, ok
}

// withScratch lends write an empty slice, and keeps the one that it returns.
func withScratch(write func([]byte) []byte) {
	buffer := buffers.Get().(*bytes.Buffer)
	defer buffers.Put(buffer)
	buffer.Reset()
	*buffer = *bytes.NewBuffer(write(buffer.AvailableBuffer()))
}

func tokenize(w http.ResponseWriter, _ *http.Request, c chat) {
	withScratch(func(reply []byte) []byte {
		reply = fmt.Appendf(reply, `{"count":%d,"max_model_len":%d,"tokens":`, c.tokens(), maxModelLen)
		reply = append(c.appendIDs(reply), `,"token_strs":null}`...)
		writeJSON(w, reply)
		return reply
	})
}

func writeJSON(w http.ResponseWriter, body []byte) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	_, _ = w.Write(body) // a client that has left needs no answer
}
