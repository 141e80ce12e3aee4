package prefix

import (
	"cmp"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
)

const (
	// mediaTokens stands for an image or a sound, whose size in bytes says little.
	mediaTokens = 1000
	// maxNesting is as deep as content goes: a message, a tool's result, its parts.
	maxNesting = 4

	system, user, assistant, tool = "system", "user", "assistant", "tool"
)

// reader writes messages, in any dialect, to a chain.
type reader struct {
	chain   *Chain
	dialect protocol.Dialect
	// The calls of the assistant's turn wait for its end, since engines put them after all of its text.
	callsHash uint64
	callsSize int
	arguments []byte // scratch
}

// turn comes before anything that a role says. A message that says nothing thus leaves no trace, as in the engines.
func (r *reader) turn(role string) {
	if c := r.chain; role != c.role && role != "" {
		r.endCalls()
		c.role = role
		c.write("\x00")
		c.write(role)
		c.write("\x00")
	}
}

// content takes text, token ids, an item, or a list of any of them. role is "" outside a conversation.
func (r *reader) content(value jsonedit.Value, role string, depth int) {
	switch {
	case value.IsEmpty():
	case value.IsString():
		text := string(value[1 : len(value)-1])
		if role == system && r.dialect == protocol.DialectMessages {
			text = withoutBillingHeader(text)
		}
		if text != "" {
			r.turn(role)
			r.chain.writeEscaped(text)
		}
	case depth > maxNesting:
		r.chain.writeDigest(digest(value))
	case value.IsObject():
		r.item(value, role, depth)
	case startsWithNumber(value):
		r.chain.writeIDs(string(value))
	default:
		for element := range value.Elements() {
			if element.IsArray() {
				r.content(element, role, depth+1)
			} else {
				r.content(element, role, depth)
			}
		}
	}
}

func startsWithNumber(array jsonedit.Value) bool {
	rest := strings.TrimLeft(string(array[1:]), " \n\t\r")
	return array.IsArray() && rest != "" && rest[0]-'0' <= 9
}

// withoutBillingHeader drops the fields, some new in each request, with which Claude Code begins a system prompt:
//
//	x-anthropic-billing-header: cc_version=2.1.101.e51; cc_entrypoint=cli; cch=a5145;
//
// vLLM drops them too, and llama.cpp blanks the last. A gateway may have joined the prompt itself on to them.
func withoutBillingHeader(text string) string {
	text, found := strings.CutPrefix(text, "x-anthropic-billing-header")
	if !found {
		return text
	}
	for {
		text = strings.TrimLeft(text, ": ")
		field, rest, _ := strings.Cut(text, ";")
		if !strings.Contains(field, "=") || strings.ContainsAny(field, ` \`) {
			return text
		}
		text = rest
	}
}

// item holds what a template renders of a message, a content part, a call or its result. Ids, statuses,
// annotations, cache hints and reasoning are left out: engines drop them, or clients do between turns.
type item struct {
	kind, role                                                         string
	name, namespace, arguments, input, function, content, calls, tools jsonedit.Value
}

func (it *item) read(value jsonedit.Value) {
	for key, member := range value.Members() {
		if !member.IsSet() {
			continue
		}
		switch key {
		case "type":
			it.kind = member.Text()
		case "role":
			it.role = member.Text()
		case "name", "tool_name":
			it.name = member
		case "namespace":
			it.namespace = member
		case "arguments":
			it.arguments = member
		case "input":
			it.input = member
		case "function":
			it.function = member
		case "content", "text", "output":
			it.content = member
		case "tool_calls":
			it.calls = member
		case "tools":
			it.tools = member
		}
	}
}

func (r *reader) item(value jsonedit.Value, role string, depth int) {
	var it item
	it.read(value)
	if role = cmp.Or(it.role, role); role == "developer" {
		role = system
	}
	switch kind := it.kind; {
	case kind == "reasoning":
	case kind == "additional_tools":
		r.tools(it.tools, "", false)
	case it.function != "":
		it.read(it.function)
		r.call(it.name.Text(), it.arguments)
	case strings.HasSuffix(kind, "_call"), strings.HasSuffix(kind, "tool_use"):
		if it.input.IsString() { // of a custom tool, which a model knows as a function of one argument
			it.input = `{"input":` + it.input + `}`
		}
		r.call(chatName(it.namespace, it.name), cmp.Or(it.arguments, it.input))
	case it.role == tool, strings.HasSuffix(kind, "_output"), strings.HasSuffix(kind, "tool_result"):
		r.turn(tool) // even for an empty result
		r.content(it.content, tool, depth+1)
		r.tools(it.tools, "", true)
	case kind == "tool_reference":
		r.content(it.name, role, depth+1)
	case it.role == "" && kind != "text" && namesMedium(kind):
		r.turn(role)
		r.chain.writeDigest(mediumHash(value, 0), mediaTokens*tokenBytes)
		r.chain.Counted, r.chain.HasMedia = r.chain.Counted+mediaTokens, true
	default:
		r.content(it.content, role, depth+1)
		r.content(it.calls, role, depth+1)
	}
}

// call takes arguments as JSON, or as a string that holds it. Engines parse them, and clients spell them anew.
func (r *reader) call(name string, arguments jsonedit.Value) {
	if arguments.IsString() {
		r.arguments = appendUnescaped(r.arguments[:0], string(arguments[1:len(arguments)-1]))
		arguments = jsonedit.Value(asString(r.arguments))
	}
	r.turn(assistant)
	nameHash := xxhash.Sum64String(name)
	hash, size := digest(cmp.Or(arguments, "{}"))
	r.callsHash, r.callsSize = mix(mix(r.callsHash, nameHash), hash), r.callsSize+len(name)+size
}

func (r *reader) endCalls() {
	if r.callsSize > 0 {
		r.chain.writeDigest(r.callsHash, r.callsSize)
		r.callsHash, r.callsSize = 0, 0
	}
}

var media = []string{"image", "audio", "video", "file", "document"}

func namesMedium(name string) bool {
	return slices.ContainsFunc(media, func(medium string) bool { return strings.Contains(name, medium) })
}

// mediumHash covers a medium's bytes or its address, however the dialect wraps them.
func mediumHash(value jsonedit.Value, depth int) (hash uint64) {
	if value.IsString() {
		text := string(value[1:])
		if strings.HasPrefix(text, "data:") {
			_, text, _ = strings.Cut(text, ",")
		}
		hash, _ = hashText(text)
		return hash
	} else if !value.IsObject() || depth > 1 {
		hash, _ = digest(value)
		return hash
	}
	for key, member := range value.Members() {
		switch {
		case !member.IsSet(), key == "filename":
		case key == "uuid": // vLLM knows the medium by it, so later turns may leave the bytes out
			return mediumHash(member, depth+1)
		case key == "source", key == "data", key == "url", key == "content", namesMedium(key):
			hash += mediumHash(member, depth+1)
		}
	}
	return hash
}
