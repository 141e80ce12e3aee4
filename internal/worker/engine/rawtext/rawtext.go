// Package rawtext rebuilds what a model wrote from what an engine's parser made of it, for engines
// whose chats tell no token ids. It knows no tool format: the engine's own template writes the
// answer with marks in it, and the text is cut and filled in at the marks.
//
// The result is a guess until the engine's parser has made the same answer of it.
package rawtext

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/answer"
	"flotilla/internal/worker/engine"
)

// InOrder returns what the client has, less any reasoning or text that came after the first call began.
// That has no known place, and is left for the model to write again.
func InOrder(cut engine.Cut) answer.Answer {
	if len(cut.Sent.Calls) == 0 {
		return cut.Sent
	}
	return answer.Answer{Reasoning: cut.Lead.Reasoning, Text: cut.Lead.Text, Calls: cut.Sent.Calls}
}

// Template is an engine's chat template, applied to the request of one cut answer.
type Template struct {
	// Prompt is what it makes of the request alone.
	Prompt string

	render   func(context.Context, *jsonedit.Object) (string, error)
	request  *jsonedit.Object
	messages []jsonedit.Value
	stem     int // of the marks; neither the request nor the answer holds it
	marks    int
}

// NewTemplate refuses an answer that is not a message of its own, or that another parser has read.
func NewTemplate(ctx context.Context, render func(context.Context, *jsonedit.Object) (string, error), cut engine.Cut) (_ *Template, err error) {
	t := &Template{render: render, request: cut.Request, messages: slices.Collect(cut.Request.Get("messages").Elements()), stem: 73910462}
	if len(t.messages) == 0 || t.messages[len(t.messages)-1].Get("role").Text() == "assistant" ||
		engine.IsOn(cut.Request.Get("continue_final_message")) || cut.Request.Get("add_generation_prompt") == jsonedit.False {
		return nil, engine.CannotCarry("the request has itself begun the answer")
	}
	if cut.Foreign {
		return nil, engine.CannotCarry("another kind of engine began it, whose parser keeps other white space")
	}
	if t.Prompt, err = render(ctx, cut.Request); err != nil {
		return nil, err
	}
	for taken := fmt.Sprint(t.Prompt, cut.Sent); strings.Contains(taken, strconv.Itoa(t.stem)); {
		t.stem++
	}
	return t, nil
}

// Mark returns a new text that shows where a template puts something. It is also a JSON number.
func (t *Template) Mark() string {
	t.marks++
	return fmt.Sprintf("%d%06d", t.stem, t.marks)
}

// Followed returns the request with more messages at its end.
func (t *Template) Followed(messages ...jsonedit.Value) *jsonedit.Object {
	chat := t.request.Clone()
	chat.Set("messages", jsonedit.Array(slices.Concat(t.messages, messages)...))
	return chat
}

// Render applies the template. What the template refuses comes out as "", which holds no mark.
func (t *Template) Render(ctx context.Context, chat *jsonedit.Object) (string, error) {
	text, err := t.render(ctx, chat)
	if engine.IsRefusal(err) {
		return "", nil
	}
	return text, err
}

// Message returns an assistant's message.
func Message(reasoning, text string) jsonedit.Value {
	message := jsonedit.Value(`{"role":"assistant"}`).With("content", jsonedit.String(text))
	if reasoning != "" {
		message = message.With("reasoning_content", jsonedit.String(reasoning))
	}
	return message
}

// turn renders an earlier turn of the assistant with the results of its calls, which keep engines
// from taking it for the start of an answer. It returns what follows the last of the reasoning, the
// text and the prompt, or "" if the template drops that.
func (t *Template) turn(ctx context.Context, said answer.Answer) (string, error) {
	var calls, results []jsonedit.Value
	for _, call := range said.Calls {
		id := jsonedit.String(call.ID)
		function := jsonedit.Value("").With("name", jsonedit.String(call.Name)).With("arguments", jsonedit.String(call.Arguments))
		calls = append(calls, jsonedit.Value(`{"type":"function"}`).With("id", id).With("function", function))
		results = append(results, jsonedit.Value(`{"role":"tool","content":"0"}`).With("tool_call_id", id).With("name", function.Get("name")))
	}
	message := Message(said.Reasoning, said.Text).With("tool_calls", jsonedit.Array(calls...))
	text, err := t.Render(ctx, t.Followed(slices.Insert(results, 0, message)...))
	for _, last := range []string{said.Text, said.Reasoning, t.Prompt} {
		if last != "" {
			_, text, _ = strings.Cut(text, last)
			break
		}
	}
	return FromTag(text), err
}

// FromTag drops the white space that a template puts before a tag. Parsers leave the model's own in the reasoning or the text.
func FromTag(text string) string { return strings.TrimLeftFunc(text, unicode.IsSpace) }

// Shared returns the longest start that the texts share, in whole characters.
func Shared(texts []string) string {
	first, last := slices.Min(texts), slices.Max(texts)
	for at, character := range first {
		if !strings.HasPrefix(last[at:], string(character)) {
			return first[:at]
		}
	}
	return first
}
