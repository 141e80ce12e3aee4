package e2e

import (
	"fmt"
	"strings"
	"testing"

	"flotilla/worker/sim"
)

// onEveryWorker repeats a request until each of the named workers has answered it.
// The router needs a policy that does not follow the cache.
func onEveryWorker(r *router, path, body string, names ...string) (replies []reply) {
	r.t.Helper()
	seen := map[string]bool{}
	for range 200 {
		got := r.post(path, body)
		replies, seen[got.worker()] = append(replies, got), true
		if len(seen) == len(names) {
			return replies
		}
	}
	r.t.Fatalf("%.100s reached only %v of %v", body, seen, names)
	return nil
}

// checkRefusalsAreTheSame requires one 400 on each route for a prompt over the limit, whatever the worker.
func checkRefusalsAreTheSame(r *router, limit int, workers ...string) {
	r.t.Helper()
	for path, request := range generationRoutes {
		refusals := map[string]bool{}
		for _, fields := range []string{`"max_tokens":1`, `"stream":true`} {
			for _, got := range onEveryWorker(r, path, request(words(limit+1), fields), workers...) {
				refusals[fmt.Sprint(got.status, " ", got.body)] = true
			}
		}
		want := fmt.Sprintf(`400 {"error":{"message":"This model's maximum context length is %d tokens.`, limit)
		for refusal := range refusals {
			if len(refusals) > 1 || !strings.HasPrefix(refusal, want) {
				r.t.Errorf("one of %d refusals: %s", len(refusals), refusal)
			}
		}
	}
}

func TestTheLimitFollowsTheSmallestWorker(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--policy", "round_robin")
	large := r.addEngine("large", sim.Config{Instant: true, MaxModelLen: 16384})
	expect(t, "limit", r.limit(), 16384)
	small := r.addEngine("small", sim.Config{Instant: true, MaxModelLen: 512, Frontend: "rust"})
	expect(t, "limit", r.limit(), 512)
	expect(t, "models", get(t, r.api+"/v1/models").get("data.#").Int(), 1)
	for _, got := range onEveryWorker(r, "/tokenize", completion(words(600)), "large", "small") {
		expect(t, "/tokenize", got.get("[count,max_model_len]").Raw, "[600,512]")
	}
	checkRefusalsAreTheSame(r, 512, "large", "small")

	small.crash()
	r.awaitState("small", "unhealthy")
	expect(t, "limit with the small engine down", r.limit(), 512)
	small.worker.stop()
	r.awaitState("small", "")
	expect(t, "limit", r.limit(), 16384)
	r.post(chatPath, chat(words(600), `"max_tokens":1`)).ok(t)

	large.worker.stop()
	r.awaitState("large", "")
	expect(t, "limit with no worker left", r.limit(), 16384)
}

// limitCases are completion requests against a limit, with the usage that each ends with.
func limitCases(limit int) map[string]string {
	usage := func(prompt, output int) string { return fmt.Sprintf("[%d,%d]", prompt, output) }
	endless := `"ignore_eos":true`
	return map[string]string{
		completion(words(limit-4), endless, `"max_tokens":4`):                             usage(limit-4, 4),
		completion(words(limit-4), endless, `"max_tokens":5`):                             usage(limit-4, 4),
		completion(words(limit-4), endless):                                               usage(limit-4, 4),
		completion(words(limit-4), endless, `"max_tokens":1000000`, withUsage):            usage(limit-4, 4),
		completion(words(limit-4), `"max_tokens":100,"min_tokens":50`):                    usage(limit-4, 4),
		completion(words(limit-4), endless, `"max_tokens":1,"max\u005ftokens":9`):         usage(limit-4, 4),
		completion(words(limit-1), endless):                                               usage(limit-1, 1),
		completion(words(3), endless):                                                     usage(3, 16),
		completion(words(limit+9), endless, `"truncate_prompt_tokens":-1`):                usage(limit-1, 1),
		completion(words(limit+9), endless, `"truncate_prompt_tokens":1000000`):           usage(limit-1, 1),
		completion(words(limit+9), endless, `"truncate_prompt_tokens":20,"max_tokens":2`): usage(20, 2),
		completion(words(3), endless, `"truncate_prompt_tokens":-1,"max_tokens":2`):       usage(3, 2),
		completion(words(limit)):                                                          "refused",
		`{"prompt":[` + strings.Repeat("104,", limit-1) + `104]}`:                         "refused",
	}
}

func checkLimitCases(r *router, cases map[string]string, workers ...string) {
	r.t.Helper()
	for body, want := range cases {
		for _, got := range onEveryWorker(r, completionPath, body, workers...) {
			outcome := got.get("usage.[prompt_tokens,completion_tokens]").Raw + got.get("error.message").Str
			if got.status == 400 && got.get("error.param").Str == "input_tokens" {
				outcome = "refused"
			} else if got.finish() != "length" {
				outcome += " " + got.finish()
			}
			expect(r.t, fmt.Sprintf("on %s, ...%s", got.worker(), body[max(0, len(body)-90):]), outcome, want)
		}
	}
}

func TestTheOutcomeIsTheSameOnEveryWorker(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--policy", "round_robin")
	r.addEngine("python-256", sim.Config{Instant: true, MaxModelLen: 256})
	r.addEngine("rust-256", sim.Config{Instant: true, MaxModelLen: 256, Frontend: "rust"})
	r.addEngine("python-4096", sim.Config{Instant: true, MaxModelLen: 4096})
	workers := []string{"python-256", "rust-256", "python-4096"}
	checkLimitCases(r, limitCases(256), workers...)
	for _, fields := range []string{`"ignore_eos":true`, `"ignore_eos":true,"max_tokens":1,"max_completion_tokens":9000`} {
		for _, got := range onEveryWorker(r, chatPath, chat("hi", fields), workers...) {
			expect(t, "a chat's total on "+got.worker(), got.get("usage.total_tokens").Int(), 256)
		}
	}
}

func TestTheLimitNeverRaisesAnEnginesDefault(t *testing.T) {
	t.Parallel()
	for _, config := range []sim.Config{{Instant: true, DefaultMaxTokens: 7}, {Instant: true, DefaultMaxTokens: 7, Frontend: "rust"}} {
		r := startRouter(t, "--max-model-len", "100")
		r.addEngine("a", config)
		expect(t, "limit", r.limit(), 100)
		expect(t, "output", r.post(chatPath, chat("hi", `"ignore_eos":true`)).get("usage.completion_tokens").Int(), 7)
		expect(t, "total", r.post(chatPath, chat(words(87), `"ignore_eos":true`)).get("usage.total_tokens").Int(), 100)
	}
}

func TestACountByTrialHasTheRequestsPriority(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--max-model-len", "100")
	e := startPlainEngine(t, 4096)
	r.attach("a", e.url, "--max-model-len", "4096")
	expect(t, "status", r.post(chatPath, chat(words(200)), "X-Vllm-Priority", "7").status, 400)
	expect(t, "the trial's priority", e.lastRequest(chatPath).header.Get("X-Vllm-Priority"), "7")
}

func TestPromptsAreCountedOnlyWhereItMatters(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		engineLimit int
		path, body  string
		counts      int64
	}{
		{512, chatPath, chat(words(400)), 0},
		{4096, completionPath, completion("short"), 0},
		{4096, completionPath, completion(words(400)), 1},
	} {
		r := startRouter(t, "--max-model-len", "512")
		e := r.addEngine("a", sim.Config{Instant: true, MaxModelLen: c.engineLimit})
		before := e.stat("tokenize")
		r.post(c.path, c.body).ok(t)
		expect(t, fmt.Sprintf("counts of %.30s at %d", c.body, c.engineLimit), e.stat("tokenize")-before, c.counts)
	}
}
