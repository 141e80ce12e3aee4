package sglang

import (
	"context"
	"encoding/json"
	"math"
	"sync"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

const (
	// trialChat repeats token 64, with 65 as the runner-up, whatever the model. A repetition penalty scales
	// the logit of the first alone, before the bias is added. It would not show on a logit near 0, so the
	// frequency penalty, which comes before it, moves that logit by 2 with each token.
	trialChat = `{"messages":[{"role":"user","content":"hi"}],"temperature":0,"ignore_eos":true,"logprobs":true,"top_logprobs":2,` +
		`"logit_bias":{"64":1000,"65":500},"frequency_penalty":-2}`
	trialTokens = 32
	// noise is more than half precision moves a logit by from one batch to another.
	noise = 0.5
	// faintPenalty is one that the trial must notice, or its noticing none means nothing.
	faintPenalty = "1.02"
)

// defaultPenalty remembers whether chats get a repetition_penalty from the model's generation config.
type defaultPenalty struct {
	mu    sync.Mutex   // held through a trial, since streams are cut many at a time
	setup *serverSetup // the life of the engine that isOn holds for
	isOn  bool
}

// HiddenDefault finds the generation config's repetition_penalty, which only chats get and no route shows.
func (s *adapter) HiddenDefault(ctx context.Context, dialect protocol.Dialect, request *jsonedit.Object) (string, error) {
	return s.hiddenDefault(ctx, engine.Cut{Dialect: dialect, Request: request})
}

// hiddenDefault can make its trial on a decode server only if the cut has an Ask, which brings a partner.
func (s *adapter) hiddenDefault(ctx context.Context, cut engine.Cut) (string, error) {
	if cut.Dialect != protocol.DialectChat || cut.Request.Get("repetition_penalty").IsSet() {
		return "", nil
	}
	s.penalty.mu.Lock()
	defer s.penalty.mu.Unlock()
	if setup := s.setup.Load(); s.penalty.setup != setup {
		ask := s.fetch
		if setup.settings.decodes() {
			if ask = cut.Ask; ask == nil {
				return "", engine.ErrDefaultsUnknown
			}
		}
		isOn, err := s.tryDefaultPenalty(ctx, ask)
		if err != nil {
			return "", err
		}
		s.penalty.setup, s.penalty.isOn = setup, isOn
	}
	if s.penalty.isOn {
		return "repetition_penalty", nil
	}
	return "", nil
}

// asker makes a call that is not streamed, and returns the reply.
type asker func(ctx context.Context, path string, body *jsonedit.Object) (jsonedit.Value, error)

func (s *adapter) fetch(ctx context.Context, path string, body *jsonedit.Object) (jsonedit.Value, error) {
	reply, err := s.client.Fetch(ctx, path, body.Bytes())
	return jsonedit.Value(reply), err
}

func (s *adapter) tryDefaultPenalty(ctx context.Context, ask asker) (isOn bool, err error) {
	unpenalized, err := s.leads(ctx, ask, "1.0")
	if err != nil {
		return false, err
	}
	if byDefault, err := s.leads(ctx, ask, ""); err != nil || differ(unpenalized, byDefault) {
		return err == nil, err
	}
	if faint, err := s.leads(ctx, ask, faintPenalty); err != nil || differ(unpenalized, faint) {
		return false, err
	}
	return false, engine.ErrDefaultsUnknown
}

// leads returns how far each token of the trial is ahead of its runner-up. An empty penalty is left out.
func (s *adapter) leads(ctx context.Context, ask asker, penalty jsonedit.Value) (leads [trialTokens]float64, err error) {
	trial, _ := jsonedit.Parse([]byte(trialChat)) // it is well-formed
	trial.Set("model", jsonedit.String(s.names.Load().current))
	trial.Set("max_tokens", jsonedit.Int(trialTokens))
	trial.Set("repetition_penalty", penalty)
	text, err := ask(ctx, "/v1/chat/completions", trial)
	if err != nil {
		return leads, err
	}
	var reply struct {
		Choices []struct {
			Logprobs struct {
				Content []struct {
					Top []struct{ Logprob float64 } `json:"top_logprobs"`
				}
			}
		}
	}
	if err := json.Unmarshal([]byte(text), &reply); err != nil {
		return leads, err
	}
	if len(reply.Choices) != 1 || len(reply.Choices[0].Logprobs.Content) != trialTokens {
		return leads, engine.ErrDefaultsUnknown
	}
	for i, token := range reply.Choices[0].Logprobs.Content {
		if len(token.Top) != 2 {
			return leads, engine.ErrDefaultsUnknown
		}
		leads[i] = token.Top[0].Logprob - token.Top[1].Logprob
	}
	return leads, nil
}

func differ(a, b [trialTokens]float64) bool {
	for i := range a {
		if math.Abs(a[i]-b[i]) > noise {
			return true
		}
	}
	return false
}
