package ollama

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/apierror"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

var errDropsMessages = engine.BadRequest("", "The messages are over the model's context length.")

// CountTokens can only refuse a chat whose oldest messages Ollama would drop, since no route
// counts. That takes no model run: such a chat renders the same without them.
func (o *adapter) CountTokens(ctx context.Context, dialect protocol.Dialect, request *jsonedit.Object) (int, error) {
	shorter := protocol.WithoutOldestMessage(dialect, request)
	if shorter == nil {
		return 0, engine.ErrCannotCount
	}
	whole, err := o.RenderChat(ctx, request)
	if err != nil {
		return 0, err
	}
	rest, err := o.RenderChat(ctx, shorter)
	if err == nil && rest == whole {
		err = errDropsMessages
	}
	return 0, cmp.Or(err, engine.ErrCannotCount)
}

func (o *adapter) RenderChat(ctx context.Context, request *jsonedit.Object) (string, error) {
	query := o.named(request)
	query.Delete("stream")
	query.Set("_debug_render_only", jsonedit.True)
	query.Set("max_tokens", "1") // for a release that does not know that field
	reply, err := o.client.Fetch(ctx, "/v1/chat/completions", query.Bytes())
	prompt := jsonedit.Value(reply).Get("_debug_info").Get("rendered_template")
	if err == nil && !prompt.IsSet() {
		err = errors.New("this release of Ollama does not show whether it would drop messages; upgrade it")
	}
	return prompt.Text(), err
}

func inputsOf(input jsonedit.Value) []jsonedit.Value {
	if input.IsArray() {
		return slices.Collect(input.Elements())
	}
	return []jsonedit.Value{input}
}

// surelyFits reports whether a text has too few bytes to have that many tokens.
func surelyFits(text jsonedit.Value, tokens int) bool {
	const specialTokens = 8
	return text.IsEmpty() || len(text)+specialTokens < tokens
}

// checkInput returns Ollama's refusal of an input that /v1/embeddings would cut. Only its
// own route can be told not to, and that is asked only if an input has the bytes for it.
func (o *adapter) checkInput(ctx context.Context, request *jsonedit.Object) error {
	inputs := slices.DeleteFunc(inputsOf(request.Get("input")), func(input jsonedit.Value) bool { return surelyFits(input, o.library.Load().shortest) })
	if len(inputs) == 0 {
		return nil
	}
	query := request.Select("model")
	query.Set("input", jsonedit.Array(inputs...))
	query.Set("truncate", jsonedit.False)
	_, err := o.client.Fetch(ctx, embedPath, query.Bytes())
	if refusal, answered := errors.AsType[*engine.StatusError](err); answered && engine.IsRefusal(err) {
		return engine.Refusal(apierror.New(refusal.Status, "%s", jsonedit.Value(refusal.Body).Get("error").Text()).About("input"))
	}
	return err
}
