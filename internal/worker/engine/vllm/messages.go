package vllm

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/tidwall/pretty"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/codec"
	"flotilla/internal/worker/codec/messages"
)

// The ways with a system message that is not the first. vLLM merges them if the template would refuse one.
const keepsLateSystem, mergesLateSystem = 0, 1

// The ways with a result's references to tools: ahead of its text, as from 0.36 on, or in a turn of their own.
const leadsWithReferences, setsReferencesApart = 0, 1

var (
	references                   = messages.NewReferences(1)
	lateSystem, lateSystemInRust = messages.NewLateSystem(1), messages.NewLateSystem(0)
	// offEfforts are the values of reasoning_effort that may stand for disabled thinking, by template and flag.
	offEfforts  = append([]string{"none"}, messages.Efforts...)
	thinkingOff = &messages.Habit{Name: "disabled thinking", Sample: `{"thinking":{"type":"disabled"},` + messages.SampleChat + `}`, OtherWays: len(offEfforts) - 1}
)

// messagesAsChat returns nil for an engine without that route, or of a release whose conversion we have not read.
func (v *adapter) messagesAsChat() codec.Translator {
	if !slices.Contains(v.traits.Routes, "/v1/messages") || releasedBefore(v.traits.Version, "0.32") {
		return nil
	}
	translation := &messages.Engine{
		Model: v.model, OwnMembers: ownMessagesMembers(v.traits.Version),
		Convert: conversion{}.convert, Measure: messages.Counting(v, v.client),
	}
	if v.traits.Name == rustName {
		translation.OwnMembers, translation.Convert = []string{"cache_salt", "chat_template_kwargs"}, conversion{rust: true}.convert
	}
	renders := slices.ContainsFunc(v.traits.OwnRoutes, func(route protocol.Route) bool { return route.Path == renderPaths[protocol.DialectMessages] })
	// 0.32 renders disabled thinking with the effort none, whichever it serves it with.
	if renders && !releasedBefore(v.traits.Version, "0.36") {
		translation.Measure, translation.MeasuresAll = v.rendering, true
	}
	return translation.Translate
}

// ownMessagesMembers lists what the Python frontend has added to the Messages API.
func ownMessagesMembers(version string) []string {
	members := []string{"cache_salt", "chat_template_kwargs", "vllm_xargs"}
	if !releasedBefore(version, "0.36") {
		members = append(members, "min_tokens")
	}
	return members
}

var renderPaths = map[protocol.Dialect]string{protocol.DialectMessages: "/v1/messages/render", protocol.DialectChat: "/v1/chat/completions/render"}

// rendering returns the prompt's ids, and what the reasoning parser is told.
func (v *adapter) rendering(ctx context.Context, dialect protocol.Dialect, request *jsonedit.Object) (string, error) {
	reply, err := v.client.Fetch(ctx, renderPaths[dialect], request.Bytes())
	return string(jsonedit.Value(reply).Get("token_ids") + jsonedit.Value(reply).Get("reasoning_parser_kwargs")), err
}

// conversion is that of one frontend.
type conversion struct{ rust bool }

func (c conversion) convert(request *jsonedit.Object, way messages.Ways) (*jsonedit.Object, error) {
	if c.rust {
		if err := checkForRust(request); err != nil {
			return nil, err
		}
	}
	way(messages.Texts)
	system := []jsonedit.Value{request.Get("system")}
	if !system[0].IsString() || c.rust {
		system = systemTexts(system[0])
	}
	var turns []jsonedit.Value
	for message := range request.Get("messages").Elements() {
		role, content := message.Get("role").Text(), message.Get("content")
		switch {
		case role == "system" && c.rust:
			way(lateSystemInRust)
			var parts []jsonedit.Value
			for _, text := range systemTexts(content) {
				parts = append(parts, `{"type":"text","text":`+text+`}`)
			}
			if len(parts) > 0 {
				turns = append(turns, messages.Turn(role, messages.Content(parts)))
			}
		case role == "system" && way(lateSystem) == mergesLateSystem:
			system = append(system, systemTexts(content)...)
		case role == "system":
			turns = append(turns, systemTurns(systemTexts(content))...)
		case content.IsString():
			turns = append(turns, messages.Turn(role, content))
		default:
			turns = c.appendBlocks(turns, role, content, way)
		}
	}
	if request.Get("system").IsArray() {
		way(messages.System)
	}
	chat := messages.NewChat(request, append(systemTurns(system), turns...))

	output, thinking := request.Get("output_config"), request.Get("thinking")
	if schema := output.Get("format").Get("schema"); schema.IsSet() {
		if !hasMembers(schema) {
			return nil, errors.New("the schema of `output_config` is empty")
		}
		chat.Set("response_format", `{"type":"json_schema","json_schema":{"name":"json_schema","schema":`+schema+`}}`)
	}
	if effort := output.Get("effort"); effort.IsSet() {
		chat.Set("reasoning_effort", effort)
	}
	switch thinking.Get("type").Text() {
	case "disabled":
		chat.Set("reasoning_effort", jsonedit.String(offEfforts[way(thinkingOff)]))
	case "enabled":
		budget, _ := thinking.Get("budget_tokens").Int()
		if most, _ := request.Get("max_tokens").Int(); budget >= most {
			return nil, errors.New("`thinking.budget_tokens` is not less than `max_tokens`")
		}
		chat.Set("thinking_token_budget", jsonedit.Int(budget))
	}
	return chat, messages.SetTools(chat, request, messages.ToolStyle{}, way)
}

// checkForRust turns away what the Rust frontend refuses, or rearranges in ways that we do not follow.
func checkForRust(request *jsonedit.Object) error {
	if temperature, _ := request.Get("temperature").Float(); temperature > 1 {
		return errors.New("`temperature` is above 1")
	}
	last := "system"
	for message := range request.Get("messages").Elements() {
		role := message.Get("role").Text()
		if role == last && role != "user" || message.Get("content").IsEmpty() {
			return errors.New("a message is empty, or is to be joined to the one before it")
		}
		last = role
	}
	if last == "assistant" {
		return errors.New("the last message is to be continued")
	}
	return nil
}

func hasMembers(object jsonedit.Value) bool {
	for range object.Members() {
		return true
	}
	return false
}

// systemTexts leaves out Claude Code's header, which differs in each request and so would defeat the prefix cache.
func systemTexts(content jsonedit.Value) []jsonedit.Value {
	return slices.DeleteFunc(messages.Strings(content), func(text jsonedit.Value) bool {
		return text.IsEmpty() || strings.HasPrefix(text.Text(), "x-anthropic-billing-header")
	})
}

func systemTurns(texts []jsonedit.Value) []jsonedit.Value {
	if text := messages.Join("", texts...); !text.IsEmpty() {
		return []jsonedit.Value{messages.Turn("system", text)}
	}
	return nil
}

// appendBlocks adds a message. The Python frontend puts its tool results first, and the Rust one keeps the order.
func (c conversion) appendBlocks(turns []jsonedit.Value, role string, blocks jsonedit.Value, way messages.Ways) []jsonedit.Value {
	var parts, thoughts, calls []jsonedit.Value
	for block := range blocks.Elements() {
		switch kind := block.Get("type").Text(); {
		case kind == "thinking":
			way(messages.Thoughts)
			thoughts = append(thoughts, block.Get("thinking"))
		case kind == "tool_use" && c.rust:
			calls = append(calls, messages.Call(block, jsonedit.String(string(pretty.Ugly([]byte(block.Get("input")))))))
		case kind == "tool_use":
			calls = append(calls, messages.Call(block, messages.PythonArguments(block.Get("input"))))
		case kind == "tool_result":
			if c.rust && len(parts) > 0 {
				turns, parts = append(turns, messages.Turn(role, messages.Content(parts))), nil
			}
			turns = c.appendResult(turns, block, way)
		case kind == "image" || !block.Get("text").IsEmpty() || c.rust && role == "assistant":
			parts = append(parts, messages.Part(block))
		}
	}
	if role == "user" && len(parts) == 0 {
		return turns
	}
	turn := messages.Turn(role, messages.Content(parts))
	if len(thoughts) > 0 {
		turn = turn.With("reasoning", messages.Join("", thoughts...))
	}
	if len(calls) > 0 {
		turn = turn.With("tool_calls", jsonedit.Array(calls...))
	}
	return append(turns, turn)
}

func (c conversion) appendResult(turns []jsonedit.Value, result jsonedit.Value, way messages.Ways) []jsonedit.Value {
	content, loaded := messages.Join("\n", messages.Strings(result.Get("content"))...), messages.Parts(result, "tool_reference")
	if len(loaded) > 0 && way(references) == leadsWithReferences {
		if !content.IsEmpty() {
			loaded = append(loaded, `{"type":"text","text":`+content+`}`)
		}
		content, loaded = jsonedit.Array(loaded...), nil
	}
	turns = append(turns, messages.ToolTurn(result, content))
	if images := messages.Parts(result, "image"); len(images) > 0 {
		if c.rust {
			way(messages.ResultImages)
		}
		turns = append(turns, messages.Turn("user", jsonedit.Array(images...)))
	}
	if len(loaded) > 0 {
		turns = append(turns, messages.ToolTurn(result, jsonedit.Array(loaded...)))
	}
	return turns
}
