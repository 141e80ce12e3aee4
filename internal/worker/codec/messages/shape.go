package messages

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"flotilla/internal/protocol/jsonedit"
)

// rule reports whether a value is one that the engines' own routes take, and read as we do.
type rule func(jsonedit.Value) bool

// shape has the rule of each member that an object may have. As in the engines, a null is no member.
type shape map[string]rule

// misfit returns the name of a member that is unknown, breaks its rule or is required and missing.
func (s shape) misfit(value jsonedit.Value, required ...string) (name string, found bool) {
	for name, member := range value.Members() {
		if fits := s[name]; member.IsSet() && (fits == nil || !fits(member)) {
			return name, true
		}
	}
	for _, name := range required {
		if !value.Get(name).IsSet() {
			return name, true
		}
	}
	return "", false
}

func (s shape) requiring(names ...string) rule {
	return func(value jsonedit.Value) bool {
		_, found := s.misfit(value, names...)
		return value.IsObject() && !found
	}
}

// typed is requiring, for an object that its `type` tells from others and that may be marked for caching.
func (s shape) typed(kind string, required ...string) rule {
	s["type"], s["cache_control"] = oneOf(kind), isObject
	fits := s.requiring(required...)
	return func(value jsonedit.Value) bool { return value.Get("type").Text() == kind && fits(value) }
}

func oneOf(texts ...string) rule {
	return func(value jsonedit.Value) bool { return slices.Contains(texts, value.Text()) }
}

func anyOf(rules ...rule) rule {
	return func(value jsonedit.Value) bool {
		return slices.ContainsFunc(rules, func(fits rule) bool { return fits(value) })
	}
}

func listOf(fits rule) rule {
	return func(list jsonedit.Value) bool {
		for element := range list.Elements() {
			if !fits(element) {
				return false
			}
		}
		return list.IsArray()
	}
}

func atLeast(least int) rule {
	return func(value jsonedit.Value) bool {
		number, err := strconv.Atoi(string(value))
		return err == nil && number >= least
	}
}

func isAny(jsonedit.Value) bool      { return true }
func isBool(v jsonedit.Value) bool   { return v == jsonedit.True || v == jsonedit.False }
func isName(v jsonedit.Value) bool   { return v.IsString() && !v.IsEmpty() }
func isNumber(v jsonedit.Value) bool { _, is := v.Float(); return is && !v.IsString() }
func contentOf(blocks ...rule) rule  { return anyOf(isString, listOf(anyOf(blocks...))) }

// from is for a message, which has some content.
func from(role string, members shape) rule {
	members["role"] = isAny
	fits := members.requiring("content")
	return func(v jsonedit.Value) bool {
		return v.Get("role").Text() == role && fits(v) && (v.Get("content").IsString() || v.Get("content").First() != "")
	}
}

var (
	isString, isObject rule = jsonedit.Value.IsString, jsonedit.Value.IsObject

	textBlock  = shape{"text": isString, "citations": listOf(isObject)}.typed("text", "text")
	imageBlock = shape{"source": anyOf(
		shape{"media_type": isName, "data": isName}.typed("base64", "media_type", "data"),
		shape{"url": isName}.typed("url", "url"),
	)}.typed("image", "source")
	thinkingBlock  = shape{"thinking": isString, "signature": isString}.typed("thinking", "thinking")
	useBlock       = shape{"id": isName, "name": isName, "input": isObject, "caller": isObject}.typed("tool_use", "id", "name", "input")
	referenceBlock = shape{"tool_name": isName}.typed("tool_reference", "tool_name")
	resultBlock    = shape{"tool_use_id": isName, "content": contentOf(textBlock, imageBlock, referenceBlock), "is_error": isBool}.typed("tool_result", "tool_use_id")
	display        = oneOf("summarized", "omitted")

	// requestShape is what translates. No engine reads the members that no converter does, such as metadata.
	requestShape = shape{
		"model": isName, "max_tokens": atLeast(1), "stream": isBool,
		"temperature": isNumber, "top_p": isNumber, "top_k": atLeast(0), "stop_sequences": listOf(isName),
		"metadata": shape{"user_id": isString}.requiring(), "context_management": isObject, "cache_control": isObject, "service_tier": isString,
		"system": contentOf(textBlock),
		"messages": listOf(anyOf(
			from("user", shape{"content": contentOf(textBlock, resultBlock, imageBlock)}),
			from("assistant", shape{"content": contentOf(textBlock, useBlock, thinkingBlock)}),
			from("system", shape{"content": contentOf(textBlock), "output_config": shape{"effort": oneOf(Efforts...)}.requiring()}),
		)),
		"tools": listOf(shape{
			"type": oneOf("custom"), "name": isName, "description": isString, "input_schema": isObject, "strict": isBool, "defer_loading": isBool,
			"cache_control": isObject, "eager_input_streaming": isBool, "input_examples": listOf(isObject),
		}.requiring("name", "input_schema")),
		"tool_choice": anyOf(
			shape{"type": oneOf("auto", "any", "none"), "disable_parallel_tool_use": isBool}.requiring("type"),
			shape{"name": isName, "disable_parallel_tool_use": isBool}.typed("tool", "name"),
		),
		"thinking": anyOf(
			shape{"budget_tokens": atLeast(1024), "display": display}.typed("enabled", "budget_tokens"),
			shape{"display": display}.typed("adaptive"),
			shape{}.typed("disabled"),
		),
		"output_config": shape{
			"effort": oneOf(Efforts...),
			"format": shape{"schema": isObject}.typed("json_schema", "schema"),
		}.requiring(),
	}
)

// Efforts are the values of output_config.effort.
var Efforts = []string{"low", "medium", "high", "xhigh", "max"}

// check names the member that keeps a request from being translated. The engine's own members may have any value.
func check(request *jsonedit.Object, own []string) error {
	known := maps.Clone(requestShape)
	for _, name := range own {
		known[name] = isAny
	}
	if name, found := known.misfit(request.Value(), "max_tokens", "messages"); found {
		return fmt.Errorf("`%.50s` is missing, or holds what is not known to translate", name)
	}
	return nil
}
