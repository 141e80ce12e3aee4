package vllm

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"sync"
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

// outputPenalties count only what the request has generated. repetition_penalty counts its prompt too.
var outputPenalties = []string{"presence_penalty", "frequency_penalty"}

// defaultPenalties remembers which of them the model's generation config switches on.
type defaultPenalties struct {
	isOn   sync.Map   // from a penalty to a bool; one that is missing is unknown
	asking sync.Mutex // held through a trial, since streams are cut many at a time
}

func (d *defaultPenalties) get(penalty string) (isOn, known bool) {
	value, known := d.isOn.Load(penalty)
	return value == true, known
}

// learnPenalties reads them from the first event of a response, which comes even if the engine is paused
// or has a long queue. They stay unknown where there is none, as for a model without a chat template.
func (v *adapter) learnPenalties(ctx context.Context) {
	const path = "/v1/responses"
	if v.traits.Name == rustName && releasedBefore(v.traits.Version, "0.33") {
		for _, penalty := range outputPenalties {
			v.penalties.isOn.Store(penalty, false) // it skips both in a generation config, and refuses to override one
		}
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	probe, _ := jsonedit.Parse([]byte(`{"input":"hi","max_output_tokens":1,"store":false,"stream":true}`))
	probe.Set("model", jsonedit.String(v.model))
	answer, err := v.client.Send(ctx, engine.Request{Route: protocol.Route{Path: path, Method: "POST"}, Target: path, Headers: engine.ProbeHeaders(), JSON: probe})
	if err != nil {
		return
	}
	defer answer.Close()
	event, err := answer.Next()
	if err != nil {
		return
	}
	response := cmp.Or(event.JSON, jsonedit.NewObject()).Get("response")
	for _, penalty := range outputPenalties {
		if value := response.Get(penalty); value.IsSet() {
			v.penalties.isOn.Store(penalty, engine.IsOn(value))
		}
	}
	for err == nil { // so that the engine has counted the request before the worker serves
		_, err = answer.Next()
	}
}

// HiddenDefault looks for the penalties that no response has shown, unless the request sets them.
func (v *adapter) HiddenDefault(ctx context.Context, _ protocol.Dialect, request *jsonedit.Object) (string, error) {
	v.penalties.asking.Lock()
	defer v.penalties.asking.Unlock()
	for _, penalty := range outputPenalties {
		if request.Get(penalty).IsSet() {
			continue
		}
		if _, known := v.penalties.get(penalty); !known {
			v.learnPenalties(ctx) // what hindered it may have passed
		}
		switch isOn, known := v.penalties.get(penalty); {
		case isOn:
			return penalty, nil
		case !known:
			if err := v.ruleOut(ctx, penalty); err != nil {
				return "", err
			}
			v.penalties.isOn.Store(penalty, false)
		}
	}
	return "", nil
}

const (
	// trialCompletion generates the repeated token, since min_tokens bans its rival, and then one of the two.
	trialCompletion = `{"prompt":[100],"allowed_token_ids":[100,101],"stop_token_ids":[101],"min_tokens":1,"max_tokens":2,"ignore_eos":true,` +
		`"temperature":0,"presence_penalty":0,"frequency_penalty":0,"repetition_penalty":1,"logprobs":1,"return_token_ids":true}`
	repeated, rival = 100, 101
	// decisiveBias settles the choice, and faintPenalty is the least that the trial notices.
	decisiveBias, faintPenalty = 100, 0.005
)

// ruleOut returns nil if the penalty is off by default. Log probabilities do not show a penalty, but they
// give the bias at which the two tokens tie, and only without one does the choice turn just there. Rounding
// on a busy engine can look like a penalty, so the other outcome is ErrDefaultsUnknown.
func (v *adapter) ruleOut(ctx context.Context, penalty string) error {
	ofRepeated, err := v.expectSecondToken(ctx, penalty, decisiveBias, repeated)
	if err != nil {
		return err
	}
	ofRival, err := v.expectSecondToken(ctx, penalty, -decisiveBias, rival)
	if err != nil {
		return err
	}
	tie := ofRival - ofRepeated
	if _, err := v.expectSecondToken(ctx, penalty, tie+faintPenalty, repeated); err != nil {
		return err
	}
	_, err = v.expectSecondToken(ctx, penalty, tie-faintPenalty, rival)
	return err
}

// expectSecondToken runs the trial with the penalty left to the engine and a bias on the repeated token.
func (v *adapter) expectSecondToken(ctx context.Context, penalty string, bias float64, want int) (logprob float64, err error) {
	biases := jsonedit.Value("").With(strconv.Itoa(repeated), jsonedit.Value(strconv.FormatFloat(bias, 'f', 4, 64)))
	trial := jsonedit.Value(trialCompletion).With("model", jsonedit.String(v.model)).With(penalty, "").With("logit_bias", biases)
	reply, err := engine.FetchJSON[struct {
		Choices [1]struct {
			IDs      []int `json:"token_ids"`
			Logprobs struct {
				OfTokens [2]float64 `json:"token_logprobs"`
			}
		}
	}](ctx, v.client, "/v1/completions", []byte(trial))
	// An engine that speculates may refuse a bias.
	if engine.IsRefusal(err) || err == nil && !slices.Equal(reply.Choices[0].IDs, []int{repeated, want}) {
		return 0, engine.ErrDefaultsUnknown
	}
	return reply.Choices[0].Logprobs.OfTokens[1], err
}
