package prefix

import (
	"slices"
	"strings"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
)

// Answer extends a prompt's chain with what the engine generates, in the way that
// the next turn's request will. The chain is whole only after End.
type Answer struct {
	reader reader
	prompt Chain  // as it was before the answer
	role   string // "" outside a conversation
	asIDs  bool   // the prompt is token ids, so the next one will be too
	// stopped is set by reasoning. Templates leave it out of later turns, and the
	// engine's cache is then of no use from there on.
	stopped bool
	// calls come in fragments, which cannot be hashed apart from their spelling.
	calls []growingCall
}

type growingCall struct {
	index           int
	name, arguments []byte
}

// Answer returns the writer of the chain's answer.
func (c *Chain) Answer(dialect protocol.Dialect) *Answer {
	a := &Answer{reader: reader{chain: c, dialect: dialect}, prompt: *c, asIDs: c.Counted > 0 && c.TextBytes() == 0}
	if c.role != "" {
		a.role = assistant
	}
	return a
}

// Restart forgets the answer so far.
func (a *Answer) Restart() {
	*a.reader.chain = a.prompt
	a.reader.callsHash, a.reader.callsSize, a.stopped, a.calls = 0, 0, false, nil
}

// Stop ignores the rest of the answer.
func (a *Answer) Stop() { a.stopped = true }

// Text takes the next text, and its token ids if they are known. It keeps neither.
func (a *Answer) Text(text string, ids jsonedit.Value) {
	switch {
	case a.stopped:
	case a.asIDs:
		a.reader.chain.writeIDs(string(ids))
	case text != "":
		a.reader.turn(a.role)
		a.reader.chain.write(text)
	}
}

// Call takes a fragment of the tool call that index stands for. It keeps no argument.
func (a *Answer) Call(index int, name, arguments string) {
	if a.stopped {
		return
	}
	at := slices.IndexFunc(a.calls, func(call growingCall) bool { return call.index == index })
	if at < 0 {
		at, a.calls = len(a.calls), append(a.calls, growingCall{index: index})
	}
	call := &a.calls[at]
	call.name, call.arguments = append(call.name, name...), append(call.arguments, arguments...)
}

// Reply takes a whole reply, in any dialect.
func (a *Answer) Reply(reply *jsonedit.Object) {
	switch a.reader.dialect {
	case protocol.DialectResponses:
		a.items(reply.Get("output"))
	case protocol.DialectMessages:
		a.items(reply.Get("content"))
	case protocol.DialectSGLangGenerate:
		a.Text(reply.Get("text").Text(), reply.Get("output_ids"))
	case protocol.DialectChat:
		message := reply.Get("choices").First().Get("message")
		a.stopped = a.stopped || !message.Get("reasoning").IsEmpty() || !message.Get("reasoning_content").IsEmpty()
		a.item(message)
	default:
		choice := reply.Get("choices").First()
		a.Text(choice.Get("text").Text(), choice.Get("token_ids"))
	}
}

// Event takes an event of a stream of responses or messages.
func (a *Answer) Event(event *jsonedit.Object) {
	switch event.Get("type").Text() {
	case "response.output_item.done":
		a.item(event.Get("item"))
	case "content_block_start":
		if block := event.Get("content_block"); block.Get("type").Text() == "tool_use" {
			index, _ := event.Get("index").Int()
			a.Call(index, block.Get("name").Text(), "")
		} else {
			a.item(block)
		}
	case "content_block_delta":
		delta := event.Get("delta")
		if text := delta.Get("text"); text != "" {
			a.Text(text.Text(), "")
		} else if fragment := delta.Get("partial_json"); fragment != "" {
			index, _ := event.Get("index").Int()
			a.Call(index, "", fragment.Text())
		}
	}
}

// End writes the tool calls.
func (a *Answer) End() {
	for _, call := range a.calls {
		a.reader.call(string(call.name), jsonedit.Value(call.arguments))
	}
	a.calls = nil
	a.reader.endCalls()
}

func (a *Answer) items(items jsonedit.Value) {
	for item := range items.Elements() {
		a.item(item)
	}
}

func (a *Answer) item(item jsonedit.Value) {
	kind := item.Get("type").Text()
	if a.stopped = a.stopped || kind == "reasoning" || strings.HasSuffix(kind, "thinking"); !a.stopped {
		a.reader.content(item, a.role, 1)
	}
}
