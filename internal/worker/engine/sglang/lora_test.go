package sglang

import (
	"net/http"
	"testing"

	"flotilla/internal/protocol"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/engine/enginetest"
)

func TestAnAdapterIsRefusedWhereTheBaseModelWouldAnswer(t *testing.T) {
	r := replaySGLang(t)
	r.choose("models-lora")
	adapter := r.detect()
	for path, want := range map[string]int{
		"/v1/rerank": 400, "/v1/classify": 400, "/classify": 400, "/v1/responses": 400, "/v1/embeddings": 200, "/v1/score": 200, "/tokenize": 200,
	} {
		r.answer(recording{Path: path, Status: http.StatusOK, ContentType: "application/json", Reply: "{}"})
		enginetest.WantEqual(t, "an adapter on "+path, enginetest.Relay(t, adapter, path, `{"model":"sql"}`).Status, want)
		enginetest.WantEqual(t, "the base on "+path, enginetest.Relay(t, adapter, path, `{"model":"`+testModel+`"}`).Status, http.StatusOK)
	}

	const path = "/v1/audio/transcriptions"
	r.answer(recording{Path: path, Status: http.StatusOK, ContentType: "application/json", Reply: "{}"})
	for model, refused := range map[string]bool{"sql": true, testModel: false} {
		_, err := engine.Ask(t.Context(), adapter, engine.Request{
			Route: protocol.Route{Method: http.MethodPost, Path: path, Dialect: protocol.DialectAudio}, Target: path,
			Headers: []protocol.Header{{Name: "Content-Type", Value: "multipart/form-data; boundary=b"}},
			Raw:     []byte("--b\r\nContent-Disposition: form-data; name=\"model\"\r\n\r\n" + model + "\r\n--b--\r\n"),
		})
		enginetest.WantEqual(t, "an upload for "+model+" is refused", engine.IsRefusal(err), refused)
	}
}
