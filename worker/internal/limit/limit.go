// Package limit holds a request to the fleet limit, so that its outcome is the
// same on every worker whatever the engine's own limit is.
//
// A prompt of Limit tokens or more is refused. Any other request is served, and
// stops when prompt plus output reaches Limit.
package limit

import (
	"context"
	"unicode/utf8"

	"flotilla/protocol"
	"flotilla/protocol/apierror"
	"flotilla/protocol/jsonedit"
	"flotilla/worker/internal/engine"
)

// Tokenizer is the part of an engine that the limit needs.
type Tokenizer interface {
	Traits() engine.Traits
	CountTokens(ctx context.Context, dialect protocol.Dialect, request *jsonedit.Object) (int, error)
}

// Request is a request to be held to a limit. Its methods edit Body.
type Request struct {
	Body        *jsonedit.Object
	Dialect     protocol.Dialect
	Limit       int
	Engine      Tokenizer
	EngineLimit int
}

// budgetFields name the output budget, in order of precedence.
var budgetFields = map[protocol.Dialect][]string{
	protocol.DialectChat:       {"max_completion_tokens", "max_tokens"},
	protocol.DialectCompletion: {"max_tokens"},
}

// FitWithoutCounting reports whether the request can go to the engine uncounted:
// it provably fits, or the engine would do exactly what Fit does. If the engine
// then refuses it, Fit decides.
func (r Request) FitWithoutCounting() bool {
	if r.Body.Get("truncate_prompt_tokens").IsSet() {
		return false
	}
	prompts := protocol.Prompts(r.Body.Get("prompt"))
	if r.engineStopsAtLimit() && len(prompts) == 1 {
		r.lowerBudget(r.Limit)
		return true
	}
	// A chat template can add any number of tokens, so only completions have a proof.
	budget, bounded := r.budget()
	if r.Dialect != protocol.DialectCompletion || !bounded {
		return false
	}
	for _, prompt := range prompts {
		if mostTokens(prompt)+max(budget, 1) > r.Limit {
			return false
		}
	}
	return true
}

// Fit counts the prompt and lowers the output budget to the room that is left.
// It returns an *apierror.Error if there is none. What the tokenizer refuses as
// malformed is left for the engine to refuse in its own words.
func (r Request) Fit(ctx context.Context) error {
	promptTokens, err := r.count(ctx)
	if engine.IsRefusal(err) {
		r.lowerBudget(r.Limit)
		return nil
	} else if err != nil {
		return err
	}
	keep, truncates := r.Body.Get("truncate_prompt_tokens").Int()
	if truncates = truncates && keep >= -1 && r.Engine.Traits().Truncates; truncates {
		if keep == -1 || keep >= r.Limit {
			keep = r.Limit - 1
		}
		promptTokens = min(promptTokens, keep)
	}
	room := r.Limit - promptTokens
	if room <= 0 {
		return apierror.PromptTooLong(r.Limit)
	}
	if budget, bounded := r.budget(); (!bounded || budget > room) && !r.engineStopsAtLimit() {
		if field := r.budgetField(); !r.Body.Get(field).IsSet() {
			r.Body.Set(field, jsonedit.Int(room))
		}
	}
	r.lowerBudget(room)
	if truncates {
		// vLLM's Rust frontend refuses a truncation that leaves no room for the budget.
		budget, _ := r.budget()
		r.Body.Set("truncate_prompt_tokens", jsonedit.Int(min(keep, r.Limit-budget)))
	}
	return nil
}

// MaxTokens returns the output budget that a prompt of this length ended up with.
func (r Request) MaxTokens(promptTokens int) int {
	room := r.Limit - promptTokens
	if budget, bounded := r.budget(); bounded {
		room = min(room, budget)
	}
	return max(room, 0)
}

func (r Request) engineStopsAtLimit() bool {
	return r.EngineLimit == r.Limit && r.Engine.Traits().ClampsAtLimit
}

// budgetField returns the field that sets the budget, or the one that could.
func (r Request) budgetField() (field string) {
	for _, field = range budgetFields[r.Dialect] {
		if r.Body.Get(field).IsSet() {
			break
		}
	}
	return field
}

// budget returns the most tokens that the request or the engine's default allows.
func (r Request) budget() (tokens int, bounded bool) {
	if value := r.Body.Get(r.budgetField()); value.IsSet() {
		return value.Int()
	}
	tokens, bounded = r.Engine.Traits().DefaultMaxTokens[r.Dialect]
	return tokens, bounded
}

// lowerBudget lowers the fields that ask for more than room, and adds none.
func (r Request) lowerBudget(room int) {
	lower := func(field string) {
		if tokens, ok := r.Body.Get(field).Int(); ok && tokens > room {
			r.Body.Set(field, jsonedit.Int(room))
		}
	}
	for _, field := range budgetFields[r.Dialect] {
		lower(field)
	}
	lower("min_tokens")
}

// count returns the tokens of the longest prompt.
func (r Request) count(ctx context.Context) (longest int, err error) {
	if r.Dialect != protocol.DialectCompletion {
		return r.Engine.CountTokens(ctx, r.Dialect, r.Body)
	}
	single := r.Body.Clone()
	for _, prompt := range protocol.Prompts(r.Body.Get("prompt")) {
		tokens := prompt.Len()
		if !prompt.IsArray() {
			single.Set("prompt", prompt)
			if tokens, err = r.Engine.CountTokens(ctx, r.Dialect, single); err != nil {
				return 0, err
			}
		}
		longest = max(longest, tokens)
	}
	return longest, nil
}

// mostTokens bounds the tokens of a completion prompt under any tokenizer: one
// for each byte, after the worst that Unicode normalisation can do, and a few
// special ones.
func mostTokens(prompt jsonedit.Value) int {
	const specialTokens, worstExpansion = 8, 11
	if prompt.IsArray() {
		return prompt.Len()
	}
	tokens := specialTokens
	for _, b := range []byte(prompt.Text()) {
		if b < utf8.RuneSelf {
			tokens++
		} else {
			tokens += worstExpansion
		}
	}
	return tokens
}
