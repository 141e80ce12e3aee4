package resume

import (
	"context"
	"encoding/binary"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/limit"
)

// IsOpaque reports whether a delta tells of output that no engine can continue. It is cheap enough for every event.
func IsOpaque(delta []byte) bool {
	for len(delta) > 0 {
		size, width := binary.Uvarint(delta[1:])
		if tag(delta[0]) == tagOpaque || width <= 0 || size > uint64(len(delta)-1-width) {
			return true
		}
		delta = delta[1+width+int(size):]
	}
	return false
}

// IsDoubtful reports whether a request has a setting under which even an engine without resume gaps may fail to continue it.
func IsDoubtful(resumer engine.Resumer, dialect protocol.Dialect, body *jsonedit.Object) bool {
	return HasSeveral(dialect, body) || engine.WantsLogprobs(dialect, body) || engine.FirstOn(body, "echo", "suffix") != "" ||
		resumer.Stateful(dialect, body, "") != ""
}

// IsAssured reports whether an engine like this one can be counted on to continue the request's stream, wherever it is cut.
func IsAssured(ctx context.Context, resumer engine.Resumer, request limit.Request) bool {
	dialect, body, traits := request.Dialect, request.Body, request.Traits
	switch {
	case dialect != protocol.DialectChat && dialect != protocol.DialectCompletion, !traits.CountsAsItStreams:
		return false
	case IsDoubtful(resumer, dialect, body), isSeeded(body), engine.FirstOn(body, "truncate_prompt_tokens", "return_token_ids") != "":
		return false
	case len(traits.ResumeGaps) == 0:
		return true
	case engine.GrammarOf(body) != "", !body.Get("tools").IsEmpty(), engine.HasMedia(body), !isOpenToText(dialect, body):
		return false
	case dialect == protocol.DialectChat && traits.LosesReasoning != nil && traits.LosesReasoning(ctx, body):
		return false
	}
	penalty, err := resumer.HiddenDefault(ctx, dialect, body)
	return penalty == "" && err == nil
}

// isOpenToText reports whether an answer so far can be added to the request as text.
func isOpenToText(dialect protocol.Dialect, body *jsonedit.Object) bool {
	if dialect == protocol.DialectCompletion {
		return body.Get("prompt").IsString()
	}
	return continueMessage(jsonedit.NewObject(), body, "") == nil
}
