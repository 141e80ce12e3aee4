package api

import (
	"fmt"
	"strconv"

	"flotilla/worker/sim/internal/engine"
	"flotilla/worker/sim/internal/model"
)

// stream is the Events of a chat or completion. It
// appends bytes instead of encoding structs because it runs once a token, and
// the simulator must not be what a benchmark measures.
type stream struct {
	tally
	head   []byte // of every event, up to the first choice
	opened []bool // by choice
}

func newStream(c *Call) *stream {
	object := "text_completion"
	if c.chat {
		object = "chat.completion.chunk"
	}
	head := fmt.Appendf(nil, `data: {"id":%s,"object":"%s","created":%d,"model":%s,"choices":[`,
		marshal(c.id), object, c.created, marshal(c.frontend.Names[0]))
	return &stream{tally: newTally(c), head: head, opened: make([]bool, len(c.Requests))}
}

func (s *stream) AppendStart(b []byte) []byte { return b }

func (s *stream) Append(b []byte, out engine.Output) []byte {
	if s.echoOnly {
		out.Text = ""
	}
	switch {
	case s.frontend.Rust:
		return s.appendRust(b, out)
	case s.chat:
		return s.appendPythonChat(b, out)
	}
	return s.appendPythonCompletion(b, out)
}

func (s *stream) AppendEnd(b []byte) []byte {
	if s.finalUsage {
		b = append(append(append(b, s.head...), `],"usage":`...), s.usage()...)
		if !s.frontend.Rust {
			b = append(b, fingerprintField...)
		}
		if metrics := s.metrics(); !metrics.IsZero() {
			b = append(append(b, `,"metrics":`...), marshal(metrics)...)
		}
		b = append(b, endEvent...)
	}
	return append(b, done...)
}

func (s *stream) AppendFailure(b []byte, err *Error) []byte {
	return fmt.Appendf(b, "data: %s\n\n%s", err.Body(), done)
}

const (
	endEvent         = "}\n\n"
	done             = "data: [DONE]\n\n"
	fingerprintField = `,"system_fingerprint":"` + fingerprint + `"`
)

func (s *stream) appendPythonChat(b []byte, out engine.Output) []byte {
	if !s.opened[0] {
		b = s.openPythonChat(b)
	}
	switch fragments := s.count(out); {
	case s.parsers == nil:
		b = append(appendString(append(s.beginChoice(b, out.Index), `,"delta":{"content":`...), out.Text), '}')
	case len(fragments) == 0 && out.Result == nil && !s.tokenIDs:
		return b
	default:
		b = s.appendDelta(s.beginChoice(b, out.Index), out.Index, fragments)
	}
	b = append(b, `,"logprobs":null`...)
	if out.Result == nil {
		b = append(b, `,"finish_reason":null`...)
	} else {
		b = s.appendPythonFinish(b, out)
	}
	b = appendIDs(append(b, `,"token_ids":`...), out.Tokens, s.tokenIDs)
	return s.endPythonEvent(b, out)
}

// openPythonChat gives every choice its role, then its echo.
func (s *stream) openPythonChat(b []byte) []byte {
	s.opened[0] = true
	for i, req := range s.Requests {
		b = append(s.beginChoice(b, i), `,"delta":{"role":"assistant","content":""},"logprobs":null,"finish_reason":null`...)
		b = appendIDs(append(s.endChoice(b, i), `,"prompt_token_ids":`...), req.Prompt, s.tokenIDs)
		b = append(b, `,"prompt_text":null`+endEvent...)
	}
	for i := range s.Requests {
		if echo := s.opening(i); echo != "" {
			b = appendString(append(s.beginChoice(b, i), `,"delta":{"content":`...), echo)
			b = append(s.endChoice(append(b, `},"logprobs":null,"finish_reason":null`...), i), endEvent...)
		}
	}
	return b
}

func (s *stream) appendPythonCompletion(b []byte, out engine.Output) []byte {
	first := !s.opened[out.Index]
	if first {
		s.opened[out.Index], out.Text = true, s.opening(out.Index)+out.Text
	}
	s.count(out)
	b = appendString(append(s.beginChoice(b, out.Index), `,"text":`...), out.Text)
	b = append(b, `,"logprobs":null`...)
	if out.Result == nil {
		b = append(b, `,"finish_reason":null,"stop_reason":null`...)
	} else {
		b = s.appendPythonFinish(b, out)
	}
	b = appendIDs(append(b, `,"prompt_token_ids":`...), s.Requests[out.Index].Prompt, first && (s.tokenIDs || s.echo))
	b = appendIDs(append(b, `,"token_ids":`...), out.Tokens, s.tokenIDs)
	return s.endPythonEvent(b, out)
}

func (s *stream) appendPythonFinish(b []byte, out engine.Output) []byte {
	return fmt.Appendf(b, `,"finish_reason":"%s","stop_reason":%s`, s.finish(out.Index), marshal(orNull(out.Result.Stop)))
}

// endPythonEvent puts the fingerprint on a finish that no usage will follow.
func (s *stream) endPythonEvent(b []byte, out engine.Output) []byte {
	b = s.endChoice(b, out.Index)
	if out.Result != nil && !s.finalUsage {
		b = append(b, fingerprintField...)
	}
	return append(b, endEvent...)
}

// appendRust leaves out null fields, and gives the finish an event of its own.
func (s *stream) appendRust(b []byte, out engine.Output) []byte {
	if !s.opened[0] {
		b = s.openRust(b)
	}
	fragments := s.count(out)
	if len(fragments) > 0 || s.parsers == nil && out.Text != "" || len(out.Tokens) > 0 && (s.tokenIDs || !s.chat) {
		if s.parsers == nil {
			b = s.beginRustChoice(b, out.Text)
		} else {
			b = s.appendDelta(s.beginChoice(b, 0), 0, fragments)
		}
		if s.tokenIDs {
			b = appendIDs(append(b, `,"token_ids":`...), out.Tokens, true)
		}
		b = append(s.endChoice(b, 0), endEvent...)
	}
	if out.Result == nil {
		return b
	}
	b = fmt.Appendf(s.beginRustChoice(b, ""), `,"finish_reason":"%s"`, s.finish(0))
	if out.Result.Stop != "" {
		b = appendString(append(b, `,"stop_reason":`...), out.Result.Stop)
	}
	if s.tokenIDs && !s.chat {
		b = append(b, `,"token_ids":[]`...)
	}
	return append(s.endChoice(b, 0), endEvent...)
}

func (s *stream) openRust(b []byte) []byte {
	s.opened[0] = true
	prompt, echo := s.Requests[0].Prompt, s.opening(0)
	switch {
	case s.chat:
		b = s.endChoice(append(s.beginChoice(b, 0), `,"delta":{"role":"assistant"}`...), 0)
		if s.tokenIDs {
			b = appendIDs(append(b, `,"prompt_token_ids":`...), prompt, true)
		}
		b = append(b, endEvent...)
	case s.tokenIDs:
		b = appendIDs(append(s.beginRustChoice(b, echo), `,"token_ids":[],"prompt_token_ids":`...), prompt, true)
		return append(s.endChoice(b, 0), endEvent...)
	}
	if echo != "" {
		b = append(s.endChoice(s.beginRustChoice(b, echo), 0), endEvent...)
	}
	return b
}

func (s *stream) beginRustChoice(b []byte, text string) []byte {
	b = s.beginChoice(b, 0)
	switch {
	case !s.chat:
		return appendString(append(b, `,"text":`...), text)
	case text == "":
		return append(b, `,"delta":{}`...)
	}
	return append(appendString(append(b, `,"delta":{"content":`...), text), '}')
}

func (s *stream) beginChoice(b []byte, index int) []byte {
	return strconv.AppendInt(append(append(b, s.head...), `{"index":`...), int64(index), 10)
}

// endChoice closes the choices and leaves the event open for more fields.
func (s *stream) endChoice(b []byte, index int) []byte {
	b = append(b, "}]"...)
	if s.continuousUsage {
		b = s.appendRunningUsage(append(b, `,"usage":`...), index)
	}
	return b
}

// appendIDs appends a list of tokens if wanted, and otherwise null.
func appendIDs(b []byte, tokens []model.Token, wanted bool) []byte {
	if !wanted {
		return append(b, "null"...)
	}
	b = append(b, '[')
	for i, t := range tokens {
		if i > 0 {
			b = append(b, ',')
		}
		b = strconv.AppendInt(b, int64(t), 10)
	}
	return append(b, ']')
}

// appendString appends valid UTF-8 as a JSON string.
func appendString(b []byte, text string) []byte {
	for i := range len(text) {
		if c := text[i]; c < ' ' || c == '"' || c == '\\' {
			return append(b, marshal(text)...)
		}
	}
	return append(append(append(b, '"'), text...), '"')
}
