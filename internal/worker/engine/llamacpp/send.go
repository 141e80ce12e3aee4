package llamacpp

import (
	"context"
	"errors"
	"net/http"
	"regexp"
	"slices"
	"sync"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/apierror"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/engine/llamacpp/assemble"
)

func (l *adapter) Send(ctx context.Context, request engine.Request) (engine.Call, error) {
	switch {
	case request.JSON == nil:
	case request.Route.Path == "/tokenize":
		return ownReply(l.tokenize(ctx, request.JSON))
	case request.Route.Path == "/detokenize":
		return ownReply(l.detokenize(ctx, request.JSON))
	case request.Route.Dialect.Generates():
		answer, err := l.generate(ctx, request)
		if err != nil {
			return nil, err
		}
		return &call{Call: answer, onClose: sync.OnceFunc(l.gauge.requestEnded)}, nil
	}
	return l.pass(ctx, request)
}

// generate has the server stream even if the client does not, unless its stream would lack something.
// A busy server never notices that a non-streamed client has left, and generates to the end.
func (l *adapter) generate(ctx context.Context, request engine.Request) (engine.Call, error) {
	body, dialect := request.JSON.Clone(), request.Route.Dialect
	if err := settleBudget(body, dialect, l.Traits().DefaultMaxTokens); err != nil {
		return ownReply("", err)
	}
	clientStreams := body.Get("stream").Bool()
	request.JSON = body
	if !clientStreams && streamLacksPartOfReply(body) {
		return l.pass(ctx, request)
	}
	body.Set("stream", jsonedit.True)
	if !clientStreams {
		prepareForAssembly(body, dialect)
	}
	// The server closes the connection after a stream, without saying so unless asked to.
	request.Headers = append(slices.Clip(request.Headers), protocol.Header{Name: "Connection", Value: "close"})
	answer, err := l.pass(ctx, request)
	if err != nil || clientStreams || !answer.Head().Streamed {
		return answer, err
	}
	defer answer.Close()
	reply, err := assemble.Reply(dialect, answer)
	if err != nil {
		l.gauge.requestEnded()
	}
	return ownReply(reply, err)
}

// prepareForAssembly asks for all that a whole reply holds, and for nothing that only a stream has.
func prepareForAssembly(body *jsonedit.Object, dialect protocol.Dialect) {
	body.Delete("timings_per_token")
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

// badInput matches the messages of the 500s that a request's own content
// causes. Left as they are, they would count against the engine.
var badInput = regexp.MustCompile(`^\[json\.exception\.(parse_error|out_of_range|type_error\.30)` +
	`|^Failed to parse (tools|messages)|^'\w+' is required|^Cannot use both|Jinja Exception|input is not supported` +
	`|is too large to process`)

// pass sends a request as it is, and gives a failure its true status.
func (l *adapter) pass(ctx context.Context, request engine.Request) (engine.Call, error) {
	answer, err := l.client.Send(ctx, request)
	if failure, answered := errors.AsType[*engine.StatusError](err); answered && failure.Status == http.StatusInternalServerError &&
		badInput.MatchString(messageOf(failure)) {
		return nil, asBadRequest(failure)
	}
	return answer, err
}

func messageOf(failure *engine.StatusError) string {
	return jsonedit.Value(failure.Body).Get("error").Get("message").Text()
}

func asBadRequest(failure *engine.StatusError) error {
	return engine.Refusal(apierror.New(http.StatusBadRequest, "%s", messageOf(failure)))
}

// ownReply returns a reply that the adapter made, or its error.
func ownReply(reply jsonedit.Value, err error) (engine.Call, error) {
	if refusal, ok := errors.AsType[*apierror.Error](err); ok {
		return nil, engine.Refusal(refusal)
	} else if err != nil {
		return nil, err
	}
	return engine.Whole(reply), nil
}
