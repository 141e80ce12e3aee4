package sglang

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/engine/enginetest"
)

// sampler answers the trial in SGLang's order of penalties, for a model whose logits are all 0 but for noise.
type sampler struct {
	byDefault    float64
	hidesPenalty bool
	chats        atomic.Int64
}

func (m *sampler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	request, jitter := jsonedit.Value(body), float64(m.chats.Add(1)%2)/4
	penalty, _ := request.Get("repetition_penalty").Float()
	frequency, _ := request.Get("frequency_penalty").Float()
	length, _ := request.Get("max_tokens").Int()
	var tokens []string
	for count := range length {
		logit := jitter - frequency*float64(count)
		if count > 0 && !m.hidesPenalty {
			logit /= cmp.Or(penalty, m.byDefault)
		}
		tokens = append(tokens, fmt.Sprintf(`{"top_logprobs":[{"logprob":0},{"logprob":%f}]}`, -500-logit))
	}
	_, _ = fmt.Fprintf(w, `{"choices":[{"logprobs":{"content":[%s]}}]}`, strings.Join(tokens, ","))
}

func adapterOf(client *engine.Client) *adapter {
	s := &adapter{client: client}
	s.setup.Store(new(serverSetup))
	s.names.Store(&modelNames{current: "m"})
	return s
}

func TestADefaultPenaltyIsFoundOncePerLife(t *testing.T) {
	for byDefault, want := range map[float64]string{1: "", 1.02: "repetition_penalty", 1.05: "repetition_penalty", 0.9: "repetition_penalty"} {
		model := &sampler{byDefault: byDefault}
		s := adapterOf(enginetest.ClientOf(t, model))
		asks := func(dialect protocol.Dialect, body, want string) bool {
			t.Helper()
			before := model.chats.Load()
			request, _ := jsonedit.Parse([]byte(body))
			if got, err := s.HiddenDefault(t.Context(), dialect, request); got != want || err != nil {
				t.Errorf("%s with a default of %v: %q, %v", body, byDefault, got, err)
			}
			return model.chats.Load() > before
		}
		enginetest.WantEqual(t, "tried for a completion", asks(protocol.DialectCompletion, `{}`, ""), false)
		enginetest.WantEqual(t, "tried for a chat with the field", asks(protocol.DialectChat, `{"repetition_penalty":1}`, ""), false)
		enginetest.WantEqual(t, "tried for the first chat", asks(protocol.DialectChat, `{}`, want), true)
		enginetest.WantEqual(t, "tried for the second", asks(protocol.DialectChat, `{"repetition_penalty":null}`, want), false)
		s.setup.Store(new(serverSetup))
		enginetest.WantEqual(t, "tried after a restart", asks(protocol.DialectChat, `{}`, want), true)
	}
}

func TestATrialThatShowsNothingIsAnError(t *testing.T) {
	for name, server := range map[string]http.Handler{
		"log probabilities without penalties": &sampler{byDefault: 1.05, hidesPenalty: true},
		"no log probabilities": http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, `{"choices":[{"logprobs":null}]}`)
		}),
	} {
		s := adapterOf(enginetest.ClientOf(t, server))
		for range 2 {
			if _, err := s.HiddenDefault(t.Context(), protocol.DialectChat, jsonedit.NewObject()); !errors.Is(err, engine.ErrDefaultsUnknown) {
				t.Errorf("%s: %v", name, err)
			}
		}
	}
}
