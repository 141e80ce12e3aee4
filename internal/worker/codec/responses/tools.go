package responses

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"flotilla/internal/protocol/jsonedit"
)

// Chat has only plain functions. A member of a namespace becomes the function
// `namespace__name`, and a custom tool a function whose one argument is the string `input`.

// Tool is a tool of a request.
type Tool struct {
	Definition jsonedit.Value
	// Namespace is the name of the one that the tool is a member of, if any.
	Namespace jsonedit.Value
}

// Type returns the tool's `type`.
func (t Tool) Type() string { return t.Definition.Get("type").Text() }

// ChatName returns the name that the tool has in chat.
func (t Tool) ChatName() string { return ChatName(t.Namespace, t.Definition.Get("name")) }

// ChatName returns the name that a tool has in chat. Its namespace may be missing.
func ChatName(namespace, name jsonedit.Value) string {
	if namespace.IsEmpty() {
		return name.Text()
	}
	return namespace.Text() + "__" + name.Text()
}

// toolDefinitions returns the request's `tools`, and after them those of its `additional_tools` items.
func toolDefinitions(request *jsonedit.Object) []jsonedit.Value {
	definitions := slices.Collect(request.Get("tools").Elements())
	for item := range request.Get("input").Elements() {
		if ItemType(item) == "additional_tools" {
			definitions = slices.AppendSeq(definitions, item.Get("tools").Elements())
		}
	}
	return definitions
}

func listTools(definitions []jsonedit.Value) (tools []Tool) {
	for _, definition := range definitions {
		if tool := (Tool{Definition: definition}); tool.Type() != "namespace" {
			tools = append(tools, tool)
		}
		for member := range definition.Get("tools").Elements() {
			tools = append(tools, Tool{member, definition.Get("name")})
		}
	}
	return tools
}

// customInput returns the input of a custom call. Arguments of another form are the input themselves.
func customInput(arguments string) string {
	if input := jsonedit.Value(strings.TrimSpace(arguments)).Get("input"); json.Valid([]byte(arguments)) && input.IsString() {
		return input.Text()
	}
	return arguments
}

var (
	inputStart = regexp.MustCompile(`^\s*\{\s*"input"\s*:\s*"`)
	// wholeCharacters matches a JSON string's text up to its end or an unfinished escape. The halves of a surrogate pair stay together.
	wholeCharacters = regexp.MustCompile(`^(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u(?i:d[89ab][0-9a-f]{2})\\u(?i:[0-9a-f]{4})|\\u(?i:[0-9a-ce-f][0-9a-f]{3}|d[0-7][0-9a-f]{2}))*`)
)

// inputReader decodes the input of a custom call while its arguments grow.
type inputReader struct {
	read int // bytes of the arguments; 0 until the input has begun
	text strings.Builder
}

// next takes the arguments so far, and returns what is new of the input.
func (r *inputReader) next(arguments string) string {
	if r.read == 0 {
		if r.read = len(inputStart.FindString(arguments)); r.read == 0 {
			return ""
		}
	}
	escaped := wholeCharacters.FindString(arguments[r.read:])
	text := jsonedit.Value(`"` + escaped + `"`).Text()
	r.read += len(escaped)
	r.text.WriteString(text)
	return text
}
