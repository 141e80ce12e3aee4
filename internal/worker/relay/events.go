package relay

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"flotilla/internal/metrics"
	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/protocol/sse"
)

// eventStream relays a stream that is not made of OpenAI chunks. Events pass
// unchanged, but for the last of a response, which gets the router's `metrics`.
type eventStream struct {
	call   *Call
	report metrics.Report
	times  tokenTimes
	// finished says that the dialect's closing event has come.
	finished     bool
	messageUsage jsonedit.Value // Anthropic's usage so far, which comes in two parts
	end          protocol.End
}

func (c *Call) relayEvents(ctx context.Context, body io.ReadCloser) *protocol.End {
	s := &eventStream{call: c, end: protocol.End{Outcome: protocol.OutcomeServed, Status: http.StatusOK}}
	var wire []byte
	for events := sse.NewReader(body, protocol.MaxReply); ; {
		event, err := events.Next()
		switch {
		case err == nil && string(event.Data) == sse.Done:
			s.end.Done = true
			awaitEndOfBody(body)
			return s.finish()
		case errors.Is(err, io.EOF):
			return s.finish()
		case err != nil:
			return c.failure(err)
		}
		kind := protocol.KindTokens
		if data, err := jsonedit.Parse(event.Data); err == nil {
			if data.Get("error").IsSet() || data.Get("type").Text() == "error" {
				return errorEvent(data)
			}
			finishes := s.report.Sequences
			if kind = s.read(event, data); s.report.Sequences > finishes {
				if err := c.checkFinish(ctx, s.report.FinishReason); err != nil {
					return c.failure(err)
				}
			}
			if s.end.Body != nil {
				continue
			}
		}
		if kind == protocol.KindTokens {
			s.times.mark()
			c.OnOutput()
		}
		wire = event.Append(wire[:0])
		if err := c.send(kind, protocol.Event{Data: wire}); err != nil {
			return c.failure(err)
		}
	}
}

// read follows an event, and returns whether it holds output.
func (s *eventStream) read(event sse.Event, data *jsonedit.Object) protocol.Kind {
	if turn := s.call.turn; turn != nil {
		turn.Answer.Event(data)
	}
	eventType := data.Get("type").Text()
	switch dialect := s.call.Route.Dialect; dialect {
	case protocol.DialectResponses:
		if finish := readFinish(dialect, data.Get("response")); finish != "" {
			s.finishResponse(event, data, finish)
		}
		return kindOf(strings.HasSuffix(eventType, ".delta"))
	case protocol.DialectMessages:
		for _, usage := range []jsonedit.Value{data.Get("message").Get("usage"), data.Get("usage")} {
			for name, value := range usage.Members() {
				if value.IsSet() {
					s.messageUsage = s.messageUsage.With(name, value)
				}
			}
		}
		switch eventType {
		case "message_delta":
			s.report.FinishReason = readFinish(dialect, data.Get("delta"))
			s.report.Usage = readUsage(dialect, jsonedit.Value("").With("usage", s.messageUsage))
		case "message_stop":
			s.finished, s.report.Sequences = true, 1
		}
		return kindOf(eventType == "content_block_delta")
	case protocol.DialectSGLangGenerate:
		if finish := readFinish(dialect, data.Value()); finish != "" {
			s.finished, s.report.FinishReason = true, finish
			// Each sequence of a batch reports only its own usage.
			if s.report.Sequences++; s.report.Sequences == 1 {
				s.report.Usage = readUsage(dialect, data.Value())
				s.call.Adapter.TakeFigures(data, &s.report)
			} else {
				s.report = metrics.Report{Sequences: s.report.Sequences, FinishReason: finish}
			}
		}
	}
	return protocol.KindTokens
}

func (s *eventStream) finishResponse(event sse.Event, data *jsonedit.Object, finish string) {
	response, err := jsonedit.Parse([]byte(data.Get("response")))
	if err != nil {
		return
	}
	s.finished = true
	s.report = metrics.Report{Sequences: 1, FinishReason: finish, Usage: readUsage(protocol.DialectResponses, response.Value())}
	s.call.Adapter.TakeFigures(response, &s.report)
	data.Set("response", response.Value())
	s.end.Event, s.end.Body = string(event.Name), data.Append(nil)
}

func kindOf(holdsOutput bool) protocol.Kind {
	if holdsOutput {
		return protocol.KindTokens
	}
	return protocol.KindEvent
}

func (s *eventStream) finish() *protocol.End {
	// The other routes have no closing event that we know.
	if !s.call.Route.Dialect.Generates() {
		return &s.end
	}
	if !s.finished {
		return unfinished()
	}
	s.call.completeReport(&s.report, s.times, time.Now())
	s.end.Report = &s.report
	return &s.end
}
