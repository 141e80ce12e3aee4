package sglang

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"

	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/codec"
	"flotilla/internal/worker/codec/messages"
)

// The ways with a system message that is not the first. SGLang makes it a note in the turn before, if the template would refuse it.
const keepsLateSystem, notesLateSystem = 0, 1

var (
	lateSystem, references = messages.NewLateSystem(1), messages.NewReferences(0)
	// Its route switches thinking in the way of the model's reasoning parser, of which we know the most common.
	thinkingOn  = &messages.Habit{Name: "enabled thinking", Sample: `{"thinking":{"type":"adaptive"},` + messages.SampleChat + `}`}
	thinkingOff = &messages.Habit{Name: "disabled thinking", Sample: `{"thinking":{"type":"disabled"},` + messages.SampleChat + `}`}
)

// switchedByEffort has the reasoning parsers for which the route turns `thinking` into a reasoning_effort, which a count of tokens may not show.
var switchedByEffort = []string{"hunyuan", "inkling", "mistral"}

// messagesAsChat returns nil for a server without that route.
func (s *adapter) messagesAsChat(setup *serverSetup) codec.Translator {
	if !slices.Contains(setup.traits.Routes, "/v1/messages") {
		return nil
	}
	translation := &messages.Engine{Model: "default", OwnMembers: []string{"cache_salt"}, Convert: convertMessages, Measure: messages.Counting(s, s.client)}
	if slices.Contains(switchedByEffort, setup.settings.ReasoningParser) {
		translation.Convert = func(request *jsonedit.Object, way messages.Ways) (*jsonedit.Object, error) {
			if request.Get("thinking").IsSet() {
				return nil, errors.New("`thinking` sets an effort under this reasoning parser")
			}
			return convertMessages(request, way)
		}
	}
	return translation.Translate
}

func convertMessages(request *jsonedit.Object, way messages.Ways) (*jsonedit.Object, error) {
	way(messages.Texts)
	var turns []jsonedit.Value
	system := request.Get("system")
	if system.IsArray() {
		way(messages.System)
	}
	if texts := nonEmpty(messages.Strings(system)); len(texts) > 0 && (system.IsArray() || strings.TrimSpace(system.Text()) != "") {
		turns = append(turns, messages.Turn("system", messages.Join("\n", texts...)))
	}
	if request.Get("messages").First().Get("role").Text() == "system" {
		return nil, errors.New("`messages` begins with a system message")
	}
	for message := range request.Get("messages").Elements() {
		switch role, content := message.Get("role").Text(), message.Get("content"); {
		case role == "system" && way(lateSystem) == notesLateSystem:
			turns = appendNote(turns, content)
		case content.IsString():
			turns = append(turns, messages.Turn(role, content))
		default:
			turns = appendBlocks(turns, role, content, way)
		}
	}
	chat := messages.NewChat(request, turns)

	output, thinking := request.Get("output_config"), request.Get("thinking")
	if thinking.IsSet() {
		isOn := thinking.Get("type").Text() != "disabled"
		way(map[bool]*messages.Habit{true: thinkingOn, false: thinkingOff}[isOn])
		toggle := jsonedit.Value(strconv.FormatBool(isOn))
		chat.Set("chat_template_kwargs", `{"thinking":`+toggle+`,"enable_thinking":`+toggle+`}`)
	}
	if effort := output.Get("effort"); effort.IsSet() {
		if !thinking.IsSet() {
			return nil, errors.New("`output_config.effort` without `thinking` would switch thinking on in a chat")
		}
		chat.Set("reasoning_effort", jsonedit.String(strings.Replace(effort.Text(), "xhigh", "max", 1)))
	}
	if schema := output.Get("format").Get("schema"); schema.IsSet() {
		chat.Set("response_format", `{"type":"json_schema","json_schema":{"name":"response","strict":true,"schema":`+schema+`}}`)
	}
	return chat, messages.SetTools(chat, request, messages.ToolStyle{Strict: jsonedit.False, DefersOutside: true}, way)
}

func nonEmpty(texts []jsonedit.Value) []jsonedit.Value {
	return slices.DeleteFunc(texts, jsonedit.Value.IsEmpty)
}

// appendBlocks adds a message, which its tool results part into turns.
func appendBlocks(turns []jsonedit.Value, role string, blocks jsonedit.Value, way messages.Ways) []jsonedit.Value {
	var parts, thoughts, calls []jsonedit.Value
	for block := range blocks.Elements() {
		switch block.Get("type").Text() {
		case "thinking":
			way(messages.Thoughts)
			thoughts = append(thoughts, block.Get("thinking"))
		case "tool_use":
			calls = append(calls, messages.Call(block, messages.PythonArguments(block.Get("input"))))
		case "tool_result":
			if len(parts) > 0 {
				turns, parts = append(turns, messages.Turn(role, messages.Content(parts))), nil
			}
			turns = appendResult(turns, block, way)
		default:
			parts = append(parts, messages.Part(block))
		}
	}
	turn := messages.Turn(role, messages.Content(parts))
	switch {
	case len(calls) > 0:
		turn = turn.With("tool_calls", jsonedit.Array(calls...))
	case len(parts) == 0 && role == "user":
		return turns
	case len(parts) == 0:
		turn = turn.With("content", `""`)
	}
	if thoughts = nonEmpty(thoughts); len(thoughts) > 0 {
		turn = turn.With("reasoning_content", messages.Join("\n", thoughts...))
	}
	return append(turns, turn)
}

// appendResult gives each run of references to tools a turn of its own, and each run of other parts.
func appendResult(turns []jsonedit.Value, result jsonedit.Value, way messages.Ways) []jsonedit.Value {
	var run []jsonedit.Value
	wasReference := false
	for block := range result.Get("content").Elements() {
		if block.Get("text") == `""` {
			continue
		}
		isReference := block.Get("type").Text() == "tool_reference"
		if isReference {
			way(references)
		}
		if len(run) > 0 && isReference != wasReference {
			turns, run = append(turns, messages.ToolTurn(result, messages.Content(run))), nil
		}
		run, wasReference = append(run, messages.Part(block)), isReference
	}
	return append(turns, messages.ToolTurn(result, cmp.Or(messages.Content(run), messages.Join("", messages.Strings(result.Get("content"))...))))
}

// appendNote adds a system message to the last turn if that is a user's or a tool's, and else as a user's turn.
func appendNote(turns []jsonedit.Value, content jsonedit.Value) []jsonedit.Value {
	texts := messages.Strings(content)
	for i, text := range texts {
		texts[i] = jsonedit.String(strings.TrimSpace(text.Text()))
	}
	if texts = nonEmpty(texts); len(texts) == 0 {
		return turns
	}
	note := messages.Join("", `"<system>"`, messages.Join("\n", texts...), `"</system>"`)
	last := &turns[len(turns)-1]
	switch before := last.Get("content"); {
	case last.Get("role").Text() == "assistant":
		return append(turns, messages.Turn("user", note))
	case before.IsArray():
		*last = last.With("content", jsonedit.Array(append(slices.Collect(before.Elements()), `{"type":"text","text":`+note+`}`)...))
	default:
		*last = last.With("content", messages.Join("\n\n", nonEmpty([]jsonedit.Value{before, note})...))
	}
	return turns
}
