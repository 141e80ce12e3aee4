package responses

import (
	"cmp"

	"flotilla/internal/protocol/jsonedit"
)

// Message is a message of a chat. A member that is missing is left out.
type Message struct {
	Role                              string
	Content, Reasoning, CallID, Phase jsonedit.Value
	Calls                             []jsonedit.Value
}

// Conversation gathers the messages that items become. Several items may make one turn of the assistant.
type Conversation []*Message

// Add appends a message, and returns it.
func (c *Conversation) Add(message Message) *Message {
	*c = append(*c, &message)
	return &message
}

// Turn returns the last message if that is the assistant's, and otherwise a new one of the assistant.
func (c *Conversation) Turn() *Message {
	if n := len(*c); n > 0 && (*c)[n-1].Role == "assistant" {
		return (*c)[n-1]
	}
	return c.Add(Message{Role: "assistant"})
}

// AddCall adds a call item to the assistant's turn, under the given name.
func (c *Conversation) AddCall(item jsonedit.Value, name string) {
	arguments := item.Get("arguments")
	if ItemType(item) == "custom_tool_call" {
		arguments = jsonedit.String(`{"input": ` + string(jsonedit.String(item.Get("input").Text())) + `}`)
	}
	turn := c.Turn()
	turn.Calls = append(turn.Calls, object.With("id", item.Get("call_id")).With("type", `"function"`).
		With("function", object.With("name", jsonedit.String(name)).With("arguments", arguments)))
}

// Messages returns the chat's `messages`, with the reasoning in the member where the engine reads it.
func (c Conversation) Messages(reasoningMember string) jsonedit.Value {
	messages := make([]jsonedit.Value, len(c))
	for i, m := range c {
		message := jsonedit.NewObject()
		message.Set("role", jsonedit.String(m.Role))
		message.Set("content", m.Content)
		message.Set(reasoningMember, m.Reasoning)
		message.Set("tool_call_id", m.CallID)
		message.Set("phase", m.Phase)
		if len(m.Calls) > 0 {
			message.Set("tool_calls", jsonedit.Array(m.Calls...))
		}
		messages[i] = message.Value()
	}
	return jsonedit.Array(messages...)
}

// ItemType returns the type of an input item, which a message need not tell.
func ItemType(item jsonedit.Value) string { return cmp.Or(item.Get("type").Text(), "message") }

// ChatContent returns a message's content, or a tool's output, in the words of chat. A string stays one.
func ChatContent(content jsonedit.Value, withDetail bool) jsonedit.Value {
	if content.IsString() {
		return content
	}
	var parts []jsonedit.Value
	for part := range content.Elements() {
		if text := part.Get("text"); text.IsSet() {
			parts = append(parts, TextPart(text))
			continue
		}
		image := object.With("url", part.Get("image_url"))
		if withDetail {
			image = image.With("detail", part.Get("detail"))
		}
		parts = append(parts, `{"type":"image_url","image_url":`+image+`}`)
	}
	return jsonedit.Array(parts...)
}

// TextPart returns a string as a part of chat's content.
func TextPart(text jsonedit.Value) jsonedit.Value { return `{"type":"text","text":` + text + `}` }

// HasImage reports whether content has an image among its parts.
func HasImage(content jsonedit.Value) bool {
	for part := range content.Elements() {
		if part.Get("image_url").IsSet() {
			return true
		}
	}
	return false
}
