package e2e

import (
	"fmt"
	"testing"

	"flotilla/worker/sim"
)

func TestAWaitingRequestIsJudgedByTheLimitOfTheWorkerThatComes(t *testing.T) {
	t.Parallel()
	const endless = `"ignore_eos":true,"max_tokens":500`
	for limit, cases := range map[int]map[string]string{
		2048: {
			completion(words(11), `"ignore_eos":true,"max_tokens":2`):       "200 [11,2]",
			completion(words(11), `"ignore_eos":true,"max_tokens":2,"n":2`): "200 [11,4]",
			completion(words(2000), endless):                                "200 [2000,48]",
			completion(words(3000)):                                         "400 []",
		},
		16384: {
			completion(words(6000), endless):          "200 [6000,500]",
			completion(words(4000), endless):          "200 [4000,500]",
			completion(words(4000), endless, `"n":2`): "200 [4000,1000]",
		},
	} {
		t.Run(fmt.Sprint(limit), func(t *testing.T) {
			t.Parallel()
			r := startRouter(t, "--no-worker-timeout", "1h")
			r.addEngine("old", sim.Config{Instant: true, MaxModelLen: 4096}).worker.stop()
			r.awaitState("old", "")
			outcomes := make(chan [2]string, len(cases))
			for body, want := range cases {
				go func() {
					got := r.post(completionPath, body)
					outcomes <- [2]string{fmt.Sprint(got.status, " ", got.get("[usage.prompt_tokens,usage.completion_tokens]").Raw), want}
				}()
			}
			await(t, func() error {
				return differs("waiting", r.scrape().sum("flotilla_requests_waiting"), float64(len(cases)))
			})
			r.addEngine("new", sim.Config{Instant: true, MaxModelLen: limit})
			for range cases {
				outcome := <-outcomes
				expect(t, "an outcome", outcome[0], outcome[1])
			}
		})
	}
}

func TestARefusalTellsTheCountAndWhichPromptOfAList(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--policy", "round_robin")
	r.addEngine("small", sim.Config{Instant: true, MaxModelLen: 512})
	r.addEngine("large", sim.Config{Instant: true, MaxModelLen: 4096})
	list := fmt.Sprintf(`"prompt":["short",%q,"short"]`, words(831))
	for body, want := range map[string]string{
		completion(words(831)):       "your prompt contains 831 input tokens.",
		completion(words(512)):       "your prompt contains 512 input tokens, which leaves no room for output.",
		`{` + list + `,"n":2}`:       "your prompt at index 1 contains 831 input tokens.",
		`{` + list + `,"best_of":2}`: "your prompt at index 1 contains 831 input tokens.", // which is not split
	} {
		for _, got := range onEveryWorker(r, completionPath, body, "small", "large") {
			got.refused(t, 400, want)
		}
	}
}

func TestAResponseThatIsToBeCutGoesToAnEngineWithTheFleetsLimit(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--policy", "round_robin")
	engines := map[string]*engine{}
	for name, limit := range map[string]int{"small": 256, "large": 512} {
		e := startEngine(t, sim.Config{Instant: true, MaxModelLen: limit})
		e.override(responsesPath, answer(200, "application/json", fmt.Sprintf(`{"status":"completed","usage":{"input_tokens":%d,"output_tokens":1}}`, limit-1)))
		e.worker, engines[name] = r.attach(name, e.url), e
	}
	body := fmt.Sprintf(`{"input":%q,"truncation":"auto"}`, words(600))
	for range 4 {
		expect(t, "the prompt", r.post(responsesPath, body).ok(t).get("usage.input_tokens").Int(), 255)
	}
	capped := startRouter(t, "--max-model-len", "256")
	capped.attach("large", engines["large"].url)
	capped.post(responsesPath, body).refused(t, 400, "at least 256 input tokens")
}
