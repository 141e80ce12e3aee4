package resume

import (
	"context"
	"errors"
	"slices"
	"strings"
	"unicode"

	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/limit"
)

// continueFromRawText is for an engine that tells a chat's ids but does not take them. It gets the
// answer as the model wrote it, with the reasoning and its tags, in whichever message makes the
// template render exactly the text of the old prompt and the old ids.
func (p *planner) continueFromRawText(ctx context.Context, original limit.Request, lag lag, mayTrim bool) error {
	whole, err := p.engine.Detokenize(ctx, jsonedit.Ints(slices.Concat(p.state.context, lag.ids)))
	if err != nil {
		return err
	}
	before, err := p.engine.RenderChat(ctx, original.Body)
	if err != nil {
		return err
	}
	// A template that trims a message still fits if the last tokens are left to be generated again.
	prompts, output := []string{whole}, p.state.words()+lag.unsent
	var spaced int
	if mayTrim && endsWithSpace(whole) {
		var end string
		if end, spaced = p.spacedEnd(ctx, lag.ids); end != "" && strings.HasSuffix(output, end) {
			prompts = append(prompts, strings.TrimSuffix(whole, end))
		}
	}
	for _, prompt := range prompts {
		written, follows := strings.CutPrefix(prompt, before)
		if !follows {
			continue
		}
		if err = p.renderAs(ctx, prompt, asAnswer(original.Body, written)...); errors.As(err, new(*UnsafeError)) {
			err = p.extendLastMessage(ctx, original.Body, prompt)
		}
		if err == nil {
			repeated := whole[len(prompt):]
			p.next.promptEnd, p.next.covered = prompt, strings.TrimSuffix(output, repeated)
			p.next.expectAgain(repeated)
			if p.next.Held = p.state.tokensBeforeAttempt() + len(lag.ids); repeated != "" {
				p.next.Held -= spaced
			}
			return nil
		} else if !errors.Is(err, errAltered) {
			return err
		}
	}
	return errAltered
}

// spacedEnd returns the text and the number of the fewest last tokens without which the answer would not end in
// white space, or "". They go whole, since a model may never go on from half of a token such as ".\n".
func (p *planner) spacedEnd(ctx context.Context, ids []int) (string, int) {
	for keep := len(ids) - 1; keep >= max(0, len(ids)-maxBackUp); keep-- {
		decoder, err := newDecoder(ctx, p.engine.Detokenize, slices.Concat(p.state.context, ids[:keep]))
		if err != nil {
			break
		}
		if end, err := decoder.decode(ctx, ids[keep:]); err == nil && !endsWithSpace(decoder.leadText) {
			return end, len(ids) - keep
		}
	}
	return "", 0
}

func endsWithSpace(text string) bool { return strings.TrimRightFunc(text, unicode.IsSpace) != text }

// extendLastMessage puts all that follows the chat's last message in the prompt at the end of that
// message. The templates of reasoning models rewrite an assistant's message, and copy the others.
func (p *planner) extendLastMessage(ctx context.Context, original *jsonedit.Object, prompt string) error {
	messages := slices.Collect(original.Get("messages").Elements())
	if len(messages) == 0 {
		return errAltered
	}
	leaveOpen(p.request.Body, messages)
	start, err := p.engine.RenderChat(ctx, p.request.Body)
	if err != nil && !engine.IsRefusal(err) {
		return err
	}
	rest, follows := strings.CutPrefix(prompt, start)
	if err != nil || !follows {
		return errAltered
	}
	var edits []chatEdit
	last := messages[len(messages)-1]
	for _, space := range []string{"", " \t\r\n"} { // a template that trims would no longer reach the message's own end
		edits = append(edits, func(body *jsonedit.Object) error {
			messages[len(messages)-1] = last.With("content", extended(last.Get("content"), space, rest))
			leaveOpen(body, messages)
			return nil
		})
	}
	return p.renderAs(ctx, prompt, edits...)
}

// extended returns a message's content, less any of the characters in space at its end, and then more.
func extended(content jsonedit.Value, space, more string) jsonedit.Value {
	parts := slices.Collect(content.Elements())
	if len(parts) == 0 {
		return jsonedit.String(strings.TrimRight(content.Text(), space) + more)
	}
	last := &parts[len(parts)-1]
	if text := last.Get("text"); text.IsString() {
		*last = last.With("text", extended(text, space, more))
	}
	return jsonedit.Array(parts...)
}
