package sglang

import (
	"cmp"
	"context"
	"errors"
	"math"

	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

// underflow is about the least log probability that the engine can tell.
const underflow = -80

// tryTemperature finds the temperature of a Responses request that names none, or nothing if chat's default is the same. Both routes
// take that of the model's generation config, which no route shows. Without one, chat takes 1 and Responses take 0.7.
// The trial goes by how far apart the likeliest first tokens are in log probability, which a temperature divides.
func (s *adapter) tryTemperature(ctx context.Context) (_ jsonedit.Value, failure error) {
	if s.setup.Load().settings.decodes() {
		return "", errUnknownHabit // a first token is the other engine's
	}
	ranks := 5
	likeliest := func(path string, trial jsonedit.Value) (logprobs []float64) {
		reply, err := s.client.Fetch(ctx, path, []byte(trial.With("model", jsonedit.String(s.names.Load().current)).With("top_logprobs", jsonedit.Int(ranks))))
		if !engine.IsRefusal(err) {
			failure = errors.Join(failure, err)
		}
		tokens := jsonedit.Value(reply).Get("choices").First().Get("logprobs").Get("content")
		for item := range jsonedit.Value(reply).Get("output").Elements() {
			tokens = item.Get("content").First().Get("logprobs")
		}
		for token := range tokens.First().Get("top_logprobs").Elements() {
			if logprob, _ := token.Get("logprob").Float(); logprob > underflow {
				logprobs = append(logprobs, logprob)
			}
		}
		ranks = min(ranks, len(logprobs))
		return logprobs
	}
	// Only a message has log probabilities, so the model must not reason, or only briefly.
	const common = `"chat_template_kwargs":{"thinking":false,"enable_thinking":false}}`
	const chat jsonedit.Value = `{"messages":[{"role":"user","content":"hi"}],"max_tokens":1,"logprobs":true,` + common
	own := likeliest("/v1/responses", `{"input":"hi","max_output_tokens":32,"store":false,"include":["message.output_text.logprobs"],`+common)
	byDefault := likeliest("/v1/chat/completions", chat)
	cool, plain := likeliest("/v1/chat/completions", chat.With("temperature", "0.7")), likeliest("/v1/chat/completions", chat.With("temperature", "1"))
	if ranks == 0 {
		return "", cmp.Or(failure, errUnknownHabit)
	}
	spread := func(logprobs []float64) float64 { return logprobs[0] - logprobs[ranks-1] }
	if temperature := judgeSpreads(spread(own), spread(byDefault), spread(cool), spread(plain)); temperature != jsonedit.Null {
		return temperature, failure
	}
	return "", cmp.Or(failure, errUnknownHabit)
}

// judgeSpreads takes those of Responses and of chat by default, and of chat at 0.7 and at 1. It returns null if they do not tell.
func judgeSpreads(own, byDefault, cool, plain float64) jsonedit.Value {
	near := func(a, b float64) bool { return math.Abs(a/b-1) < 0.1 }
	switch {
	case plain < 4*noise, !near(cool*0.7, plain): // the log probabilities do not show the temperature
	case near(own, byDefault):
		return ""
	case near(own, cool) && near(byDefault, plain):
		return "0.7"
	}
	return jsonedit.Null
}
