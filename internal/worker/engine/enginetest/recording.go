package enginetest

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"flotilla/internal/worker/engine"
)

// exchange is a line of a recording.
type exchange struct {
	Request     string `json:"request"` // method, path and body
	Status      int    `json:"status"`
	ContentType string `json:"content_type"`
	Reply       string `json:"reply"`
}

// player answers each request as the real engine did, and a repeated one as it did the next time.
type player struct {
	t      *testing.T
	source string

	mu        sync.Mutex
	exchanges []exchange
}

// Replay returns a client for the test's own recording in testdata. Given the URL
// of a real engine as its source, it calls that and makes the recording anew.
func Replay(t *testing.T, source string) *engine.Client {
	t.Helper()
	p, file := &player{t: t, source: source}, filepath.Join("testdata", t.Name()+".jsonl")
	if source != "" {
		t.Cleanup(func() { p.save(file) })
		return ClientOf(t, p)
	}
	text, err := os.ReadFile(file)
	for lines := json.NewDecoder(bytes.NewReader(text)); err == nil && lines.More(); {
		p.exchanges = append(p.exchanges, exchange{})
		err = lines.Decode(&p.exchanges[len(p.exchanges)-1])
	}
	if err != nil {
		t.Fatal(err)
	}
	return ClientOf(t, p)
}

func (p *player) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	body, _ := io.ReadAll(request.Body)
	key := strings.TrimSpace(request.Method + " " + request.RequestURI + " " + string(body))
	p.mu.Lock()
	defer p.mu.Unlock()
	answer := exchange{Request: key, Status: http.StatusTeapot}
	if p.source != "" {
		answer = p.record(key, request, body)
	} else if at := slices.IndexFunc(p.exchanges, func(e exchange) bool { return e.Request == key }); at >= 0 {
		answer = p.exchanges[at]
		p.exchanges = slices.Delete(p.exchanges, at, at+1)
	} else {
		p.t.Errorf("not recorded: %.300s", key)
	}
	w.Header().Set("Content-Type", answer.ContentType)
	w.WriteHeader(answer.Status)
	_, _ = io.WriteString(w, answer.Reply)
}

func (p *player) record(key string, request *http.Request, body []byte) exchange {
	forwarded, _ := http.NewRequest(request.Method, p.source+request.RequestURI, bytes.NewReader(body))
	forwarded.Header.Set("Content-Type", request.Header.Get("Content-Type"))
	response, err := http.DefaultClient.Do(forwarded)
	if err != nil {
		p.t.Error(err)
		return exchange{Status: http.StatusBadGateway}
	}
	defer func() { _ = response.Body.Close() }()
	reply, _ := io.ReadAll(response.Body)
	p.exchanges = append(p.exchanges, exchange{key, response.StatusCode, response.Header.Get("Content-Type"), string(reply)})
	return p.exchanges[len(p.exchanges)-1]
}

func (p *player) save(file string) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	for _, e := range p.exchanges {
		_ = encoder.Encode(e) // strings and numbers always encode
	}
	if err := os.WriteFile(file, text.Bytes(), 0o644); err != nil {
		p.t.Error(err)
	}
}
