package relay

import (
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"flotilla/metrics"
	"flotilla/protocol"
	"flotilla/protocol/jsonedit"
	"flotilla/protocol/sse"
)

// chunkStream relays a stream of OpenAI chunks. It keeps the final usage chunk
// for the router, which writes it and [DONE].
type chunkStream struct {
	call   *Call
	chunk  jsonedit.Object // the chunk in hand
	data   []byte          // scratch for its text
	event  []byte          // scratch for its wire form
	report metrics.Report
	times  tokenTimes
	open   []int // choices that have begun and not finished

	usageChunk []byte
	// finish is the chunk that finished the last choice, while it is held back.
	finish     *jsonedit.Object
	finishKind protocol.Kind
}

func (c *Call) relayChunks(body io.ReadCloser) *protocol.End {
	s := &chunkStream{call: c}
	for events := sse.NewReader(body, protocol.MaxReply); ; {
		event, err := events.Next()
		switch {
		case err == nil && string(event.Data) == sse.Done:
			awaitEndOfBody(body)
			return s.end()
		case errors.Is(err, io.EOF):
			return s.end()
		case err != nil:
			return engineLost(err)
		}
		if err := s.chunk.Reset(event.Data); err != nil {
			return badReply("an event of its stream is not a JSON object: %v", err)
		}
		if s.chunk.Get("error").IsSet() {
			return errorEvent(&s.chunk)
		}
		if err := s.relayChunk(); err != nil {
			return engineLost(err)
		}
	}
}

// awaitEndOfBody briefly waits for the end of the HTTP reply, without which its
// connection cannot be used again.
func awaitEndOfBody(body io.ReadCloser) {
	giveUp := time.AfterFunc(20*time.Millisecond, func() { _ = body.Close() })
	defer giveUp.Stop()
	_, _ = io.Copy(io.Discard, body)
}

func (s *chunkStream) relayChunk() error {
	s.call.Adapter.TakeFigures(&s.chunk, &s.report)
	hadFigures := s.chunk.Edited()
	choices := s.chunk.Get("choices")
	if hadFigures && choices.IsEmpty() && !s.chunk.Get("usage").IsSet() {
		return nil
	}
	if usage := s.chunk.Get("usage"); usage.IsSet() {
		s.report.Usage = openAIUsage(usage)
		final := s.chunk.Clone()
		final.Set("choices", "[]")
		s.usageChunk = final.Append(s.usageChunk[:0])
		if choices.IsEmpty() {
			return nil
		}
		if !s.call.wantsRunningUsage {
			s.chunk.Delete("usage")
		}
	} else if !s.call.Request.WantsUsage {
		s.chunk.Delete("usage") // a null that only our asking put there
	}

	kind, finished := protocol.KindEvent, false
	for choice := range choices.Elements() {
		output, ends := s.readChoice(choice)
		if finished = finished || ends; output {
			kind = protocol.KindTokens
		}
	}
	// The token that ends an answer has no text, so a finish counts as the last one.
	if kind == protocol.KindTokens || finished && !s.times.first.IsZero() {
		s.times.mark()
	}

	if err := s.releaseFinish(); err != nil {
		return err
	}
	// vLLM puts its fingerprint on the last chunk. That is the usage chunk now,
	// so for a client that will not see it, the finish waits for the fingerprint.
	if finished && len(s.open) == 0 && !s.call.Request.WantsUsage {
		s.finish, _ = jsonedit.Parse(s.chunk.Append(nil)) // it has been parsed once
		s.finishKind = kind
		return nil
	}
	return s.send(kind, &s.chunk)
}

// readChoice follows one choice of a chunk, and reports whether it holds output
// and whether it finishes.
func (s *chunkStream) readChoice(choice jsonedit.Value) (output, finishes bool) {
	index := 0
	for name, value := range choice.Members() {
		switch name {
		case "index":
			index, _ = value.Int()
		case "text", "token_ids":
			output = output || !value.IsEmpty()
		case "delta":
			for part, content := range value.Members() {
				output = output || part != "role" && !content.IsEmpty()
			}
		case "finish_reason":
			if finishes = !value.IsEmpty(); finishes {
				s.report.FinishReason = strings.Clone(value.Text())
			}
		}
	}
	switch at := slices.Index(s.open, index); {
	case finishes:
		s.report.Sequences++
		if at >= 0 {
			s.open = slices.Delete(s.open, at, at+1)
		}
	case at < 0:
		s.open = append(s.open, index)
	}
	return output, finishes
}

func (s *chunkStream) send(kind protocol.Kind, chunk *jsonedit.Object) error {
	s.data = chunk.Append(s.data[:0])
	s.event = sse.Event{Data: s.data}.Append(s.event[:0])
	return s.call.send(kind, s.event)
}

func (s *chunkStream) releaseFinish() error {
	finish := s.finish
	if finish == nil {
		return nil
	}
	s.finish = nil
	if fingerprint := jsonedit.Value(s.usageChunk).Get("system_fingerprint"); fingerprint.IsSet() {
		finish.Set("system_fingerprint", fingerprint)
	}
	return s.send(s.finishKind, finish)
}

func (s *chunkStream) end() *protocol.End {
	if s.report.Sequences == 0 || len(s.open) > 0 {
		return unfinished()
	}
	if err := s.releaseFinish(); err != nil {
		return engineLost(err)
	}
	s.call.completeReport(&s.report, s.times, time.Now())
	end := &protocol.End{Outcome: protocol.OutcomeServed, Status: http.StatusOK, Done: true, Report: &s.report}
	if s.call.Request.WantsUsage {
		end.Body = s.usageChunk
	}
	return end
}
