package assemble

import (
	"cmp"

	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/protocol/sse"
)

// completion builds the reply of the chat or the completions route.
type completion struct {
	chat    bool
	choices map[int]*choice
	bytes   int
	// summary is the chunk with the usage and timings of the first choice, which
	// are the ones that the server puts in a whole reply.
	summary jsonedit.Value
	latest  *choice // the one that the next usage is about
	done    bool
}

type choice struct {
	// last is the latest chunk's choice, which in the end has the finish reason.
	last               jsonedit.Value
	content, reasoning text
	calls              map[int]*toolCall
}

type toolCall struct {
	id              jsonedit.Value
	name, arguments text
}

func (c *completion) size() int { return c.bytes }

func (c *completion) add(chunk jsonedit.Value) {
	c.done = chunk == sse.Done
	for piece := range chunk.Get("choices").Elements() {
		c.latest = part(c.choices, piece)
		c.bytes += c.latest.add(piece)
	}
	if chunk.Get("usage").IsSet() && c.latest == c.choices[0] {
		c.summary = chunk
	}
}

func (c *choice) add(piece jsonedit.Value) (bytes int) {
	c.last = piece
	delta := piece.Get("delta")
	bytes = c.content.add(cmp.Or(piece.Get("text"), delta.Get("content"))) + c.reasoning.add(delta.Get("reasoning_content"))
	for piece := range delta.Get("tool_calls").Elements() {
		if c.calls == nil {
			c.calls = map[int]*toolCall{}
		}
		call, function := part(c.calls, piece), piece.Get("function")
		call.id = cmp.Or(piece.Get("id"), call.id)
		bytes += call.name.add(function.Get("name")) + call.arguments.add(function.Get("arguments"))
	}
	return bytes
}

func (c *completion) reply() jsonedit.Value {
	if !c.done || c.summary == "" {
		return ""
	}
	for _, choice := range c.choices {
		if !choice.last.Get("finish_reason").IsSet() {
			return ""
		}
	}
	if c.chat {
		return c.summary.With("object", `"chat.completion"`).With("choices", list(c.choices, (*choice).asMessage))
	}
	return c.summary.With("choices", list(c.choices, (*choice).asText))
}

func (c *choice) asText() jsonedit.Value {
	return c.last.With("text", c.content.value())
}

func (c *choice) asMessage() jsonedit.Value {
	message := jsonedit.Value(`{"role":"assistant"}`).With("content", c.content.value())
	if len(c.reasoning) > 0 {
		message = message.With("reasoning_content", c.reasoning.value())
	}
	if len(c.calls) > 0 {
		message = message.With("tool_calls", list(c.calls, (*toolCall).value))
	}
	return c.last.With("delta", "").With("message", message)
}

func (t *toolCall) value() jsonedit.Value {
	function := `{"name":` + t.name.value() + `,"arguments":` + t.arguments.value() + `}`
	return jsonedit.Value(`{"type":"function"}`).With("function", function).With("id", t.id)
}
