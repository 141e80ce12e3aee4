package api

import (
	"strings"

	"flotilla/worker/sim/internal/engine"
	"flotilla/worker/sim/internal/model"
)

// place is where in an answer its parser stands.
type place int

const (
	inText place = iota
	inReasoning
	inName
	inArguments
	afterCall
)

// exits has, for each place, the text that ends it and the place that follows.
var exits = [...]struct {
	mark string
	next place
}{
	inReasoning: {model.ThinkEnd, inText},
	inText:      {model.CallHead, inName},
	inName:      {model.CallMiddle, inArguments},
	inArguments: {model.CallTail, afterCall},
	afterCall:   {model.CallHead, inName},
}

// part is reasoning, text or a call's arguments.
type part struct {
	kind     place
	id, name string // of a call
	text     strings.Builder
}

// fragment is what an output adds to a part.
type fragment struct {
	*part
	opens bool
	added string
}

// parser splits one choice's output into parts. Like vLLM's it sees no more of the prompt than
// whether the reasoning is over, so the rest of a call that began there is text to it.
type parser struct {
	call  *Call
	place place
	held  string // what may be the start of a mark
	raw   []byte // all that followed the reasoning

	parts           []*part
	calls           int
	reasoningTokens int
	thinking        bool // by the tokens, which a stop string does not hold back
}

func newParser(c *Call, request *engine.Request) *parser {
	p := &parser{call: c}
	if p.thinking = request.Task.Thinks && !model.HasThought(request.Prompt); p.thinking {
		p.place = inReasoning
	}
	return p
}

func (p *parser) read(out engine.Output) (fragments []fragment) {
	for i := 0; i < len(out.Tokens) && p.thinking; i++ {
		text := model.Decode(out.Tokens[i : i+1])
		if p.thinking = text != model.ThinkEnd; p.thinking && text != model.ThinkStart {
			p.reasoningTokens++
		}
	}
	if p.held += out.Text; p.place != inReasoning {
		p.raw = append(p.raw, out.Text...)
	}
	for p.place != inText || p.call.parsesCalls {
		if p.place == inReasoning {
			p.held = strings.TrimPrefix(p.held, model.ThinkStart)
		}
		exit := exits[p.place]
		before, after, found := strings.Cut(p.held, exit.mark)
		if !found {
			break
		}
		switch fragments = p.add(fragments, before); p.place {
		case inReasoning:
			p.raw = []byte(after)
		case inName:
			p.parts = append(p.parts, &part{kind: inArguments, id: "chatcmpl-tool-" + p.call.frontend.randomID(), name: before})
			fragments = append(fragments, fragment{part: p.parts[len(p.parts)-1], opens: true})
			p.calls++
		}
		p.place, p.held = exit.next, after
	}
	free := p.free(out.Result != nil)
	fragments, p.held = p.add(fragments, p.held[:free]), p.held[free:]
	return fragments
}

// free returns how much of the held text belongs to the current place for certain.
func (p *parser) free(last bool) int {
	switch {
	case p.place == inName:
		return 0
	case p.place == inText && !p.call.parsesCalls, p.place == inReasoning && last:
		return len(p.held)
	}
	for i := range len(p.held) {
		if rest := p.held[i:]; strings.HasPrefix(exits[p.place].mark, rest) || p.place == inReasoning && strings.HasPrefix(model.ThinkStart, rest) {
			return i
		}
	}
	return len(p.held)
}

func (p *parser) add(fragments []fragment, text string) []fragment {
	if text == "" || p.place == inName || p.place == afterCall {
		return fragments
	}
	opens := len(p.parts) == 0 || p.parts[len(p.parts)-1].kind != p.place
	if opens {
		p.parts = append(p.parts, &part{kind: p.place})
	}
	current := p.parts[len(p.parts)-1]
	current.text.WriteString(text)
	if last := len(fragments) - 1; last >= 0 && fragments[last].part == current {
		fragments[last].added += text
		return fragments
	}
	return append(fragments, fragment{current, opens, text})
}

// whole returns the parts of a reply that is not streamed. vLLM gives up on all calls if one is unfinished, and shows their raw text.
func (p *parser) whole() []*part {
	if p.place == inName || p.place == inArguments {
		text := &part{kind: inText}
		text.text.Write(p.raw)
		if p.calls = 0; len(p.parts) > 0 && p.parts[0].kind == inReasoning {
			return []*part{p.parts[0], text}
		}
		return []*part{text}
	}
	return p.parts
}

// finish returns the finish reason in chat's words.
func (p *parser) finish(result *engine.Result) engine.Finish {
	if result.Finish == engine.Stopped && p.calls > 0 && !p.call.namesTool {
		return "tool_calls"
	}
	return result.Finish
}
