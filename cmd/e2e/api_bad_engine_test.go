package e2e

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"flotilla/internal/protocol"
	"flotilla/worker/sim"
)

func TestInvalidJSONIsNeverServed(t *testing.T) {
	t.Parallel()
	const broken = `{"choices":[{"index":0,"text":oops,"finish_reason":"stop"} {}],"data":[1 2],"count":0x1}`
	for name, c := range map[string]struct {
		path, body string
		answer     http.HandlerFunc
	}{
		"a completion":    {"/v1/completions", completion("hi"), answer(http.StatusOK, "application/json", broken)},
		"without a type":  {"/v1/completions", completion("hi"), answer(http.StatusOK, "text/plain", broken)},
		"an array":        {"/detokenize", `{"tokens":[1]}`, answer(http.StatusOK, "application/json", `[1 2]`)},
		"an opaque reply": {"/detokenize", `{"tokens":[1]}`, answer(http.StatusOK, "application/json", broken)},
		"an opaque event": {"/detokenize", `{"tokens":[1]}`, answer(http.StatusOK, "text/event-stream", "data: "+broken+"\n\n")},
		"a chunk":         {"/v1/completions", completion("hi", `"stream":true`), answer(http.StatusOK, "text/event-stream", "data: "+broken+"\n\ndata: [DONE]\n\n")},
	} {
		t.Run(name, func(t *testing.T) {
			r := startRouter(t, "--policy", "round_robin")
			bad, good := r.addEngine("bad", sim.Config{Instant: true}), r.addEngine("good", sim.Config{Instant: true})
			bad.override(c.path, c.answer)
			for range 2 {
				got := r.post(c.path, c.body).ok(t)
				expect(t, "the bad reply was passed on", strings.Contains(got.body, "oops") || got.body == "[1 2]", false)
			}
			expect(t, "failed attempts", r.scrape().sum("flotilla_attempts_total", `"failed"`) > 0, true)
			good.override(c.path, c.answer)
			expect(t, "status when every engine does so", r.post(c.path, c.body).status, http.StatusBadGateway)
		})
	}
}

func TestAnArrayIsNoMessageOrResponse(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	r.addEngineWith("a", routes{responsesPath: always("[]"), messagesPath: always("[]")})
	expect(t, "a message", r.post(messagesPath, chat("hi", `"max_tokens":2`)).status, http.StatusBadGateway)
	expect(t, "a response", r.post(responsesPath, `{"input":"hi"}`).status, http.StatusBadGateway)
}

func TestAnEndlessLineFailsItsOwnCallAtTheLimit(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--max-attempts", "1")
	e := r.addEngine("a", sim.Config{Instant: true})
	sent := make(chan int, 1)
	e.override(chatPath, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		total, err := io.WriteString(w, "data: ")
		for block := []byte(strings.Repeat("x", 1<<20)); err == nil; total += len(block) {
			_, err = w.Write(block)
		}
		sent <- total
	})
	got := r.post(chatPath, chat("hi", `"stream":true`))
	// On a slow machine a keep-alive comes first, and the error is then an event.
	expect(t, "the error's code", got.get("error.code").Int(), http.StatusBadGateway)
	expect(t, "the error names the limit: "+got.body, strings.Contains(got.body, strconv.Itoa(protocol.MaxReply)), true)
	const socketBuffers = 64 << 20
	expect(t, "the worker stopped reading at the limit", <-sent < protocol.MaxReply+socketBuffers, true)
	r.post("/v1/completions", completion("hi")).ok(t)
}

func TestABinaryReplyKeepsItsTypeAndHeaders(t *testing.T) {
	t.Parallel()
	const vector, metadata = "\x00\x00\x80\x3f{\xff\xfe\n", `{"data":[{"index":0,"shape":[2]}]}`
	r := startRouter(t)
	e := startEngine(t, sim.Config{Instant: true})
	e.override("/v1/embeddings", func(w http.ResponseWriter, request *http.Request) {
		w.Header().Set("Metadata", metadata)
		w.Header().Set("Set-Cookie", "engine=1")
		answer(http.StatusOK, "application/octet-stream", vector)(w, request)
	})
	r.attach("a", e.url)
	got := r.post("/v1/embeddings", `{"input":"hi","encoding_format":"bytes"}`).ok(t)
	expect(t, "reply", fmt.Sprint(got.header["Content-Type"], got.header["Metadata"], got.header["Set-Cookie"], got.body),
		fmt.Sprint([]string{"application/octet-stream"}, []string{metadata}, []string(nil), vector))
}
