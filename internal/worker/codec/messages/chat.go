package messages

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"flotilla/internal/protocol/jsonedit"
)

// This file has the parts of a chat that the engines make alike.

// NewChat returns a chat with the request's sampling and these turns.
func NewChat(request *jsonedit.Object, turns []jsonedit.Value) *jsonedit.Object {
	chat := request.Select("model", "max_tokens", "temperature", "top_p", "top_k")
	if stops := request.Get("stop_sequences"); stops.IsSet() {
		chat.Set("stop", stops)
	}
	chat.Set("messages", jsonedit.Array(turns...))
	return chat
}

// Turn returns a message of a chat. It has no content if that is empty.
func Turn(role string, content jsonedit.Value) jsonedit.Value {
	return object.With("role", jsonedit.String(role)).With("content", content)
}

// ToolTurn returns the turn of a tool_result block.
func ToolTurn(block, content jsonedit.Value) jsonedit.Value {
	return object.With("role", `"tool"`).With("tool_call_id", StringOf(block, "tool_use_id")).With("content", content)
}

// Call returns the tool call of a tool_use block.
func Call(block, arguments jsonedit.Value) jsonedit.Value {
	return object.With("id", StringOf(block, "id")).With("type", `"function"`).
		With("function", object.With("name", StringOf(block, "name")).With("arguments", arguments))
}

// Part returns a text, an image or a reference to a tool as a part of a turn's content.
func Part(block jsonedit.Value) jsonedit.Value {
	switch block.Get("type").Text() {
	case "text":
		return object.With("type", `"text"`).With("text", block.Get("text"))
	case "tool_reference":
		return object.With("type", `"tool_reference"`).With("name", block.Get("tool_name"))
	}
	source := block.Get("source")
	url := StringOf(source, "url")
	if source.Get("type").Text() == "base64" {
		url = Join("", `"data:"`, jsonedit.String(cmp.Or(source.Get("media_type").Text(), "image/jpeg")), `";base64,"`, StringOf(source, "data"))
	}
	return object.With("type", `"image_url"`).With("image_url", object.With("url", url))
}

// Parts returns a tool result's blocks of one type as parts.
func Parts(result jsonedit.Value, kind string) (parts []jsonedit.Value) {
	for block := range result.Get("content").Elements() {
		if block.Get("type").Text() == kind {
			parts = append(parts, Part(block))
		}
	}
	return parts
}

// Content returns parts as a turn's content: nothing for none, and a string for one text.
func Content(parts []jsonedit.Value) jsonedit.Value {
	switch {
	case len(parts) == 0:
		return ""
	case len(parts) == 1 && parts[0].Get("text").IsSet():
		return parts[0].Get("text")
	}
	return jsonedit.Array(parts...)
}

// StringOf returns a member that is a string, or else an empty string.
func StringOf(value jsonedit.Value, name string) jsonedit.Value {
	if member := value.Get(name); member.IsString() {
		return member
	}
	return `""`
}

// Strings returns content that is a string, or the strings of its text blocks.
func Strings(content jsonedit.Value) (texts []jsonedit.Value) {
	if content.IsString() {
		return []jsonedit.Value{content}
	}
	for block := range content.Elements() {
		if block.Get("type").Text() == "text" {
			texts = append(texts, StringOf(block, "text"))
		}
	}
	return texts
}

// Join joins JSON strings without decoding them.
func Join(separator string, texts ...jsonedit.Value) jsonedit.Value {
	inner := make([]string, len(texts))
	for i, text := range texts {
		inner[i] = string(text[1 : len(text)-1])
	}
	quoted := jsonedit.String(separator)
	return jsonedit.Value(`"` + strings.Join(inner, string(quoted[1:len(quoted)-1])) + `"`)
}

// ToolStyle is how an engine writes a tool for its chat.
type ToolStyle struct {
	// Strict is that of a tool without one.
	Strict jsonedit.Value
	// DefersOutside puts defer_loading beside the function, and not in it.
	DefersOutside bool
}

// SetTools gives a chat the request's tools and tool_choice, as vLLM and SGLang do.
func SetTools(chat, request *jsonedit.Object, style ToolStyle, way Ways) error {
	choice := request.Get("tool_choice")
	kind := choice.Get("type").Text()
	var functions []jsonedit.Value
	isOffered := false
	for tool := range request.Get("tools").Elements() {
		schema := tool.Get("input_schema")
		if schema.Get("type") == "" {
			schema = schema.With("type", `"object"`)
		}
		function := object.With("name", tool.Get("name")).With("description", ifSet(tool.Get("description"))).With("parameters", schema).With("strict", cmp.Or(ifSet(tool.Get("strict")), style.Strict))
		inside, outside := ifSet(tool.Get("defer_loading")), jsonedit.Value("")
		if style.DefersOutside {
			inside, outside = outside, inside
		}
		functions = append(functions, object.With("type", `"function"`).With("function", function.With("defer_loading", inside)).With("defer_loading", outside))
		isOffered = isOffered || kind != "tool" || tool.Get("name").Text() == choice.Get("name").Text()
	}
	switch {
	case !isOffered && (kind == "any" || kind == "tool"):
		return errors.New("`tool_choice` asks for a tool that is not in `tools`")
	case len(functions) == 0:
		if request.Get("tools").IsSet() {
			way(noTools)
		}
		return nil
	}
	way(Tools)
	chat.Set("tools", jsonedit.Array(functions...))
	chat.Set("tool_choice", map[string]jsonedit.Value{
		"": `"auto"`, "auto": `"auto"`, "none": `"none"`, "any": `"required"`,
		"tool": object.With("type", `"function"`).With("function", object.With("name", choice.Get("name"))),
	}[kind])
	if kind != "" {
		chat.Set("parallel_tool_calls", jsonedit.Value(strconv.FormatBool(!choice.Get("disable_parallel_tool_use").Bool())))
	}
	return nil
}

func ifSet(value jsonedit.Value) jsonedit.Value {
	if !value.IsSet() {
		return ""
	}
	return value
}

// PythonArguments returns a tool's input as the string that json.dumps makes of it.
// Most templates parse that again, but some put it into the prompt as it is.
func PythonArguments(input jsonedit.Value) jsonedit.Value {
	return jsonedit.String(string(appendDump(nil, input)))
}

func appendDump(out []byte, value jsonedit.Value) []byte {
	separator := ""
	switch {
	case value.IsObject():
		out = append(out, '{')
		for name, member := range value.Members() {
			out = appendDump(append(appendASCII(append(out, separator...), name), ": "...), member)
			separator = ", "
		}
		return append(out, '}')
	case value.IsArray():
		out = append(out, '[')
		for element := range value.Elements() {
			out = appendDump(append(out, separator...), element)
			separator = ", "
		}
		return append(out, ']')
	case value.IsString():
		// Decoding would replace half of a surrogate pair.
		if text := value.Text(); !strings.ContainsRune(text, utf8.RuneError) || strings.ContainsRune(string(value), utf8.RuneError) {
			return appendASCII(out, text)
		}
	case isNumber(value) && strings.ContainsAny(string(value), ".eE"):
		number, _ := value.Float()
		if size := math.Abs(number); size >= 1e16 || size < 1e-4 && size > 0 {
			return strconv.AppendFloat(out, number, 'e', -1, 64)
		} else if number == math.Trunc(number) {
			return strconv.AppendFloat(out, number, 'f', 1, 64)
		}
		return strconv.AppendFloat(out, number, 'f', -1, 64)
	}
	return append(out, value...)
}

func appendASCII(out []byte, text string) []byte {
	out = append(out, '"')
	for _, unit := range utf16.Encode([]rune(text)) {
		if at := strings.IndexRune("\"\\\b\f\n\r\t", rune(unit)); at >= 0 {
			out = append(out, '\\', `"\bfnrt`[at])
		} else if unit < ' ' || unit > '~' {
			out = fmt.Appendf(out, `\u%04x`, unit)
		} else {
			out = append(out, byte(unit))
		}
	}
	return append(out, '"')
}
