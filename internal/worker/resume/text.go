package resume

import (
	"context"
	"errors"
	"slices"
	"strings"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/limit"
)

var errAltered = unsafe("the chat template would alter the answer so far")

func (p *planner) continueFromText(ctx context.Context, original limit.Request, unsent string, trim bool) (err error) {
	text := string(p.state.text) + unsent
	if len(p.state.reasoning) > 0 {
		return unsafe("this engine cannot be given the reasoning so far as text")
	}
	if p.next.covered = text; trim {
		p.next.covered = p.state.withoutLastSpace(text)
	}
	p.next.expectAgain(text[len(p.next.covered):])
	if err = p.appendToPrompt(ctx, original.Body, p.next.covered); err != nil {
		return err
	}
	if err = p.countPrompt(ctx, original); err != nil {
		return err
	}
	if p.request.Dialect == protocol.DialectChat && p.request.Traits.StreamsIDs[protocol.DialectChat] {
		p.next.promptEnd = p.next.covered
	}
	// The text may tokenize otherwise than it was generated. The room goes by this count, and the usage by the true one.
	if p.promptLength, err = p.engine.Count(ctx, p.request); err != nil {
		return err
	}
	var known bool
	if p.next.Held, known = p.state.tokensOf(p.next.covered); !known || p.stops.holdsBack() && len(p.state.context) > 0 {
		p.next.Held = max(0, min(p.promptLength, p.request.Limit)-p.next.PromptTokens)
	}
	return nil
}

func (p *planner) appendToPrompt(ctx context.Context, original *jsonedit.Object, text string) error {
	body := p.request.Body
	switch prompt := body.Get("prompt"); {
	case text == "":
		return nil
	case p.request.Dialect == protocol.DialectCompletion && prompt.IsString():
		body.Set("prompt", joinStrings(prompt, text))
		return nil
	case p.request.Dialect == protocol.DialectCompletion:
		return unsafe("the prompt is not text")
	case !p.request.Traits.ContinuesChatText:
		return unsafe("this engine is not known to continue a message")
	}
	before, err := p.engine.RenderChat(ctx, original)
	if errors.Is(err, engine.ErrCannotRender) {
		return unsafe("this engine does not show what it would make of the answer so far")
	} else if err != nil {
		return err
	}
	return p.renderAs(ctx, before+text, asAnswer(original, text)...)
}

// chatEdit makes body the original chat with the answer so far in it.
type chatEdit func(body *jsonedit.Object) error

// asAnswer returns the edits that make text the start of the assistant's message.
func asAnswer(original *jsonedit.Object, text string) (edits []chatEdit) {
	for _, message := range slices.Compact([]string{text, strings.TrimPrefix(text, " ")}) {
		edits = append(edits, func(body *jsonedit.Object) error { return continueMessage(body, original, message) })
	}
	return edits
}

// renderAs makes the first of the edits after which the engine renders the request as prompt.
func (p *planner) renderAs(ctx context.Context, prompt string, edits ...chatEdit) error {
	// A template may write an earlier answer otherwise than the model did: with a space before
	// it, trimmed, or after a header of its own. The model would then go on from other text.
	for _, edit := range edits {
		if err := edit(p.request.Body); err != nil {
			return err
		}
		if rendered, err := p.engine.RenderChat(ctx, p.request.Body); err == nil && rendered == prompt || err != nil && !engine.IsRefusal(err) {
			return err
		}
	}
	return errAltered
}

// continueMessage makes body the original chat, with text as the start of its answer.
func continueMessage(body, original *jsonedit.Object, text string) error {
	messages := slices.Collect(original.Get("messages").Elements())
	if len(messages) == 0 {
		return unsafe("the request has no messages")
	}
	last := &messages[len(messages)-1]
	switch content := last.Get("content"); {
	case original.Get("continue_final_message").Bool() && content.IsString():
		*last = last.With("content", joinStrings(content, text))
	case original.Get("continue_final_message").Bool(), last.Get("role").Text() == "assistant", original.Get("add_generation_prompt") == jsonedit.False:
		return unsafe("it is not certain which message the answer belongs to")
	default:
		messages = append(messages, jsonedit.Value(`{"role":"assistant"}`).With("content", jsonedit.String(text)))
	}
	leaveOpen(body, messages)
	return nil
}

// leaveOpen gives body these messages, and has the prompt end inside the last.
func leaveOpen(body *jsonedit.Object, messages []jsonedit.Value) {
	body.Set("messages", jsonedit.Array(messages...))
	body.Set("continue_final_message", jsonedit.True)
	body.Set("add_generation_prompt", jsonedit.False)
}

// joinStrings leaves the bytes of the first as they are.
func joinStrings(first jsonedit.Value, more string) jsonedit.Value {
	return first[:len(first)-1] + jsonedit.String(more)[1:]
}
