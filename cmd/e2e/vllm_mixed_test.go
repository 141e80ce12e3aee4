//go:build vllm

package e2e

import (
	"fmt"
	"math"
	"os"
	"strings"
	"testing"
)

// rewritingTemplate trims each message and gives an answer an empty reasoning, as the templates of
// reasoning models do. So a reasoning that was cut cannot be the start of an assistant's message.
const rewritingTemplate = `{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' }}` +
	`{% if m.role == 'assistant' %}{{ '<think>\n\n</think>\n\n' }}{% endif %}{{ m.content | trim }}{{ '<|im_end|>\n' }}{% endfor %}` +
	`{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}`

// startScriptedRelease is startVLLM for a release of the test's own choice.
func startScriptedRelease(t *testing.T, variable, release string, flags ...string) vllmServer {
	if url := os.Getenv(variable); url != "" {
		return vllmServer{url: url}
	}
	port := freePort(t)
	command := []string{"VLLM_RELEASE=" + release, vllmScript, "python", scriptedModel, "--port", port,
		"--reasoning-parser", "qwen3", "--chat-template", rewritingTemplate, "--enable-per-request-metrics"}
	return vllmServer{startProgram(t, "env", append(command, flags...)...), "http://127.0.0.1:" + port}
}

// TestVLLMReleasesServeAsOneFleet runs a 0.32 that speculates, at 4096, and a 0.36 at 1024 that takes no ids in a chat.
func TestVLLMReleasesServeAsOneFleet(t *testing.T) {
	if chosenVLLM(t) != vllmReleases["0.32"] {
		t.Skip("it has both releases, so it runs only with VLLM_RELEASE=0.32, the default")
	}
	older := startScriptedRelease(t, "VLLM_MIXED_OLDER_URL", "0.32", "--max-model-len", "4096",
		"--speculative-config", ngram, "--per-request-spec-decode-metrics", "detailed")
	newer := startScriptedRelease(t, "VLLM_MIXED_NEWER_URL", "0.36", "--max-model-len", "1024")
	awaitEngine(t, older.process, older.url)
	awaitEngine(t, newer.process, newer.url)
	r := startRouter(t, "--policy", "round_robin")
	r.attach("older", older.url)
	r.attach("newer", newer.url)
	expect(t, "releases", r.worker("older").Get("engine_version").Str+" "+r.worker("newer").Get("engine_version").Str, "0.32.0 0.36.0")
	// The answer repeats this, so that n-grams predict it.
	const question = "The user wants a note, so I will call the tools."

	t.Run("the limit is the smaller one", func(t *testing.T) {
		expect(t, "limit", r.limit(), 1024)
		for _, got := range onEveryWorker(r, completionPath, `{"prompt":[`+strings.Repeat("100,", 1019)+`100],"max_tokens":9,"ignore_eos":true}`, "older", "newer") {
			expect(t, "tokens on "+got.worker(), got.ok(t).get("usage.total_tokens").Int(), 1024)
		}
		for _, histogram := range tokenHistograms {
			bounds := scrape(t, newer.url).bounds(histogram)
			expect(t, histogram+" of the engines differ", scrape(t, older.url).bounds(histogram) != bounds, true)
			for _, worker := range []string{"older", "newer"} {
				expect(t, histogram+" of "+worker, r.scrape().bounds(histogram, `engine="`+worker+`"`), bounds)
			}
		}
	})

	t.Run("figures are merged", func(t *testing.T) {
		prompt := fmt.Sprintf("%q", question+"<|im_start|>assistant\n")
		before := scrape(t, older.url)
		var replies []reply
		for _, stream := range []string{`"stream":false`, withUsage} {
			got := r.post(completionPath, `{"prompt":[`+prompt+`,`+prompt+`],"temperature":0,"max_tokens":16,`+stream+`}`).ok(t)
			m := got.get("metrics")
			expect(t, "merged", m.Get("[routing.workers.#,routing.timing_source,request.num_generation_tokens]").Raw, `[2,"engine",32]`)
			for _, field := range timingFields {
				expect(t, field+" is measured", m.Get(field).Num > 0, true)
			}
			replies = append(replies, got)
		}
		checkSpeculationAddsUp(t, older.url, before, replies)
	})

	// The answer ends just before its tool calls.
	reasoning := []cutCase{{chatPath, chat(question, `"temperature":0,"max_tokens":34`, withUsage), 2, math.MaxInt}}
	for name, urls := range map[string][2]string{"0.32 to 0.36": {older.url, newer.url}, "0.36 to 0.32": {newer.url, older.url}} {
		t.Run("a reasoning stream goes on from "+name, func(t *testing.T) {
			expect(t, "the reasoning", strings.TrimSpace(post(t, urls[0]+chatPath, reasoning[0].body).ok(t).answer().reasoning), question)
			tally := killWorkerAtEveryCut(t, urls[0], urls[1], reasoning)
			expect(t, "cuts that gave the uncut text", tally.sameText, tally.cuts)
			expect(t, "at least 30 cuts", tally.cuts >= 30, true)
		})
	}
}
