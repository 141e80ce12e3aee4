package prefix

import (
	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
)

// Answer extends a prompt's chain with what the engine generates, in the way that
// the next turn's request will.
type Answer struct {
	chain   *Chain
	dialect protocol.Dialect
	asIDs   bool // the prompt is token ids, so the next one will be too
	// stopped is set by reasoning. Templates leave it out of later turns, and the
	// engine's cache is then of no use from there on.
	stopped bool
}

// Answer returns the writer of the chain's answer.
func (c *Chain) Answer(dialect protocol.Dialect) *Answer {
	a := &Answer{chain: c, dialect: dialect, asIDs: c.Counted > 0 && c.TextBytes() == 0}
	if c.role != "" {
		c.writeRole(assistant)
	}
	return a
}

// Stop ignores the rest of the answer.
func (a *Answer) Stop() { a.stopped = true }

// Text is Choice for a chat's chunk that holds nothing but this string of content, and spares reading it again.
func (a *Answer) Text(content jsonedit.Value) { a.content(content) }

// Choice takes an element of `choices`, from a chunk or from a whole reply.
func (a *Answer) Choice(choice interface{ Get(string) jsonedit.Value }) {
	switch {
	case a.stopped:
	case a.asIDs:
		a.chain.writeIDs(string(choice.Get("token_ids")))
	case a.dialect != protocol.DialectChat:
		a.chain.writeString(choice.Get("text"))
	default:
		a.message(choice.Get("delta"))
		a.message(choice.Get("message"))
	}
}

func (a *Answer) message(message jsonedit.Value) {
	if !message.IsObject() {
		return
	}
	var content, calls jsonedit.Value
	for key, member := range message.Members() {
		switch key {
		case "content":
			content = member
		case "tool_calls":
			calls = member
		case "reasoning", "reasoning_content":
			a.stopped = a.stopped || !member.IsEmpty()
		}
	}
	a.content(content)
	a.content(calls)
}

// Reply takes a whole reply, in any dialect.
func (a *Answer) Reply(reply *jsonedit.Object) {
	switch a.dialect {
	case protocol.DialectResponses:
		a.items(reply.Get("output"))
	case protocol.DialectMessages:
		a.items(reply.Get("content"))
	case protocol.DialectSGLangGenerate:
		if a.asIDs {
			a.content(reply.Get("output_ids"))
		} else {
			a.content(reply.Get("text"))
		}
	default:
		a.Choice(reply.Get("choices").First())
	}
}

// Event takes an event of a stream of responses or messages.
func (a *Answer) Event(event *jsonedit.Object) {
	switch event.Get("type").Text() {
	case "response.output_item.done":
		a.item(event.Get("item"))
	case "content_block_start":
		// A tool's input comes in fragments, which cannot be hashed apart from their key order.
		a.stopped = a.stopped || event.Get("content_block").Get("type").Text() != "text"
	case "content_block_delta":
		a.content(event.Get("delta").Get("text"))
	}
}

func (a *Answer) items(items jsonedit.Value) {
	for item := range items.Elements() {
		a.item(item)
	}
}

func (a *Answer) item(item jsonedit.Value) {
	kind := item.Get("type").Text()
	a.stopped = a.stopped || kind == "reasoning" || kind == "thinking"
	a.content(item)
}

func (a *Answer) content(value jsonedit.Value) {
	if !a.stopped {
		a.chain.writeContent(value, 1)
	}
}
