package sglang

import (
	"encoding/json"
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
	_, err := convertResponses(request, serverSettings{StoresResponses: true})
	enginetest.WantEqual(t, "a stored response is refused", err != nil, true)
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
