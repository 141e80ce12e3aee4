package llamacpp

import (
	"cmp"
	"errors"
	"regexp"
	"slices"

	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/codec"
	"flotilla/internal/worker/codec/messages"
)

// messagesBudget is the max_tokens that the server assumes in that API, whatever --n-predict says.
const messagesBudget = 4096

var lateSystem, references = messages.NewLateSystem(0), messages.NewReferences(0)

// messagesAsChat returns nil for a server without that route.
func (l *adapter) messagesAsChat(model string) codec.Translator {
	if !slices.Contains(l.traits.Routes, "/v1/messages") {
		return nil
	}
	translation := &messages.Engine{
		Model: model, OwnMembers: []string{"chat_template_kwargs"}, Measure: messages.Counting(l, l.client),
		Convert: func(request *jsonedit.Object, way messages.Ways) (*jsonedit.Object, error) {
			if !request.Get("stop_sequences").IsEmpty() {
				return nil, errors.New("its chat does not tell which of the `stop_sequences` ended an answer")
			}
			return convertMessages(request, way), nil
		},
	}
	return translation.Translate
}

// asChat converts any request, for where the server's own route will not do.
func asChat(request *jsonedit.Object) *jsonedit.Object {
	chat := convertMessages(request, func(*messages.Habit) int { return 0 })
	chat.Set("stream", request.Get("stream"))
	return chat
}

// convertMessages does what the server does within itself, which ignores all that it does not know.
func convertMessages(request *jsonedit.Object, way messages.Ways) *jsonedit.Object {
	var turns []jsonedit.Value
	if system := request.Get("system"); system.IsSet() {
		way(messages.System)
		texts := messages.Strings(system)
		for i, text := range texts {
			texts[i] = jsonedit.Value(checksum.ReplaceAllString(string(text), "${1}fffff;"))
		}
		turns = append(turns, messages.Turn("system", messages.Join("", texts...)))
	}
	for message := range request.Get("messages").Elements() {
		turns = appendTurns(turns, message, way)
	}
	chat := messages.NewChat(request, turns)
	if request.Get("messages") == "" {
		chat.Delete("messages")
	}
	chat.Set("max_tokens", cmp.Or(request.Get("max_tokens"), jsonedit.Int(messagesBudget)))
	chat.Set("chat_template_kwargs", request.Get("chat_template_kwargs"))

	if request.Get("tools").IsArray() {
		var tools []jsonedit.Value
		for tool := range request.Get("tools").Elements() {
			way(messages.Tools)
			function := jsonedit.Value("{}").With("name", messages.StringOf(tool, "name")).With("description", messages.StringOf(tool, "description"))
			tools = append(tools, `{"type":"function","function":`+function.With("parameters", cmp.Or(tool.Get("input_schema"), "{}"))+"}")
		}
		chat.Set("tools", jsonedit.Array(tools...))
	}
	if choice := request.Get("tool_choice").Get("type").Text(); choice == "any" || choice == "tool" {
		chat.Set("tool_choice", `"required"`)
	}
	if thinking := request.Get("thinking"); thinking.Get("type").Text() == "enabled" {
		chat.Set("thinking_budget_tokens", cmp.Or(thinking.Get("budget_tokens"), "10000"))
	}
	return chat
}

// checksum is what Claude Code changes at the start of every system prompt, so that none could be reused.
var checksum = regexp.MustCompile(`^("x-anthropic-billing-header:.*?cch=)[^"\\]{5};`)

// appendTurns adds a message, and then each of its tool results as a turn of its own.
func appendTurns(turns []jsonedit.Value, message jsonedit.Value, way messages.Ways) []jsonedit.Value {
	role, content := message.Get("role").Text(), message.Get("content")
	if role == "system" {
		way(lateSystem)
	}
	if content == "" && role == "assistant" {
		return turns
	} else if !content.IsArray() {
		return append(turns, message)
	}
	var parts, thoughts, calls, results []jsonedit.Value
	for block := range content.Elements() {
		switch block.Get("type").Text() {
		case "text":
			way(messages.Texts)
			parts = append(parts, block)
		case "image":
			parts = append(parts, messages.Part(block))
		case "thinking":
			way(messages.Thoughts)
			thoughts = append(thoughts, messages.StringOf(block, "thinking"))
		case "tool_use":
			calls = append(calls, messages.Call(block, cmp.Or(block.Get("input"), "{}")))
		case "tool_result":
			texts := messages.Strings(block.Get("content"))
			if len(messages.Parts(block, "image")) > 0 {
				way(messages.ResultImages) // which only some builds drop
			}
			if len(messages.Parts(block, "tool_reference")) > 0 {
				way(references)
			}
			results = append(results, messages.ToolTurn(block, messages.Join("", texts...)))
		}
	}
	own, thought := messages.Turn(role, `""`), messages.Join("", thoughts...)
	if len(parts) > 0 {
		own = own.With("content", jsonedit.Array(parts...))
	}
	if len(calls) > 0 {
		own = own.With("tool_calls", jsonedit.Array(calls...))
	}
	if !thought.IsEmpty() {
		own = own.With("reasoning_content", thought)
	}
	if len(parts)+len(calls) > 0 || !thought.IsEmpty() {
		turns = append(turns, own)
	}
	return append(turns, results...)
}
