package responses

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"flotilla/internal/protocol/jsonedit"
)

// Request is a Responses request that holds only what is known here. Each engine makes its own chat of it.
type Request struct {
	// Chat is the start of that chat: the budget, and the settings that have the same name in both dialects.
	Chat *jsonedit.Object
	// These are the request's members, of which Effort is in `reasoning` and Format in `text`.
	// Format is missing unless it asks for JSON.
	Instructions, Input, ToolChoice, Effort, Format jsonedit.Value
	// Tools has the members of a namespace in its place, and ends with those of `additional_tools` items, which stay in Input.
	Tools []Tool
}

// Read checks a request. The engine's own settings are those that its two routes read alike.
// An engine that stores keeps the response unless it is told not to, which chat would not.
func Read(body *jsonedit.Object, stores bool, ownSettings ...string) (*Request, error) {
	if stores && body.Get("store") != jsonedit.False {
		return nil, errors.New("the engine stores the response")
	}
	known, chat := maps.Clone(requestShape), jsonedit.NewObject()
	for _, name := range slices.Concat(commonSettings, ownSettings) {
		known[name] = anything
		chat.Set(name, body.Get(name))
	}
	if err := known.check(body.Value()); err != nil {
		return nil, err
	}
	if budget := body.Get("max_output_tokens"); budget.IsSet() {
		chat.Set("max_tokens", budget)
	}
	definitions := toolDefinitions(body)
	r := &Request{
		Chat: chat, Instructions: body.Get("instructions"), Input: body.Get("input"), ToolChoice: body.Get("tool_choice"),
		Effort: body.Get("reasoning").Get("effort"), Tools: listTools(definitions),
	}
	if format := body.Get("text").Get("format"); format.IsSet() && format.Get("type").Text() != "text" {
		r.Format = format
	}
	// The encoder knows a call's tool by its name alone.
	named := map[string]bool{}
	for _, tool := range r.Tools {
		name := tool.ChatName()
		if named[name] && name != "" {
			return nil, fmt.Errorf("two tools would be named %q", name)
		}
		named[name] = true
	}
	// An engine may move the members of a repeated namespace to the first.
	namespaces := map[string]bool{}
	for _, definition := range definitions {
		if name := definition.Get("name").Text(); definition.Get("type").Text() == "namespace" {
			if namespaces[name] {
				return nil, fmt.Errorf("two namespaces are named %q", name)
			}
			namespaces[name] = true
		}
	}
	return r, nil
}

var commonSettings = []string{"model", "temperature", "top_p", "presence_penalty", "frequency_penalty", "parallel_tool_calls"}

var requestShape = shape{
	"instructions":      optional(aString),
	"input":             stringOr(listOf(inputItem)),
	"tools":             omissible(listOf(anyTool)),
	"tool_choice":       omissible(toolChoice),
	"max_output_tokens": optional(aPositive),
	"reasoning": optional(shape{
		"effort":  optional(oneOf(`"none"`, `"minimal"`, `"low"`, `"medium"`, `"high"`, `"xhigh"`, `"max"`)),
		"summary": optional(oneOf(`"auto"`, `"concise"`, `"detailed"`)),
		"context": optional(oneOf(`"auto"`, `"current_turn"`, `"all_turns"`)),
	}.check),
	"text": optional(shape{
		"verbosity": optional(oneOf(`"low"`, `"medium"`, `"high"`)),
		"format": optional(byType(map[string]check{
			"text": shape{}.check, "json_object": shape{}.check,
			"json_schema": shape{"name": aName, "schema": anObject, "description": optional(aString), "strict": optional(aBoolean)}.check,
		})),
	}.check),

	// With these values, the rest change neither the prompt nor the answer.
	"stream":                 anything,
	"stream_options":         optional(anObject),
	"store":                  optional(aBoolean),
	"background":             optional(oneOf(jsonedit.False)),
	"truncation":             omissible(oneOf(`"disabled"`)),
	"include":                optional(listOf(oneOf(`"reasoning.encrypted_content"`))),
	"service_tier":           omissible(oneOf(`"auto"`, `"default"`, `"flex"`, `"scale"`, `"priority"`)),
	"prompt_cache_key":       optional(aString),
	"prompt_cache_retention": optional(oneOf(`"in_memory"`, `"24h"`)),
	"safety_identifier":      optional(aString),
	"user":                   optional(aString),
	"client_metadata":        anything,
	"metadata": optional(when(func(metadata jsonedit.Value) bool {
		for _, value := range metadata.Members() {
			if !value.IsString() {
				return false
			}
		}
		return metadata.IsObject()
	})),
}

var (
	functionTool = shape{
		"name": aName, "description": optional(aString), "parameters": optional(anObject), "strict": optional(aBoolean), "defer_loading": optional(aBoolean),
	}.check
	customTool = shape{"name": aName, "description": optional(aString), "format": optional(byType(map[string]check{
		"text": shape{}.check, "grammar": shape{"syntax": oneOf(`"lark"`, `"regex"`), "definition": aString}.check,
	}))}.check
	anyTool = byType(map[string]check{
		"function": functionTool, "custom": customTool,
		"namespace": shape{"name": aName, "description": aString, "tools": listOf(byType(map[string]check{"function": functionTool, "custom": customTool}))}.check,
		// Codex offers it by default. The engines that are served here neither show it to the model nor run it.
		"web_search": anything,
	})
	toolChoice = unless(func(mode jsonedit.Value) bool { return mode == `"auto"` || mode == `"none"` || mode == `"required"` },
		byType(map[string]check{"function": shape{"name": aName}.check, "custom": shape{"name": aName}.check}))
)

var (
	textPart  = shape{"text": aString}.check
	inputPart = byType(map[string]check{
		"input_text":  textPart,
		"input_image": shape{"image_url": aName, "detail": omissible(oneOf(`"auto"`, `"low"`, `"high"`, `"original"`))}.check,
	})
	outputPart = byType(map[string]check{"output_text": shape{"text": aString, "annotations": omissible(listOf(anObject)), "logprobs": anything, "parsed": anything}.check})
	callOutput = itemWith(shape{"call_id": aName, "output": stringOr(listOf(inputPart)), "name": optional(aString), "namespace": optional(aString)})
	inputItem  = byType(map[string]check{
		"": anyMessage, "message": anyMessage,
		"reasoning": itemWith(shape{
			"summary":           listOf(byType(map[string]check{"summary_text": textPart})),
			"content":           optional(listOf(byType(map[string]check{"reasoning_text": textPart}))),
			"encrypted_content": optional(aString),
		}),
		"function_call":        itemWith(shape{"call_id": aName, "name": aName, "namespace": optional(aString), "arguments": aString, "parsed_arguments": anything}),
		"custom_tool_call":     itemWith(shape{"call_id": aName, "name": aName, "namespace": optional(aString), "input": aString}),
		"function_call_output": callOutput, "custom_tool_call_output": callOutput,
		"additional_tools": shape{"id": optional(aString), "role": oneOf(`"developer"`), "tools": listOf(anyTool)}.check,
	})
	assistantMessage = itemWith(shape{"role": anything, "content": stringOr(listOf(outputPart)), "phase": optional(oneOf(`"commentary"`, `"final_answer"`))})
	otherMessage     = itemWith(shape{"role": oneOf(`"user"`, `"system"`, `"developer"`), "content": stringOr(listOf(inputPart))})
)

func anyMessage(item jsonedit.Value) error {
	if item.Get("role").Text() == "assistant" {
		return assistantMessage(item)
	}
	return otherMessage(item)
}

// itemWith adds the members that every item may have.
func itemWith(members shape) check {
	members["id"], members["status"] = optional(aString), optional(oneOf(`"completed"`, `"incomplete"`, `"in_progress"`))
	return members.check
}
