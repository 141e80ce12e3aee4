package api

import (
	"encoding/json"
	"strings"

	"github.com/tidwall/gjson"

	"flotilla/worker/sim/internal/engine"
)

// Events turns the outputs of a streamed call into server-sent events, which it appends to b.
type Events interface {
	// AppendStart appends what precedes the first output.
	AppendStart(b []byte) []byte
	Append(b []byte, out engine.Output) []byte
	// AppendEnd appends what follows the last choice's finish.
	AppendEnd(b []byte) []byte
	// AppendFailure appends the end of a stream that failed.
	AppendFailure(b []byte, err *Error) []byte
}

// Whole gathers the outputs of a call that is not streamed.
type Whole interface {
	Add(engine.Output)
	// Bytes returns the reply, once every choice has ended.
	Bytes() []byte
}

// NewEvents starts the streamed reply to c.
func NewEvents(c *Call) Events {
	if c.route == Messages || c.route == Responses {
		return newDialectReply(c)
	}
	return newStream(c)
}

// NewWhole starts the reply to a call that is not streamed.
func NewWhole(c *Call) Whole {
	if c.route == Messages || c.route == Responses {
		return newDialectReply(c)
	}
	return newBody(c)
}

// dialect writes an answer as a row of parts, each of which is opened, extended and closed.
type dialect interface {
	begin()
	firstOutput()
	open(index int, p *part)
	extend(index int, p *part, text string)
	close(index int, p *part)
	end()
	fail(*Error)
	whole(parts []*part) []byte
}

// dialectReply is a reply of Messages or Responses, which have one choice.
type dialectReply struct {
	tally
	dialect dialect
	nonce   string
	events  []byte // to which the dialect appends
	opened  int    // parts
}

func newDialectReply(c *Call) *dialectReply {
	r := &dialectReply{tally: newTally(c), nonce: c.frontend.randomID()}
	if r.dialect = (messagesDialect{r}); c.route == Responses {
		r.dialect = &responsesDialect{dialectReply: r}
	}
	return r
}

func (r *dialectReply) AppendStart(b []byte) []byte {
	r.events = b
	r.dialect.begin()
	return r.events
}

func (r *dialectReply) Append(b []byte, out engine.Output) []byte {
	if r.events = b; r.generated[0] == 0 {
		r.dialect.firstOutput()
	}
	for _, f := range r.count(out) {
		if f.opens {
			r.closePart()
			r.dialect.open(r.opened, f.part)
			r.opened++
		}
		if f.added != "" {
			r.dialect.extend(r.opened-1, f.part, f.added)
		}
	}
	return r.events
}

func (r *dialectReply) closePart() {
	if r.opened > 0 {
		r.dialect.close(r.opened-1, r.parsers[0].parts[r.opened-1])
	}
}

func (r *dialectReply) AppendEnd(b []byte) []byte {
	r.events = b
	r.closePart()
	r.dialect.end()
	return r.events
}

func (r *dialectReply) AppendFailure(b []byte, err *Error) []byte {
	r.events = b
	r.dialect.fail(err)
	return r.events
}

func (r *dialectReply) Add(out engine.Output) { r.count(out) }
func (r *dialectReply) Bytes() []byte         { return r.dialect.whole(r.parsers[0].whole()) }

func (r *request) say(role, text string) {
	r.Messages = append(r.Messages, message{Role: role, Content: content{text: text}})
}

func (r *request) offer(t gjson.Result, schema string) {
	r.Tools = append(r.Tools, tool{function{Name: t.Get("name").Str, Description: t.Get("description").Str, Parameters: json.RawMessage(schema)}})
}

func (r *request) readTemplateOptions(fields gjson.Result) {
	if thinking := fields.Get("chat_template_kwargs.enable_thinking"); thinking.IsBool() {
		r.TemplateOptions.Thinking = new(thinking.Bool())
	}
}

// textsOf returns a string, or the texts of a list of parts.
func textsOf(content gjson.Result) (texts []string) {
	for _, part := range content.Array() {
		if text := part.Get("text"); part.Type == gjson.String || text.Exists() {
			texts = append(texts, part.Str+text.Str)
		}
	}
	return texts
}

func lines(content gjson.Result) string { return strings.Join(textsOf(content), "\n") }
