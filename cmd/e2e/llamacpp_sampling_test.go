//go:build llamacpp

package e2e

import "testing"

func TestLlamaCppPenaltiesGoOnCountingAfterACut(t *testing.T) {
	engine := startLlama(t, 256, "--parallel", "4", "--ctx-size", "1024")
	cutWithSettings(t, engine.url, engine.url, map[string]bool{
		`"temperature":0,"presence_penalty":1.5,"frequency_penalty":1`: true,
		`"temperature":0,"repeat_penalty":1.5,"repeat_last_n":12`:      true,
		`"temperature":0,"dry_multiplier":3,"dry_allowed_length":1`:    true,
		`"temperature":0,"mirostat":2`:                                 true, // by running the request again
	})
}

func TestLlamaCppDefaultsThatCannotBeResumedAreNoticed(t *testing.T) {
	plain, flagged := startLlama(t, 256, "--parallel", "4", "--ctx-size", "1024"), startLlama(t, 256, "--parallel", "4", "--ctx-size", "1024", "--mirostat", "2")
	generated := func(fields string) float64 {
		const counter = "llamacpp:tokens_predicted_total"
		before := scrape(t, plain.url).sum(counter)
		cutWithSettings(t, flagged.url, plain.url, map[string]bool{fields: true})
		return scrape(t, plain.url).sum(counter) - before
	}
	// The three streams stop after 7, 8 and 9 tokens, and the worker may be killed before it has relayed the last of them.
	if again := generated(`"temperature":0`) - generated(`"temperature":0,"mirostat":0`); again < 1 || again > 7+8+9 {
		t.Errorf("%v tokens are generated again only under the default, want those that the clients had", again)
	}
}
