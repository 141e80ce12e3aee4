package sim

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
)

const (
	streamed = `{"prompt":"Hello","max_tokens":20,"stream":true,"return_token_ids":true}`
	whole    = `{"prompt":"Hello","max_tokens":20,"return_token_ids":true}`
)

func TestFaultsStrikeAfterExactlyTheirTokens(t *testing.T) {
	for _, test := range []struct {
		fault       string
		cut, done   bool
		finish      string
		errorEvent  bool
		wholeStatus int
	}{
		{fault: "error_after_tokens", done: true, errorEvent: true, wholeStatus: 500},
		{fault: "cut_after_tokens", cut: true},
		{fault: "end_after_tokens", wholeStatus: 200},
		{fault: "abort_after_tokens", done: true, finish: "abort", wholeStatus: 200},
	} {
		for _, frontend := range []string{python, rust} {
			t.Run(test.fault+"/"+frontend, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					c := start(t, Config{Frontend: frontend, NumSpeculativeTokens: 4})
					uncut := c.ok(completionPath, streamed).answer(0)
					for n := range 8 {
						c.setFaults(fmt.Sprintf(`{%q:%d}`, test.fault, n))
						r := c.do(completionPath, streamed)
						got, events := r.answer(0), r.events()
						failure := response{body: events[max(len(events)-2, 0)]}
						if r.status != 200 || !slices.Equal(got.tokens, uncut.tokens[:n]) || got.finish != test.finish || (r.err != nil) != test.cut ||
							(events[len(events)-1] == "[DONE]") != test.done || failure.get("error.code").Exists() != test.errorEvent {
							t.Errorf("after %d: status %d, error %v\n%s", n, r.status, r.err, r.body)
						}
					}
					if r := c.do(completionPath, whole); r.status != test.wholeStatus || r.answer(0).finish != test.finish {
						t.Errorf("not streamed: status %d, error %v\n%s", r.status, r.err, r.body)
					}
					c.wantStats("running=0 waiting=0 received=10 finished=1 failed=9 aborted=0")
				})
			})
		}
	}
}

func TestCountLimitsTheRequestsRefused(t *testing.T) {
	c := start(t, Config{Instant: true})
	c.setFaults(`{"status":429,"count":2}`)
	for i, want := range []int{429, 429, 200} {
		if r := c.do(completionPath, streamed); r.status != want {
			t.Errorf("request %d: status %d, want %d", i, r.status, want)
		}
	}
}

func TestFirstEventIsAnErrorUnderStatus200(t *testing.T) {
	c := start(t, Config{Instant: true})
	c.setFaults(`{"first_event_error":503}`)
	events := c.ok(chatPath, `{%s,"stream":true}`, hello).events()
	if first := (response{body: events[0]}); len(events) != 2 || first.get("error.code").Int() != 503 || events[1] != "[DONE]" {
		t.Errorf("events: %q", events)
	}
}

func TestHeldStreamGoesOnWhenCleared(t *testing.T) {
	for fault, tokens := range map[string]int{`{"hold":true}`: 0, `{"hold":true,"count":1}`: 0, `{"hold_after_tokens":3}`: 3} {
		synctest.Test(t, func(t *testing.T) {
			c := start(t, Config{Instant: true})
			c.setFaults(fault)
			stream := bufio.NewReader(c.open(completionPath, streamed))
			skipEvents(t, stream, tokens)
			c.wantStats("running=1 finished=0")
			if got := c.metric("vllm:generation_tokens_total"); got != float64(tokens) {
				t.Errorf("%s: %v tokens while held, want %d", fault, got, tokens)
			}
			c.setFaults(`{}`)
			rest, err := io.ReadAll(stream)
			if got := (response{body: string(rest)}).answer(0); err != nil || len(got.tokens) != 20-tokens || got.finish != "length" {
				t.Errorf("%s: error %v after\n%s", fault, err, rest)
			}
		})
	}
}

func TestHealthFaultsLeaveGenerationAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := start(t, Config{})
		c.setFaults(`{"health_hang":true}`)
		health := make(chan response, 1)
		go func() { health <- c.do("/health", "") }()
		c.ok(completionPath, whole)
		if synctest.Wait(); len(health) > 0 {
			t.Fatal("/health answered")
		}
		c.setFaults(`{"health_status":503}`)
		if r := <-health; r.status != http.StatusServiceUnavailable {
			t.Errorf("status %d, want 503", r.status)
		}
	})
}

func TestFramingFaultsKeepTheEvents(t *testing.T) {
	c := start(t, Config{Instant: true})
	want := c.ok(completionPath, streamed).answer(0)
	c.setFaults(`{"byte_at_a_time":true,"crlf":true}`)
	r := c.ok(completionPath, streamed)
	if r.answer(0).text != want.text || strings.Count(r.body, "\n") != strings.Count(r.body, "\r\n") {
		t.Errorf("got %q", r.body)
	}
	if n, err := c.open(completionPath, streamed).Read(make([]byte, 64)); n != 1 || err != nil {
		t.Errorf("the first read gave %d bytes and error %v, want 1", n, err)
	}
}

func TestSplitPromptLeaksOnlyOnRequest(t *testing.T) {
	c := start(t, Config{Instant: true})
	const request = `{"prompt":[104,105,228,184],"max_tokens":1}` // "hi" and two thirds of 世
	for faults, want := range map[string]string{`{}`: "世", `{"leak_split_prompts":true}`: "hi世"} {
		c.setFaults(faults)
		if got := c.ok(completionPath, request).answer(0).text; got != want {
			t.Errorf("with %s the text is %q, want %q", faults, got, want)
		}
	}
}

func TestMistakenFaultsAreRefused(t *testing.T) {
	c := start(t, Config{Instant: true})
	for _, set := range []string{`{"cut_after":1}`, `{"status":200}`, `{"cut_after_tokens":-1}`, `{"count":-1}`, `{"status":500,"cut_after_tokens":1}`, `[`} {
		if r := c.do("/sim/faults", set); r.status != http.StatusBadRequest {
			t.Errorf("%s: status %d, want 400", set, r.status)
		}
	}
}
