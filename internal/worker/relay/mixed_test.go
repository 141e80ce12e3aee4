package relay

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"testing"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

func TestReasoningKeepsItsFieldOnAnotherKindOfEngine(t *testing.T) {
	for name, c := range map[string]struct{ first, next, want string }{
		"another name": {`{"reasoning":"a"}`, `{"reasoning_content":"ab"}`, `{"reasoning":"b"}`},
		"both names":   {`{"reasoning":"a","reasoning_content":"a"}`, `{"reasoning":"ab","reasoning_content":"ab"}`, `{"reasoning":"b","reasoning_content":"b"}`},
	} {
		sofar := &client{path: "/v1/chat/completions", body: `{"stream":true}`}
		sofar.attempt(t, &tapeEngine{events: []string{chunk(c.first, "")}})
		sofar.attempt(t, &tapeEngine{events: []string{chunk(c.next, ""), chunk(strings.ReplaceAll(c.next, "ab", "b"), "")}})
		if want := chunk(c.first, "") + chunk(c.want, "") + chunk(c.want, ""); sofar.data != want {
			t.Errorf("%s:\n%s", name, sofar.data)
		}
	}
}

// wordEngine continues a completion by its text, of which each word is a token.
type wordEngine struct {
	tapeEngine
	defaultBudget int // 0 for none
	refusesCount  bool
}

func (e *wordEngine) Traits() engine.Traits {
	traits := engine.Traits{ClampsAtLimit: true}
	if e.defaultBudget > 0 {
		traits.DefaultMaxTokens = map[protocol.Dialect]int{protocol.DialectCompletion: e.defaultBudget}
	}
	return traits
}

func (*wordEngine) Stateful(protocol.Dialect, *jsonedit.Object, string) string { return "" }

func (*wordEngine) HiddenDefault(context.Context, protocol.Dialect, *jsonedit.Object) (string, error) {
	return "", nil
}

func (e *wordEngine) CountTokens(_ context.Context, _ protocol.Dialect, body *jsonedit.Object) (int, error) {
	if e.refusesCount {
		return 0, &engine.StatusError{Status: http.StatusBadRequest, Body: []byte("maximum context length")}
	}
	return len(strings.Fields(body.Get("prompt").Text())), nil
}

func words(n int, then ...string) tapeEngine {
	return tapeEngine{events: append(slices.Repeat([]string{`data: {"id":"1","choices":[{"index":0,"text":" w"}]}` + "\n\n"}, n), then...)}
}

func TestACutAnswerKeepsTheDefaultBudgetThatItBeganUnder(t *testing.T) {
	for name, c := range map[string]struct {
		first, next, generated int
		named, asked, finish   string
		want                   protocol.Outcome
	}{
		"the next engine's is lower":  {0, 16, 2, "null", "959", "stop", protocol.OutcomeServed},
		"the next engine's is higher": {45, 0, 5, "null", "5", "length", protocol.OutcomeServed},
		"the next engine's is a cap":  {0, 16, 16, "null", "959", "length", protocol.OutcomeUnsafe},
		"a cap on a named budget":     {0, 16, 16, "500", "460", "length", protocol.OutcomeUnsafe},
		"both have that cap":          {50, 50, 10, "500", "460", "length", protocol.OutcomeServed},
	} {
		sofar := &client{path: "/v1/completions", body: `{"stream":true,"prompt":"Q","max_tokens":` + c.named + `}`}
		sofar.attempt(t, &wordEngine{tapeEngine: words(40), defaultBudget: c.first})
		next := &wordEngine{tapeEngine: words(c.generated, chunk("{}", `,"finish_reason":"`+c.finish+`"`), usageChunk(41, c.generated)), defaultBudget: c.next}
		if end := sofar.attempt(t, next); end.Outcome != c.want || next.asked == nil || string(next.asked.Get("max_tokens")) != c.asked {
			t.Errorf("%s: %s %s after %v", name, end.Outcome, end.Body, next.asked)
		}
	}
}

func TestAPromptThatASmallerEngineCannotCountDoesNotEndTheAnswer(t *testing.T) {
	sofar := &client{path: "/v1/completions", body: `{"stream":true,"prompt":"Q","max_tokens":100}`}
	sofar.attempt(t, &wordEngine{tapeEngine: words(4)})
	sofar.engineLimit = 300
	if end := sofar.attempt(t, &wordEngine{refusesCount: true}); end.Outcome == protocol.OutcomeServed {
		t.Errorf("%s:\n%s", end.Outcome, sofar.data)
	}
}

func TestAFinishWaitsForTheUsageWhereTheEngineHidesItsIDs(t *testing.T) {
	c := &client{path: "/v1/chat/completions", body: `{"stream":true,"include_reasoning":false,"stream_options":{"include_usage":true}}`}
	events := []string{chunk(`{"role":"assistant"}`, `,"prompt_token_ids":[9]`), chunk(`{"content":"a"}`, ""), chunk(`{}`, `,"finish_reason":"stop"`)}
	c.attempt(t, &tapeEngine{events: append(events, `data: {"id`)})
	if end := c.attempt(t, &tapeEngine{events: append(events, usageChunk(1, 7))}); jsonedit.Value(end.Body).Get("usage").Get("completion_tokens") != "7" {
		t.Errorf("%s: %s", end.Outcome, end.Body)
	}
}
