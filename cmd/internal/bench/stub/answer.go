package stub

import (
	"fmt"
	"net/http"
	"strconv"
)

const (
	head    = `{"id":"chatcmpl-%s%[1]s","object":"%s","created":1798204989,"model":"` + Model + `","choices":[`
	closing = `"usage":{"prompt_tokens":%d,"total_tokens":%d,"completion_tokens":%d,"prompt_tokens_details":{"cached_tokens":0}},` +
		`"system_fingerprint":"vllm-0.32.0-868e7cff","metrics":{"time_to_first_token_ms":0.05714461900006427,` +
		`"generation_time_ms":0.10761203299989575,"queue_time_ms":0.00705500001975452,"mean_itl_ms":0.03580601649994787,` +
		`"tokens_per_second":11331.160057124658}}`
)

func (c chat) appendClosing(dst []byte) []byte {
	return fmt.Appendf(dst, closing, c.tokens(), c.tokens()+c.maxTokens, c.maxTokens)
}

func (e *engine) generate(w http.ResponseWriter, r *http.Request, c chat) {
	e.running.Add(1)
	defer e.running.Add(-1)
	if !c.stream {
		reply := fmt.Appendf(nil, head+`{"index":0,"message":{"role":"assistant","content":"`, c.head[:tagSize], "chat.completion")
		for position := range c.maxTokens {
			reply = c.appendToken(reply, position)
		}
		e.generated.Add(int64(c.maxTokens))
		writeJSON(w, c.appendClosing(append(reply, `"},"logprobs":null,"finish_reason":"length","stop_reason":null}],`...)))
		return
	}
	s := e.begin(w, c)
	switch pace := c.pace(); {
	case pace == Held:
		s.next()
		<-r.Context().Done()
		return
	case pace.stepped():
		if s.next() {
			e.stepperFor(pace).follow(r.Context(), s)
		}
	default:
		for s.next() {
		}
	}
	if c.usage {
		s.send(append(c.appendClosing(append(s.start(), "],"...)), "\n\n"...))
	}
	_, _ = w.Write([]byte("data: [DONE]\n\n")) // a client that has left needs no answer
}

// stream is a streamed answer. Like vLLM's, each of its events is a write of its own.
type stream struct {
	chat
	engine   *engine
	w        http.ResponseWriter
	event    []byte // begins with the head that all events share
	headSize int
	sent     int
	finished chan struct{} // closed by the stepper
}

func (e *engine) begin(w http.ResponseWriter, c chat) *stream {
	s := &stream{chat: c, engine: e, w: w, event: fmt.Appendf(make([]byte, 0, 320), "data: "+head, c.head[:tagSize], "chat.completion.chunk")}
	s.headSize = len(s.event)
	w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
	withScratch(func(event []byte) []byte {
		event = append(append(event, s.start()...), `{"index":0,"delta":{"role":"assistant","content":""},"logprobs":null,"finish_reason":null}],"prompt_token_ids":`...)
		if c.ids {
			event = c.appendIDs(event)
		} else {
			event = append(event, "null"...)
		}
		event = append(event, `,"prompt_text":null}`+"\n\n"...)
		s.send(event)
		return event
	})
	return s
}

func (s *stream) start() []byte { return s.event[:s.headSize] }

// next sends a token, and reports whether there are more.
func (s *stream) next() bool {
	event := s.appendToken(append(s.start(), `{"index":0,"delta":{"content":"`...), s.sent)
	if s.sent++; s.sent < s.maxTokens {
		event = append(event, `"},"logprobs":null,"finish_reason":null,"token_ids":`...)
	} else {
		event = append(event, `"},"logprobs":null,"finish_reason":"length","stop_reason":null,"token_ids":`...)
	}
	if s.ids {
		event = append(strconv.AppendInt(append(event, '['), int64(20_000+s.sent), 10), ']')
	} else {
		event = append(event, "null"...)
	}
	s.event = append(event, "}]}\n\n"...)
	s.send(s.event)
	s.engine.generated.Add(1)
	return s.sent < s.maxTokens
}

// send ignores errors: a client that has left ends the request's context.
func (s *stream) send(event []byte) {
	_, _ = s.w.Write(event)
	_ = http.NewResponseController(s.w).Flush()
}
