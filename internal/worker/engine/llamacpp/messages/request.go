// Package messages serves Anthropic's API through llama.cpp's chat route, as the server does
// within itself. Its own route for that API drops the fields that choose a slot.
package messages

import (
	"cmp"
	"regexp"
	"strings"

	"flotilla/internal/protocol/jsonedit"
)

// AsChat returns the chat request that gives the same prompt and sampling.
func AsChat(request *jsonedit.Object) *jsonedit.Object {
	chat := request.Select("max_tokens", "temperature", "top_p", "top_k", "stream", "chat_template_kwargs")
	chat.Set("max_tokens", cmp.Or(request.Get("max_tokens"), jsonedit.Int(DefaultBudget)))
	chat.Set("stop", request.Get("stop_sequences"))

	var turns []jsonedit.Value
	if system := request.Get("system"); system.IsSet() {
		turns = append(turns, turn(`"system"`, joinTexts(system, withoutChecksum)))
	}
	for message := range request.Get("messages").Elements() {
		turns = appendTurns(turns, message)
	}
	if request.Get("messages") != "" {
		chat.Set("messages", jsonedit.Array(turns...))
	}

	if request.Get("tools").IsArray() {
		var tools []jsonedit.Value
		for tool := range request.Get("tools").Elements() {
			function := object.With("name", textOf(tool, "name")).With("description", textOf(tool, "description"))
			tools = append(tools, asFunction(object, function.With("parameters", cmp.Or(tool.Get("input_schema"), object))))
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

// DefaultBudget is the max_tokens that the server assumes in this API, whatever --n-predict says.
const DefaultBudget = 4096

const object = jsonedit.Value("{}")

// appendTurns adds a message, and then each of its tool results as a turn of its own.
func appendTurns(turns []jsonedit.Value, message jsonedit.Value) []jsonedit.Value {
	content := message.Get("content")
	if content == "" && message.Get("role").Text() == "assistant" {
		return turns
	} else if !content.IsArray() {
		return append(turns, message)
	}
	var parts, calls, results []jsonedit.Value
	var thoughts strings.Builder
	for block := range content.Elements() {
		switch block.Get("type").Text() {
		case "text":
			parts = append(parts, block)
		case "image":
			parts = append(parts, object.With("type", `"image_url"`).With("image_url", object.With("url", imageURL(block.Get("source")))))
		case "thinking":
			thoughts.WriteString(block.Get("thinking").Text())
		case "tool_use":
			function := object.With("name", textOf(block, "name")).With("arguments", cmp.Or(block.Get("input"), object))
			calls = append(calls, asFunction(object.With("id", textOf(block, "id")), function))
		case "tool_result":
			results = append(results, turn(`"tool"`, joinTexts(block.Get("content"), strings.Clone)).With("tool_call_id", textOf(block, "tool_use_id")))
		}
	}
	own := turn(textOf(message, "role"), `""`)
	if len(parts) > 0 {
		own = own.With("content", jsonedit.Array(parts...))
	}
	if len(calls) > 0 {
		own = own.With("tool_calls", jsonedit.Array(calls...))
	}
	if thoughts.Len() > 0 {
		own = own.With("reasoning_content", jsonedit.String(thoughts.String()))
	}
	if len(parts)+len(calls)+thoughts.Len() > 0 {
		turns = append(turns, own)
	}
	return append(turns, results...)
}

func turn(role, content jsonedit.Value) jsonedit.Value {
	return object.With("role", role).With("content", content)
}

func asFunction(start, function jsonedit.Value) jsonedit.Value {
	return start.With("type", `"function"`).With("function", function)
}

// textOf returns a member as a string, which is empty if it is none.
func textOf(value jsonedit.Value, name string) jsonedit.Value {
	return jsonedit.String(value.Get(name).Text())
}

// joinTexts makes one string of a string or of the text blocks in a list.
func joinTexts(content jsonedit.Value, edit func(string) string) jsonedit.Value {
	var joined strings.Builder
	joined.WriteString(edit(content.Text()))
	for block := range content.Elements() {
		if block.Get("type").Text() == "text" {
			joined.WriteString(edit(block.Get("text").Text()))
		}
	}
	return jsonedit.String(joined.String())
}

// checksum is what Claude Code changes at the start of every system prompt, so that none could be reused.
var checksum = regexp.MustCompile(`^(x-anthropic-billing-header:.*?cch=).{5};`)

func withoutChecksum(system string) string { return checksum.ReplaceAllString(system, "${1}fffff;") }

func imageURL(source jsonedit.Value) jsonedit.Value {
	if source.Get("type").Text() != "base64" {
		return textOf(source, "url")
	}
	return jsonedit.String("data:" + cmp.Or(source.Get("media_type").Text(), "image/jpeg") + ";base64," + source.Get("data").Text())
}
