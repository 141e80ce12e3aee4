//go:build vllm || sglang || llamacpp

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tidwall/gjson"
)

// tapeCut goes in X-Session-Id. It names a recording, and after how many events to hold it. With 0 it is made, and played whole.
type tapeCut struct{ take, events int }

func (c tapeCut) String() string { return fmt.Sprintf("%d/%d", c.take, c.events) }

// tape stands between a worker and a real engine. It records a stream and plays starts of it, so
// that cuts fall after each token however busy the machine is. Other requests go to the engine.
type tape struct {
	url  string
	held atomic.Int64 // the streams that stand at their cut

	mu      sync.Mutex
	takes   map[int][]string
	snapped chan struct{}
}

func startTape(t *testing.T, engineURL string) *tape {
	p := &tape{takes: map[int][]string{}, snapped: make(chan struct{})}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		ask := func() reply {
			got, _ := call(r.Context(), r.Method, engineURL+r.URL.RequestURI(), string(body))
			return got
		}
		var cut tapeCut
		if _, err := fmt.Sscanf(r.Header.Get("X-Session-Id"), "%d/%d", &cut.take, &cut.events); err != nil || !gjson.GetBytes(body, "stream").Bool() {
			got := ask()
			w.Header().Set("Content-Type", got.header.Get("Content-Type"))
			w.WriteHeader(max(got.status, http.StatusOK))
			_, _ = io.WriteString(w, got.body)
			return
		}
		if cut.events == 0 {
			p.record(t, cut.take, ask)
		}
		p.play(w, r, cut)
	}))
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	p.url = server.URL
	return p
}

// record asks again while vLLM joins tokens, as it does when its frontend falls behind.
func (p *tape) record(t *testing.T, take int, ask func() reply) {
	var events []string
	for tries := 0; tries == 0 || slices.ContainsFunc(events, func(data string) bool { return eventsIn(data) > 1 }); tries++ {
		if tries == 30 {
			t.Log("the engine keeps joining tokens, so some cuts are left out")
			break
		}
		events = ask().events()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.takes[take] = events
}

func (p *tape) play(w http.ResponseWriter, r *http.Request, cut tapeCut) {
	p.mu.Lock()
	events, snapped := p.takes[cut.take], p.snapped
	p.mu.Unlock()
	if cut.events > 0 {
		events = events[:cut.events]
	}
	w.Header().Set("Content-Type", "text/event-stream")
	_, _ = io.WriteString(w, "data: "+strings.Join(events, "\n\ndata: ")+"\n\n")
	if cut.events == 0 {
		return
	}
	_ = http.NewResponseController(w).Flush()
	p.held.Add(1)
	defer p.held.Add(-1)
	select {
	case <-snapped:
		panic(http.ErrAbortHandler)
	case <-r.Context().Done():
	}
}

// snap breaks the connections of the streams that are held.
func (p *tape) snap() {
	p.mu.Lock()
	defer p.mu.Unlock()
	close(p.snapped)
	p.snapped = make(chan struct{})
}

func (p *tape) eventsUpToFinish(take int) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return 1 + slices.IndexFunc(p.takes[take], func(data string) bool { return gjson.Get(data, "choices.0.finish_reason").Str != "" })
}
