package engine

import (
	"context"
	"errors"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/apierror"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/protocol/sse"
	"flotilla/internal/worker/engine/assemble"
)

func (l *llamaCpp) Send(ctx context.Context, request Request) (*http.Response, error) {
	switch {
	case request.JSON == nil:
	case request.Route.Path == "/tokenize":
		return llamaReply(l.tokenize(ctx, request.JSON))
	case request.Route.Path == "/detokenize":
		return llamaReply(l.detokenize(ctx, request.JSON))
	case request.Route.Dialect.Generates():
		return l.generate(ctx, request)
	}
	return l.pass(ctx, request)
}

// generate has the server stream even if the client does not, unless its stream would lack something.
// A busy server never notices that a non-streamed client has left, and generates to the end.
func (l *llamaCpp) generate(ctx context.Context, request Request) (*http.Response, error) {
	body, dialect := request.JSON.Clone(), request.Route.Dialect
	if err := settleBudget(body, dialect, l.Traits().DefaultMaxTokens); err != nil {
		return llamaReply("", err)
	}
	clientStreams, wantsTimings := body.Get("stream").Bool(), body.Get(llamaTimingsField) == jsonedit.True
	request.JSON = body
	if !clientStreams && streamLacksPartOfReply(body) {
		return l.generateWhole(ctx, request, wantsTimings)
	}
	body.Set("stream", jsonedit.True)
	if !clientStreams {
		prepareForAssembly(body, dialect)
	}
	// The server closes the connection after a stream, without saying so unless asked to.
	request.Headers = append(slices.Clip(request.Headers), protocol.Header{Name: "Connection", Value: "close"})
	response, err := l.pass(ctx, request)
	if err != nil || !strings.HasPrefix(response.Header.Get("Content-Type"), sse.ContentType) {
		return response, err
	}
	response.Body = closeNotifier{response.Body, sync.OnceFunc(l.gauge.requestEnded)}
	if clientStreams {
		return response, nil
	}
	defer func() { _ = response.Body.Close() }()
	reply, err := assemble.Reply(dialect, response.Body)
	return llamaReply(markTimings(reply, wantsTimings), err)
}

func (l *llamaCpp) generateWhole(ctx context.Context, request Request, wantsTimings bool) (*http.Response, error) {
	response, err := l.pass(ctx, request)
	if err != nil || response.StatusCode != http.StatusOK {
		return response, err
	}
	defer func() { _ = response.Body.Close() }()
	l.gauge.requestEnded()
	reply, err := ReadBody(response)
	return llamaReply(markTimings(jsonedit.Value(reply), wantsTimings), err)
}

// markTimings tells TakeFigures to leave the timings in a whole reply.
func markTimings(reply jsonedit.Value, wanted bool) jsonedit.Value {
	if wanted && reply.Get("timings").IsSet() {
		return reply.With(llamaTimingsField, jsonedit.True)
	}
	return reply
}

// prepareForAssembly asks for all that a whole reply holds, and for nothing that only a stream has.
func prepareForAssembly(body *jsonedit.Object, dialect protocol.Dialect) {
	body.Delete(llamaTimingsField)
	body.Delete("return_progress")
	if dialect == protocol.DialectChat {
		body.Set("stream_options", `{"include_usage":true}`)
	}
}

// streamLacksPartOfReply reports a request whose whole reply cannot be put together from its
// stream. That omits what was held back for a stop string when the budget ended, the log
// probabilities of tokens that have no chunk, and the start of the answer if the request gave it.
func streamLacksPartOfReply(body *jsonedit.Object) bool {
	var lastRole string
	for message := range body.Get("messages").Elements() {
		lastRole = message.Get("role").Text()
	}
	asks := func(field string) bool {
		value := body.Get(field)
		return !value.IsEmpty() && value != jsonedit.False && value != "0"
	}
	return lastRole == "assistant" || slices.ContainsFunc([]string{"stop", "stop_sequences", "logprobs", "n_probs"}, asks)
}

// llamaBadInput matches the messages of the 500s that a request's own content
// causes. Left as they are, they would count against the engine.
var llamaBadInput = regexp.MustCompile(`^\[json\.exception\.(parse_error|out_of_range|type_error\.30)` +
	`|^Failed to parse (tools|messages)|^'\w+' is required|^Cannot use both|Jinja Exception|input is not supported` +
	`|is too large to process`)

// pass sends a request as it is, and gives a failure its true status.
func (l *llamaCpp) pass(ctx context.Context, request Request) (*http.Response, error) {
	response, err := l.client.Send(ctx, request)
	if err != nil || response.StatusCode != http.StatusInternalServerError {
		return response, err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := ReadBody(response)
	if err != nil {
		return nil, err
	}
	if llamaBadInput.MatchString(jsonedit.Value(body).Get("error").Get("message").Text()) {
		return jsonResponse(http.StatusBadRequest, asBadRequest(body)), nil
	}
	return jsonResponse(response.StatusCode, body), nil
}

func asBadRequest(failure []byte) []byte {
	return apierror.New(http.StatusBadRequest, "%s", jsonedit.Value(failure).Get("error").Get("message").Text()).Body()
}

// llamaReply returns a reply that the adapter made, or its error if that is one for the client.
func llamaReply(reply jsonedit.Value, err error) (*http.Response, error) {
	if refusal, ok := errors.AsType[*apierror.Error](err); ok {
		return jsonResponse(refusal.Status, refusal.Body()), nil
	}
	if refusal, ok := errors.AsType[*StatusError](err); ok {
		return jsonResponse(refusal.Status, refusal.Body), nil
	}
	if failure, ok := errors.AsType[*assemble.Failure](err); ok {
		return jsonResponse(failure.Status, failure.Body), nil
	}
	if err != nil {
		return nil, err
	}
	return jsonResponse(http.StatusOK, []byte(reply)), nil
}

type closeNotifier struct {
	io.ReadCloser
	notify func()
}

func (c closeNotifier) Close() error {
	c.notify()
	return c.ReadCloser.Close()
}
