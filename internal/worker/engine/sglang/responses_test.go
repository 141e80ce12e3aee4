package sglang

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine/enginetest"
)

func TestResponsesKeepTheirRouteWhereItHasRulesOfItsOwn(t *testing.T) {
	setup := &serverSetup{}
	setup.traits.Routes = []string{"/v1/responses"}
	for info, want := range map[string]bool{
		`{"model_type":"llama","preferred_sampling_params":null}`:        true,
		`{"model_type":"llama","preferred_sampling_params":{"top_k":5}}`: false,
		`{"model_type":"gpt_oss"}`:                                       false,
		`{"model_type":"x","architectures":["ErgoForCausalLM"]}`:         false,
		`{}`: false,
	} {
		var model modelInfo
		if err := json.Unmarshal([]byte(info), &model); err != nil {
			t.Fatal(err)
		}
		enginetest.WantEqual(t, info, new(adapter).responsesAsChat(setup, model) != nil, want)
	}
	request, _ := jsonedit.Parse([]byte(`{"input":"hi"}`))
	_, err := convertResponses(request, serverSettings{StoresResponses: true}, responsesHabits{})
	enginetest.WantEqual(t, "a stored response is refused", err != nil, true)
}

func TestResponsesFollowTheHabitsThatTrialsShow(t *testing.T) {
	const (
		request = `{"reasoning":{"summary":"auto"},"include":["reasoning.encrypted_content"],` +
			`"tools":[{"type":"function","name":"f"},{"type":"namespace","name":"n","description":"","tools":[{"type":"function","name":"g"}]}],` +
			`"input":[{"role":"developer","content":[{"type":"input_text","text":"a"},{"type":"input_text","text":"b"}]},{"role":"user","content":"c"},{"role":"system","content":"d"}]}`
		inline = `[{"role":"system","content":[{"type":"text","text":"Developer instructions:\na"},{"type":"text","text":"b"}]},{"role":"user","content":"c"},{"role":"system","content":"d"}]`
		merged = `[{"role":"system","content":"Developer instructions:\na\n\nb\n\nd"},{"role":"user","content":"c"}]`
	)
	// This engine's chat has a token for each message.
	for name, c := range map[string]struct {
		system, namespace int // the tokens that the route makes of the samples
		refusal           string
		want              jsonedit.Value // the messages and the effort, or nothing if the request stays on its route
	}{
		"inline":                 {5, 3, "", inline + `"medium"`},
		"merged":                 {3, 3, "", merged + `"medium"`},
		"another way":            {4, 3, "", ""},
		"namespaces are shown":   {5, 9, "", ""},
		"Qwen4":                  {5, 3, "Conflicting thinking settings for Qwen4", inline},
		"the template's refusal": {5, 3, "no such effort", ""},
	} {
		asked := 0
		s := &adapter{client: enginetest.ClientOf(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			tokens := c.system
			if strings.Contains(string(body), "namespace") {
				tokens = c.namespace
			}
			if asked++; asked == 1 {
				http.Error(w, "busy", http.StatusServiceUnavailable)
			} else if c.refusal != "" && strings.Contains(string(body), "enable_thinking") {
				http.Error(w, c.refusal, http.StatusBadRequest)
			} else {
				_, _ = fmt.Fprintf(w, `{"count":%d,"usage":{"input_tokens":%d}}`, jsonedit.Value(body).Get("messages").Len(), tokens)
			}
		}))}
		settings := serverSettings{ToolParser: "qwen"}
		s.setup.Store(&serverSetup{settings: settings})
		s.names.Store(&modelNames{current: "m"})
		habits := s.responsesHabits(settings)
		convert := func() jsonedit.Value {
			body, _ := jsonedit.Parse([]byte(request))
			chat, err := convertResponses(body, settings, habits)
			if err != nil {
				return ""
			}
			enginetest.WantEqual(t, name+": the tools", chat.Get("tools").Len(), 1)
			return chat.Get("messages") + chat.Get("reasoning_effort")
		}
		enginetest.WantEqual(t, name+", while the engine is busy", convert(), "")
		enginetest.WantEqual(t, name, convert(), c.want)
		before := asked
		enginetest.WantEqual(t, name+", again", convert(), c.want)
		enginetest.WantEqual(t, name+": further trials", asked-before, 0)
	}
}

func TestSpreadsTellTheDefaultTemperature(t *testing.T) {
	for name, c := range map[string]struct {
		own, byDefault, cool, plain float64
		want                        jsonedit.Value
	}{
		"no generation config":     {10, 7, 10, 7, "0.7"},
		"a config of 0.5":          {14, 14, 10, 7, ""},
		"a config of 1":            {7, 7, 10, 7, ""},
		"unscaled log probability": {7, 7, 7, 7, jsonedit.Null},
		"another default":          {20, 7, 10, 7, jsonedit.Null},
		"a spread within noise":    {1, 0.7, 1, 0.7, jsonedit.Null},
		"a tie":                    {0, 0, 0, 0, jsonedit.Null},
	} {
		enginetest.WantEqual(t, name, judgeSpreads(c.own, c.byDefault, c.cool, c.plain), c.want)
	}
}
