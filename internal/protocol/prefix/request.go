package prefix

import (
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
	assistant  = "assistant"
)

var (
	// seedFields keep equal texts apart in an engine's cache, or render them differently.
	seedFields = []string{
		"cache_salt", "extra_key", "lora_path", "lora", "chat_template", "chat_template_kwargs", "previous_response_id", "image_data",
	}
	// conversationFields are in the order in which templates usually render them.
	conversationFields = []string{"system", "instructions", "query", "text_1", "documents", "text_2", "messages", "input"}
	mediaTypes         = []string{"image", "audio", "video", "file", "document"}
)

// Scope names the part of an engine's cache that a request can use. model is the name of
// the model or adapter that serves it, and salt is its CacheSalt.
func Scope(model, salt string) string { return model + "\x00" + salt }

// Read returns the chain of a request's prompt, within a Scope.
func Read(scope string, dialect protocol.Dialect, body *jsonedit.Object) *Chain {
	seed := xxhash.Sum64String(scope)
	for i, field := range seedFields {
		if value := body.Get(field); value.IsSet() {
			hash, _ := digest(value)
			seed = mix(seed, hash+uint64(i))
		}
	}
	c := &Chain{room: smallestBlock, Blocks: make([]uint64, 0, 2*fineBlocks)}
	c.digest.ResetWithSeed(seed)

	if _, prompts := protocol.Prompts(dialect, body); prompts != nil {
		for _, prompt := range prompts {
			c.writeContent(prompt, 0)
		}
		return c
	}
	for tool := range body.Get("tools").Elements() {
		c.writeDigest(digest(tool))
	}
	for _, field := range conversationFields {
		value := body.Get(field)
		if field == "input" && dialect == protocol.DialectResponses && value.IsString() {
			c.writeRole("user") // which is how the next turn will have it
		}
		c.writeContent(value, 0)
	}
	return c
}

func (c *Chain) writeRole(role string) {
	if role != c.role {
		c.role = role
		c.write("\x00")
		c.write(role)
		c.write("\x00")
	}
}

// writeContent takes text, token ids, an item, or a list of any of them.
func (c *Chain) writeContent(value jsonedit.Value, depth int) {
	switch {
	case !value.IsSet():
	case value.IsString():
		c.writeString(value)
	case depth > maxNesting:
		c.writeDigest(digest(value))
	case value.IsObject():
		c.writeItem(value, depth)
	case startsWithNumber(value):
		c.writeIDs(string(value))
	default:
		for element := range value.Elements() {
			if element.IsArray() {
				c.writeContent(element, depth+1)
			} else {
				c.writeContent(element, depth)
			}
		}
	}
}

func startsWithNumber(array jsonedit.Value) bool {
	rest := strings.TrimLeft(string(array[1:]), " \n\t\r")
	return array.IsArray() && rest != "" && rest[0]-'0' <= 9
}

// item holds what a template renders of a message, a content part or a tool
// call, in any dialect. Ids, reasoning and cache hints are left out: clients
// drop or move them between turns.
type item struct {
	kind, role                                   string
	name, arguments, content, calls, input, data jsonedit.Value
}

func readItem(value jsonedit.Value) (it item) {
	for key, member := range value.Members() {
		switch key {
		case "type":
			it.kind = member.Text()
		case "role":
			it.role = member.Text()
		case "name":
			it.name = member
		case "arguments":
			it.arguments = member
		case "content", "text", "output":
			it.content = member
		case "tool_calls", "function":
			it.calls = member
		case "input":
			it.input = member
		case "source":
			it.data = member
		}
	}
	return it
}

func (c *Chain) writeItem(value jsonedit.Value, depth int) {
	it := readItem(value)
	switch {
	case it.kind == "reasoning":
		return
	case it.kind == "function_call":
		c.writeRole(assistant)
	case it.kind == "function_call_output":
		c.writeRole("tool")
	case it.role != "":
		c.writeRole(it.role)
	case slices.ContainsFunc(mediaTypes, func(medium string) bool { return strings.Contains(it.kind, medium) }):
		if it.data != "" {
			value = it.data
		}
		hash, _ := digest(value)
		c.writeDigest(hash, mediaTokens*tokenBytes)
		c.Counted += mediaTokens
		return
	}
	c.writeString(it.name)
	c.writeString(it.arguments)
	if it.input.IsSet() {
		c.writeDigest(digest(it.input))
	}
	c.writeContent(it.content, depth+1)
	c.writeContent(it.calls, depth+1)
}
