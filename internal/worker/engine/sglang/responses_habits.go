package sglang

import (
	"bytes"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

var errUnknownHabit = errors.New("a trial did not show what the engine's route makes of this request")

// responsesHabits are the parts of the Responses route that depend on the model, its template or its parsers.
// No route tells them, so each is found by trial, when a request first needs it.
type responsesHabits struct {
	// temperature and effort are what chat must name for a request that does not. They are empty if it need not.
	temperature, effort func() (jsonedit.Value, error)
	// mergesSystem says that all system messages become one at the start. Otherwise each stays in its place.
	mergesSystem func() (bool, error)
	// dropsNamespaces says that the model sees no namespace, nor its tools.
	dropsNamespaces func() (bool, error)
}

func (s *adapter) responsesHabits(settings serverSettings) responsesHabits {
	return responsesHabits{
		temperature: remembered(s.tryTemperature),
		effort:      remembered(s.tryEffort),
		mergesSystem: remembered(func(ctx context.Context) (bool, error) {
			fits, err := s.tryHabits(ctx, systemSample, settings, responsesHabits{mergesSystem: always(true)}, responsesHabits{mergesSystem: always(false)})
			if err == nil && fits[0] == fits[1] {
				err = errUnknownHabit
			}
			return fits[0], err
		}),
		dropsNamespaces: remembered(func(ctx context.Context) (bool, error) {
			fits, err := s.tryHabits(ctx, namespaceSample, settings, responsesHabits{dropsNamespaces: always(true)})
			return fits[0], err
		}),
	}
}

const (
	systemSample jsonedit.Value = `{"instructions":"a","input":[` +
		`{"role":"developer","content":[{"type":"input_text","text":"b"},{"type":"input_text","text":"c"}]},` +
		`{"role":"user","content":"d"},{"role":"developer","content":"e"},{"role":"user","content":"f"}]}`
	namespaceSample jsonedit.Value = `{"tools":[{"type":"namespace","name":"space","description":"a","tools":[{"type":"function","name":"f"}]}],"input":[` +
		`{"role":"user","content":"b"},{"type":"function_call","call_id":"abcdefghi","namespace":"space","name":"f","arguments":"{}"},` +
		`{"type":"function_call_output","call_id":"abcdefghi","output":"c"}]}`
)

func always[T any](value T) func() (T, error) { return func() (T, error) { return value, nil } }

// remembered keeps a trial's verdict, which errUnknownHabit is too. After any other error the trial is made again.
func remembered[T any](try func(context.Context) (T, error)) func() (T, error) {
	var verdict atomic.Pointer[func() (T, error)]
	return func() (T, error) {
		if known := verdict.Load(); known != nil {
			return (*known)()
		}
		ctx, cancel := context.WithTimeout(context.Background(), 15*time.Second)
		defer cancel()
		value, err := try(ctx)
		if err == nil || errors.Is(err, errUnknownHabit) {
			verdict.Store(new(func() (T, error) { return value, err }))
		}
		return value, err
	}
}

// tryHabits reports for each guess whether its chat has as many tokens as the route makes of the sample.
func (s *adapter) tryHabits(ctx context.Context, sample jsonedit.Value, settings serverSettings, guesses ...responsesHabits) ([]bool, error) {
	fits, request := make([]bool, len(guesses)), jsonedit.NewObject()
	if err := request.Load(sample.With("model", jsonedit.String(s.names.Load().current)).With("store", jsonedit.False).With("max_output_tokens", "1")); err != nil {
		return fits, err
	}
	trial := request.Clone()
	if settings.decodes() {
		skipPrefill(trial)
	}
	reply, err := s.client.Fetch(ctx, "/v1/responses", trial.Bytes())
	if err != nil && !engine.IsRefusal(err) {
		return fits, err
	}
	want, told := jsonedit.Value(reply).Get("usage").Get("input_tokens").Int()
	if !told {
		return fits, errUnknownHabit
	}
	for i, guess := range guesses {
		chat, err := convertResponses(request, settings, guess)
		if err != nil {
			return fits, err
		}
		got, err := s.CountTokens(ctx, protocol.DialectChat, chat)
		if err != nil && !engine.IsRefusal(err) {
			return fits, err
		}
		fits[i] = err == nil && got == want
	}
	return fits, nil
}

// tryEffort finds the effort of a `reasoning` that names none. It is medium, except under Qwen4's rules for thinking, which the
// tokenizer alone may bring. A count of tokens cannot tell one effort from another, but those rules refuse this pair of switches.
func (s *adapter) tryEffort(ctx context.Context) (jsonedit.Value, error) {
	const conflict jsonedit.Value = `{"messages":[{"role":"user","content":"hi"}],"chat_template_kwargs":{"enable_thinking":false,"reasoning_effort":"medium"}}`
	_, err := s.client.Fetch(ctx, "/tokenize", []byte(conflict.With("model", jsonedit.String(s.names.Load().current))))
	if !engine.IsRefusal(err) {
		return `"medium"`, err
	}
	if refusal, _ := errors.AsType[*engine.StatusError](err); bytes.Contains(refusal.Body, []byte("Qwen4")) {
		return "", nil
	}
	return "", errUnknownHabit
}
