package engine

import (
	"bytes"
	"io"
	"net/http"
	"strings"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/protocol/sse"
)

// adapt makes a response what the client would have had from vLLM, and moves the
// statistics to where TakeFigures finds them.
func (c *sglangCall) adapt(response *http.Response) (*http.Response, error) {
	served := response.StatusCode == http.StatusOK
	switch {
	case served && strings.HasPrefix(response.Header.Get("Content-Type"), sse.ContentType):
		response.Body = &sglangStream{Closer: response.Body, call: c, events: sse.NewReader(response.Body, protocol.MaxReply)}
		return response, nil
	case served && !c.editsReply(), !served && response.StatusCode/100 != 5:
		return response, nil
	}
	body, err := ReadBody(response)
	_ = response.Body.Close()
	if err != nil {
		return nil, err
	}
	if reply, err := jsonedit.Parse(body); err == nil {
		if served {
			c.editReply(reply)
			body = reply.Bytes()
		} else {
			body = sglangWrapError(reply)
		}
	}
	response.Body, response.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	return response, nil
}

func (c *sglangCall) editsReply() bool {
	return c.model != "" || c.route.Dialect.Generates() || c.route.Dialect == protocol.DialectTokenize || c.route.Path == "/detokenize"
}

func (c *sglangCall) editReply(reply *jsonedit.Object) {
	c.restoreModel(reply)
	switch {
	case c.route.Dialect.Chunked():
		reply.Set(sglangFiguresKey, c.extractFigures(reply))
	case c.route.Dialect == protocol.DialectTokenize && reply.Get("token_strs") == "":
		reply.Set("token_strs", jsonedit.Null)
	case c.route.Path == "/detokenize" && reply.Get("text") != "":
		reply.Set("prompt", reply.Get("text"))
		reply.Delete("text")
	}
}

// restoreModel gives the model the client's name back.
func (c *sglangCall) restoreModel(reply *jsonedit.Object) {
	if c.model == "" {
		return
	}
	if reply.Get("model") != "" {
		reply.Set("model", c.model)
	}
	for _, key := range []string{"message", "response"} { // in events of /v1/messages and /v1/responses
		if inner := reply.Get(key); inner.Get("model") != "" {
			reply.Set(key, inner.With("model", c.model))
		}
	}
}

// sglangWrapError gives a flat error OpenAI's shape.
func sglangWrapError(reply *jsonedit.Object) []byte {
	if reply.Get("object").Text() != "error" {
		return reply.Bytes()
	}
	reply.Delete("object")
	wrapped := jsonedit.NewObject()
	wrapped.Set("error", reply.Value())
	return wrapped.Bytes()
}

// sglangStream is a response body that adapts each event as it comes.
type sglangStream struct {
	io.Closer
	call    *sglangCall
	events  *sse.Reader
	pending bytes.Buffer
}

func (s *sglangStream) Read(into []byte) (int, error) {
	for s.pending.Len() == 0 {
		event, err := s.events.Next()
		if err != nil {
			return 0, err
		}
		s.pending.Write(s.call.appendEvent(s.pending.AvailableBuffer(), event))
	}
	return s.pending.Read(into)
}

// appendEvent appends what becomes of an event. Most pass without being parsed.
func (c *sglangCall) appendEvent(stream []byte, event sse.Event) []byte {
	if c.model == "" && !bytes.Contains(event.Data, []byte(`"spec_tokens_details"`)) {
		return event.Append(stream)
	}
	chunk, err := jsonedit.Parse(event.Data)
	if err != nil {
		return event.Append(stream)
	}
	c.restoreModel(chunk)
	// The figures get a chunk of their own, since the one that held them is
	// dropped, and the client may have asked for something else in this one.
	if figures := c.extractFigures(chunk); figures != "" {
		stream = sse.Event{Data: []byte(jsonedit.Value(`{"choices":[]}`).With(sglangFiguresKey, figures))}.Append(stream)
		if chunk.Get("sglext") == "" && chunk.Get("choices").IsEmpty() && !chunk.Get("usage").IsSet() {
			return stream
		}
	}
	return sse.Event{Name: event.Name, Data: chunk.Bytes()}.Append(stream)
}
