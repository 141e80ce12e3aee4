package arena

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"

	"flotilla/cmd/internal/bench/workload"
	"flotilla/internal/protocol/jsonedit"
)

// shim makes a mocker and its frontend look like the vLLM that they imitate. It tells
// a router only what vLLM would, and leaves all timing and caching to the mocker.
type shim struct {
	fleet                Fleet
	frontend, metricsURL string
	// events counts those streamed. It stands for the tokens generated, which the mocker does not report.
	events atomic.Int64
}

var shimClient = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 1024, DisableCompression: true}}

func newShim(fleet Fleet, frontend, metricsURL string) http.Handler {
	s := &shim{fleet: fleet, frontend: frontend, metricsURL: metricsURL}
	routes := http.NewServeMux()
	routes.HandleFunc("GET /health", func(http.ResponseWriter, *http.Request) {})
	routes.HandleFunc("GET /v1/models", s.serveModels)
	routes.HandleFunc("GET /metrics", s.serveMetrics)
	routes.HandleFunc("POST /v1/completions", s.generate)
	routes.HandleFunc("POST /v1/chat/completions", s.generate)
	return routes
}

func (s *shim) serveModels(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprintf(w, `{"object":"list","data":[{"id":%q,"object":"model","owned_by":"vllm","max_model_len":%d}]}`, model, s.fleet.MaxModelLen)
}

// serveMetrics adds two series to the mocker's own, which has vLLM's gauges of the queue and the cache.
func (s *shim) serveMetrics(w http.ResponseWriter, r *http.Request) {
	reply, ok := forward(w, r, s.metricsURL, nil)
	if !ok {
		return
	}
	defer reply.Close()
	fmt.Fprintf(w, "vllm:generation_tokens_total %d\nvllm:cache_config_info{kv_cache_size_tokens=\"%d\"} 1\n", s.events.Load(), s.fleet.KVCacheTokens)
	_, _ = io.Copy(w, reply) // a scrape that is cut short is made again
}

// generate turns a prompt's cue into max_tokens, since a mocker never ends an answer by itself.
// It passes on no other setting, because the frontend refuses those of vLLM's that it does not know.
func (s *shim) generate(w http.ResponseWriter, r *http.Request) {
	content, readErr := io.ReadAll(r.Body)
	asked, parseErr := jsonedit.Parse(content)
	length, cued := workload.CuedLength(content)
	if readErr != nil || parseErr != nil || !cued {
		http.Error(w, `{"error":{"message":"This is not a prompt of the benchmark's."}}`, http.StatusBadRequest)
		return
	}
	body := asked.Select("model", "prompt", "messages", "stream", "stream_options")
	body.Set("max_tokens", jsonedit.Int(length))
	body.Set("ignore_eos", jsonedit.True)
	reply, ok := forward(w, r, s.frontend+r.URL.Path, body.Bytes())
	if !ok {
		return
	}
	defer reply.Close()
	for buffer := make([]byte, 8<<10); ; {
		n, err := reply.Read(buffer)
		s.events.Add(int64(bytes.Count(buffer[:n], []byte("data: {"))))
		_, _ = w.Write(buffer[:n]) // a router that has left ends the request's context, and so the reading
		if err != nil {
			return // the client fails an answer that lacks its end
		}
		_ = http.NewResponseController(w).Flush()
	}
}

// forward makes a request like r, and answers r with its status. The caller copies and closes the body.
func forward(w http.ResponseWriter, r *http.Request, url string, body []byte) (_ io.ReadCloser, ok bool) {
	request, err := http.NewRequestWithContext(r.Context(), r.Method, url, bytes.NewReader(body))
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return nil, false
	}
	request.Header.Set("Content-Type", "application/json")
	reply, err := shimClient.Do(request)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return nil, false
	}
	w.Header().Set("Content-Type", reply.Header.Get("Content-Type"))
	w.WriteHeader(reply.StatusCode)
	return reply.Body, true
}
