package ollama

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

// pass sends a request as it is, and gives a failure its true status.
func (o *adapter) pass(ctx context.Context, request engine.Request) (engine.Call, error) {
	answer, err := o.client.Send(ctx, request)
	if err != nil {
		return nil, o.blame(ctx, request.Route.Path, request.JSON, err)
	}
	return answer, nil
}

// blame makes a 400 of a 500 that the request has caused, which is Ollama's answer to much that it cannot
// read. That is so if the model serves a sound request, and then fails this one again in the same words.
func (o *adapter) blame(ctx context.Context, path string, body *jsonedit.Object, err error) error {
	message := serverError(err)
	if message == "" {
		return err
	}
	soundPath, sound := "/api/generate", jsonedit.Value(`{"prompt":"a","stream":false,"options":{"num_predict":1}}`)
	if strings.Contains(path, "/embed") {
		soundPath, sound = embedPath, `{"input":"a"}`
	}
	if _, control := o.client.Fetch(ctx, soundPath, []byte(sound.With("model", body.Get("model")))); control != nil {
		return err
	}
	again, repeated := o.client.Send(ctx, engine.Request{Route: protocol.Route{Method: http.MethodPost}, Target: path, JSON: body})
	if repeated == nil {
		again.Close()
	}
	if serverError(repeated) != message {
		return err
	}
	return engine.BadRequest("", "%s", message)
}

// serverError returns the message of a 500, and "" for anything else.
func serverError(err error) string {
	failure, answered := errors.AsType[*engine.StatusError](err)
	if !answered || failure.Status != http.StatusInternalServerError {
		return ""
	}
	cause := jsonedit.Value(failure.Body).Get("error")
	return cmp.Or(cause.Get("message"), cause).Text()
}
