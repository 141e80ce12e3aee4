package e2e

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"flotilla/worker/sim"
)

func TestEventsDoNotDependOnHowTheEngineWritesThem(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	e := r.addEngine("a", sim.Config{Instant: true})
	events := []string{chatChunk(`{"role":"assistant"}`), chatChunk(`{"content":"你好，"}`), chatChunk(`{"content":"世界\n"}`, "stop")}
	want := "data: " + strings.Join(append(events, "[DONE]"), "\n\ndata: ") + "\n\n"
	written := ": hello\n\ndata: " + strings.Join(append(events, usageChunk(3, 2), "[DONE]"), "\n\ndata: ") + "\n\n"
	for _, lineEnd := range []string{"\n", "\r\n"} {
		for _, size := range []int{1, 1 << 20} {
			e.override(chatPath, func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Type", "text/event-stream")
				for piece := range slices.Chunk([]byte(strings.ReplaceAll(written, "\n", lineEnd)), size) {
					_, _ = w.Write(piece)
					_ = http.NewResponseController(w).Flush()
				}
			})
			expect(t, fmt.Sprintf("the stream with %q in writes of %d", lineEnd, size), r.post(chatPath, chat("hi", `"stream":true`)).body, want)
		}
	}
}

func TestEachEventIsFlushedBeforeTheNext(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	events := make(chan string, 3)
	r.addEngine("a", sim.Config{Instant: true}).override(chatPath, streamFrom(events))
	events <- chatChunk(`{"role":"assistant"},"prompt_token_ids":[1]`)
	s := openStream(t, r.api+chatPath, chat("hi", withUsage))
	expect(t, "X-Accel-Buffering", s.reply.header.Get("X-Accel-Buffering"), "no")
	s.until("assistant")
	for _, word := range []string{"one", "two"} {
		events <- chatChunk(fmt.Sprintf(`{"content":%q},"token_ids":[2]`, word))
		s.until(word)
	}
	events <- chatChunk("{}", "stop")
	s.until("stop")
	events <- usageChunk(1, 2)
	events <- "[DONE]"
	s.until("[DONE]")
}

func TestAnErrorAsTheFirstEventGivesItsStatus(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	r.addEngine("a", sim.Config{Instant: true}).inject(`{"first_event_error":500}`)
	got := r.post(chatPath, chat("hi", `"stream":true`))
	expect(t, "status", got.status, 500)
	expect(t, "error.code", got.get("error.code").Int(), 500)
	expect(t, "streamed", got.streamed(), false)
	await(t, func() error {
		return differs("failures", r.scrape().sum("flotilla_requests_total", `outcome="failed"`), 1)
	})
}

func TestAStreamWithoutItsFinishIsNeverPassedOffAsComplete(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--max-attempts", "1")
	e := r.addEngine("a", sim.Config{Instant: true})
	request := completion("hi", withUsage, `"max_tokens":30,"ignore_eos":true`)
	whole := r.post(completionPath, request).ok(t).text()
	check := func(name string, got reply, whole string) {
		t.Helper()
		if got.status != 200 || !got.get("error.message").Exists() || strings.Contains(got.body, "[DONE]") || got.finish() != "" {
			t.Errorf("%s: %d\n%s", name, got.status, got.body)
		}
		if text := got.text(); text == "" || text == whole || !strings.HasPrefix(whole, text) {
			t.Errorf("%s: %q is not a start of %q", name, text, whole)
		}
	}
	for _, fault := range []string{"cut_after_tokens", "end_after_tokens", "error_after_tokens"} {
		e.inject(fmt.Sprintf(`{%q:5}`, fault))
		check(fault, r.post(completionPath, request), whole)
		if got := r.post(completionPath, completion("hi", `"max_tokens":30,"ignore_eos":true`)); got.status/100 != 5 {
			t.Errorf("%s, not streamed: %d %s", fault, got.status, got.body)
		}
	}

	e.override(chatPath, answer(200, "text/event-stream", "data: "+chatChunk(`{"content":"half"}`)+"\n\ndata: [DONE]\n\n"))
	check("[DONE] without a finish", r.post(chatPath, chat("hi", withUsage)), "half and half")

	e.inject(`{"hold_after_tokens":5}`)
	s := openStream(t, r.api+completionPath, request)
	s.until("data:")
	e.worker.kill()
	check("a killed worker", s.rest(), whole)
}

func TestASilentStreamIsKeptAlive(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--sse-keep-alive-interval", "20ms")
	events := make(chan string, 1)
	r.addEngine("a", sim.Config{Instant: true}).override(chatPath, streamFrom(events))
	s := openStream(t, r.api+chatPath, chat("hi", `"stream":true`))
	s.until(": keep-alive")
	s.until(": keep-alive")
	events <- `{"error":{"message":"late","code":400}}`
	got := s.rest()
	expect(t, "status", got.status, 200)
	expect(t, "events", strings.Join(got.events(), " "), `{"error":{"message":"late","code":400}}`)
}

func TestAClientThatStopsReadingHoldsUpOnlyItself(t *testing.T) {
	t.Parallel()
	const total = 100 << 20
	r := startRouter(t)
	e := r.addEngine("a", sim.Config{Instant: true})
	var written atomic.Int64
	event := "data: " + chatChunk(`{"content":"`+strings.Repeat("x", 64<<10)+`"}`) + "\n\n"
	e.override(chatPath, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for written.Load() < total {
			if _, err := io.WriteString(w, event); err != nil {
				return
			}
			written.Add(int64(len(event)))
		}
		_, _ = io.WriteString(w, "data: "+chatChunk("{}", "stop")+"\n\ndata: [DONE]\n\n")
	})
	stalled := openStream(t, r.api+chatPath, chat("hi", `"stream":true`))

	// Other streams of the worker are served until the engine's writes have come to a halt.
	last, still := int64(0), 0
	await(t, func() error {
		expect(t, "another stream's finish", r.post(completionPath, completion("hi", `"stream":true,"max_tokens":3`)).finish(), "length")
		if now := written.Load(); now != last {
			last, still = now, 0
		}
		still++
		return differs("halted", still >= 10, true)
	})
	// What has left the engine is all that we and the kernel's socket buffers can hold.
	if last > total/2 {
		t.Fatalf("the engine wrote %d bytes for a client that reads nothing", last)
	}
	read, err := io.Copy(io.Discard, stalled.lines)
	if tail := int64(len("data: " + chatChunk("{}", "stop") + "\n\ndata: [DONE]\n\n")); err != nil || read != written.Load()+tail {
		t.Errorf("read %d bytes of %d: %v", read, written.Load()+tail, err)
	}
}
