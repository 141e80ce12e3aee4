package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"flotilla/worker/sim"
)

// cutAt returns one of the ways in which an engine fails after so many tokens.
func cutAt(tokens int) string {
	return fmt.Sprintf(`%q:%d`, []string{"cut_after_tokens", "error_after_tokens", "end_after_tokens"}[tokens%3], tokens)
}

// outputTokens returns the length of an answer that is not streamed, in any dialect.
func outputTokens(whole reply) int {
	return int(whole.get("usage.completion_tokens").Int() + whole.get("usage.output_tokens").Int())
}

func TestACutStreamOfEachKindContinuesTheSame(t *testing.T) {
	t.Parallel()
	for name, config := range map[string]sim.Config{"plain": {}, "speculating": {NumSpeculativeTokens: 3}, "without the plugin": {DisablePlugin: true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f, direct := startCuttingFleet(t, config), startEngine(t, sim.Config{Instant: true})
			stride, cuts := 11, 0
			if name == "plain" {
				stride = 5
			}
			for _, kind := range requestKinds {
				body := kind.body("Plan a trip", true)
				want := post(t, direct.url+kind.path, body).ok(t).account(kind.path)
				expectIn(t, want, "error <nil>")
				expect(t, kind.name+", uncut", f.post(kind.path, body).account(kind.path), want)
				tokens := outputTokens(post(t, direct.url+kind.path, kind.body("Plan a trip", false)))
				for at := 1; at < tokens && !t.Failed(); at += stride {
					faults := []string{cutAt(at), `"cut_after_tokens":3`}[:1+at%4/3]
					got := f.cut(kind.path, body, faults...).account(kind.path)
					if said, uncounted := strings.CutSuffix(got, ofReasoning+"0"); uncounted && config.DisablePlugin {
						got = said + want[strings.Index(want, ofReasoning):] // a longer prompt loses that count
					}
					expect(t, fmt.Sprintf("%s with %s", kind.name, faults), got, want)
					cuts++
				}
			}
			expect(t, "resumed streams", int(f.scrape().sum("flotilla_resumed_streams_total")), cuts)
		})
	}
}

func TestABudgetThatEndsInsideACallHoldsAcrossACut(t *testing.T) {
	t.Parallel()
	f := startCuttingFleet(t, sim.Config{})
	for _, kind := range requestKinds[:5] {
		budget := outputTokens(f.post(kind.path, kind.body("Plan a trip", false))) - 9
		field := map[string]string{chatPath: "max_tokens", messagesPath: "max_tokens", responsesPath: "max_output_tokens"}[kind.path]
		body := strings.Replace(kind.body("Plan a trip", true, fmt.Sprintf("%q:%d", field, budget)), `"max_tokens":300,`, "", 1)
		want := f.post(kind.path, body).ok(t).account(kind.path)
		expectIn(t, want, "error <nil>")
		for _, at := range []int{2, budget - 10, budget - 1} {
			expect(t, fmt.Sprint(kind.name, " cut at ", at), f.cut(kind.path, body, cutAt(at)).account(kind.path), want)
		}
	}
}

func TestASampledCallGoesOnWithThePluginAndIsAnErrorWithoutIt(t *testing.T) {
	t.Parallel()
	const insideTheCalls = 60
	kind := requestKinds[slices.IndexFunc(requestKinds, func(k requestKind) bool { return k.name == "required tool" })]
	body := strings.Replace(kind.body("Plan a trip", true), `"temperature":0`, `"temperature":1`, 1)

	f := startCuttingFleet(t, sim.Config{})
	for at := 1; at < insideTheCalls; at++ {
		got, err := f.cut(chatPath, body, cutAt(at)).accumulate(chatPath)
		if err != nil || strings.Count(got.calls, "\n") != 2 || got.finish != "tool_calls" {
			t.Fatalf("cut at %d: %+v, %v", at, got, err)
		}
		for call := range strings.Lines(got.calls) {
			expect(t, call+" is valid", gjson.Valid(call[strings.Index(call, "{"):]), true)
		}
	}

	// Running the request again could match a short start by chance, but not the words of a sentence.
	body = strings.Replace(body, `"temperature"`, `"reasoning_effort":"low","temperature"`, 1)
	got, err := startCuttingFleet(t, sim.Config{DisablePlugin: true}).cut(chatPath, body, cutAt(insideTheCalls)).accumulate(chatPath)
	if !errors.Is(err, errFailed) || got.calls == "" || got.text != "" {
		t.Errorf("want a start of the calls and an error: %+v, %v", got, err)
	}
}
