package resume

import (
	"cmp"
	"context"
	"slices"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
)

// isSeeded reports whether a request draws random numbers from a seed. Engines read -1 as none.
func isSeeded(body *jsonedit.Object) bool {
	seed, _ := body.Get("seed").Int()
	temperature, hasTemperature := body.Get("temperature").Float()
	topK, _ := body.Get("top_k").Int()
	return body.Get("seed").IsSet() && seed != -1 && topK != 1 && (!hasTemperature || temperature > 0)
}

// checkSeed refuses to go on with a seeded answer unless the engine would draw the numbers that it
// would have drawn without the cut. Some derive them from the seed and the token's position, and
// others from a generator that starts again with each request. That differs even within a release
// and shows nowhere, so a few random tokens are generated, cut and continued.
func (p *planner) checkSeed(ctx context.Context) error {
	if p.next.Finish != "" || !isSeeded(p.request.Body) {
		return nil
	}
	prompt := []int{100, 101, 102}
	uncut, err := p.draw(ctx, prompt, 1, trialTokens)
	if err != nil || len(uncut) < 2 {
		return cmp.Or(err, hindered("seed"))
	}
	prompt, want := append(prompt, uncut[0]), uncut[1:]
	if rest, err := p.draw(ctx, prompt, 1, len(want)); err != nil || !slices.Equal(rest, want) {
		return cmp.Or(err, hindered("seed"))
	}
	// A model that is sure of its tokens gives them with any numbers, and that proves nothing.
	other, err := p.draw(ctx, prompt, 2, len(want))
	differing := 0
	for i := range min(len(other), len(want)) {
		if other[i] != want[i] {
			differing++
		}
	}
	if err != nil || differing < trialTokens/4 {
		return cmp.Or(err, hindered("seed"))
	}
	return nil
}

const trialTokens = 16

// draw returns tokens that are left to chance as far as can be, or none if the engine does not work with ids.
func (p *planner) draw(ctx context.Context, prompt []int, seed, tokens int) ([]int, error) {
	trial, _ := jsonedit.Parse([]byte(`{"temperature":2,"top_p":1,"top_k":-1,"min_p":0,"presence_penalty":0,"frequency_penalty":0,"ignore_eos":true,"return_token_ids":true}`))
	trial.Set("model", p.request.Body.Get("model"))
	trial.Set("seed", jsonedit.Int(seed))
	trial.Set("max_tokens", jsonedit.Int(tokens))
	if p.engine.SetPromptIDs(protocol.DialectCompletion, trial, jsonedit.Ints(prompt)) != nil {
		return nil, nil
	}
	reply, err := p.engine.Ask(ctx, "/v1/completions", trial)
	return readIDs(reply.Get("choices").First().Get("token_ids")), err
}
