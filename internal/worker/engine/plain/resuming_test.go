package plain

import (
	"testing"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine/enginetest"
)

func TestSettingsThatMayLookAtTheOutputAreNamed(t *testing.T) {
	for body, want := range map[string]string{
		`{"presence_penalty":0.1}`:          "presence_penalty",
		`{"frequency_penalty":-1}`:          "frequency_penalty",
		`{"repetition_penalty":1.1}`:        "repetition_penalty",
		`{"guided_json":{"type":"object"}}`: "guided_json",
		`{"presence_penalty":0,"repetition_penalty":1.0,"length_penalty":1,"mirostat":0,"min_tokens":4}`: "",
	} {
		request, _ := jsonedit.Parse([]byte(body))
		enginetest.WantEqual(t, body, new(adapter).Stateful(protocol.DialectCompletion, request, "so far"), want)
	}
}
