package sglang

import (
	"testing"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine/enginetest"
)

func TestSettingsThatLookAtTheOutputAreNamed(t *testing.T) {
	for body, want := range map[string]string{
		`{"presence_penalty":0.1}`:   "presence_penalty",
		`{"frequency_penalty":-1}`:   "frequency_penalty",
		`{"repetition_penalty":1.1}`: "repetition_penalty",
		`{"stop_regex":"a+b"}`:       "stop_regex",
		`{"presence_penalty":0,"repetition_penalty":1.0,"no_stop_trim":false,"min_tokens":4}`: "",
	} {
		request, _ := jsonedit.Parse([]byte(body))
		enginetest.WantEqual(t, body, new(adapter).Stateful(protocol.DialectChat, request, "so far"), want)
	}
}
