package relay

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"net/http"
	"strings"
	"time"

	"flotilla/internal/metrics"
	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/protocol/sse"
	"flotilla/internal/worker/engine"
)

// failedEvent is how an engine ends a response that it cannot finish. The router passes it on if no other worker takes over.
const failedEvent = "response.failed"

// eventStream relays a stream that is not made of OpenAI chunks. Events pass
// unchanged. The last of a message or a response travels in the end, since a client may leave as soon as it has that.
type eventStream struct {
	call   *Call
	report metrics.Report
	times  tokenTimes
	// finished says that the dialect's closing event has come.
	finished     bool
	messageUsage jsonedit.Value // Anthropic's usage so far, which comes in two parts
	end          protocol.End
}

func (c *Call) relayEvents(ctx context.Context) *protocol.End {
	s := &eventStream{call: c, end: protocol.End{Outcome: protocol.OutcomeServed, Status: http.StatusOK}}
	c.beginCaching()
	lines := c.answer.Head().Lines
	isMetered := c.Route.RunsModel() && c.Route.Dialect != protocol.DialectMessages && c.Route.Dialect != protocol.DialectResponses
	for wire := []byte(nil); ; {
		event, err := c.answer.Next()
		switch {
		case err == nil && event.Kind == engine.EventDone:
			s.end.Done = true
			return s.finish()
		case errors.Is(err, io.EOF):
			return s.finish()
		case err != nil:
			return c.failure(err)
		case event.JSON == nil && (c.Route.Dialect.Generates() || bytes.HasPrefix(event.Bytes(), []byte("{"))):
			return badReply("an event of its stream is not a JSON object")
		}
		kind, measured := protocol.KindTokens, false
		if data := event.JSON; data != nil {
			if data.Get("error").IsSet() || data.Get("type").Text() == "error" {
				return errorEvent(data)
			}
			if data.Get("type").Text() == failedEvent {
				return &protocol.End{Outcome: protocol.OutcomeFailed, Status: http.StatusBadGateway, Headers: protocol.JSONHeaders(), Event: failedEvent, Body: data.Append(nil)}
			}
			if c.mayBeCut() && callsItFinished(data) {
				return aborted()
			}
			measured = isMetered && c.measure(data, 0)
			finishes := s.report.Sequences
			if kind = s.read(event.Name, data); s.report.Sequences > finishes {
				if err := c.checkFinish(ctx, s.report.FinishReason); err != nil {
					return c.failure(err)
				}
			}
			if s.report.FinishReason != "" && c.outgrew(s.report.FinishReason, s.report.Usage) {
				return c.failure(c.overflow())
			}
			if s.end.Body != nil {
				continue
			}
		}
		if kind == protocol.KindTokens {
			s.times.mark()
			c.OnOutput()
			if measured {
				c.progress.PromptTokens, c.progress.OutputTokens, c.progress.OutputIsGuessed = c.meter.total.Prompt, c.meter.total.Completion, false
			} else if c.Route.Dialect.Generates() || lines {
				c.progress.OutputTokens, c.progress.OutputIsGuessed = c.progress.OutputTokens+1, true
			}
		}
		if lines {
			wire = append(event.JSON.Append(emptied(wire)), '\n')
		} else {
			wire = sse.Event{Name: event.Name, Data: event.Bytes()}.Append(emptied(wire))
		}
		if err := c.send(kind, wire, nil); err != nil {
			return c.failure(err)
		}
	}
}

// read follows an event, and returns whether it holds output.
func (s *eventStream) read(name []byte, data *jsonedit.Object) protocol.Kind {
	s.call.followEvent(data)
	eventType := data.Get("type").Text()
	switch dialect := s.call.Route.Dialect; dialect {
	case protocol.DialectResponses:
		if finish := readFinish(dialect, data.Get("response")); finish != "" {
			s.finished, s.end.Event, s.end.Body = true, string(name), data.Append(nil)
			s.report = metrics.Report{Sequences: 1, FinishReason: finish, Usage: engine.ReadUsage(dialect, data.Get("response"))}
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
		case "message_start":
			if usage := engine.ReadUsage(dialect, jsonedit.Value("").With("usage", s.messageUsage)); usage != nil {
				s.call.progress.PromptTokens = usage.Prompt
			}
		case "message_delta":
			s.report.FinishReason = readFinish(dialect, data.Get("delta"))
			if s.report.Usage = engine.ReadUsage(dialect, jsonedit.Value("").With("usage", s.messageUsage)); s.report.Usage != nil {
				s.call.progress.PromptTokens, s.call.progress.OutputTokens, s.call.progress.OutputIsGuessed = s.report.Usage.Prompt, s.report.Usage.Completion, false
			}
		case "message_stop":
			s.finished, s.report.Sequences, s.end.Event, s.end.Body = true, 1, string(name), data.Append(nil)
		}
		return kindOf(eventType == "content_block_delta")
	case protocol.DialectSGLangGenerate:
		if finish := readFinish(dialect, data.Value()); finish != "" {
			s.finished, s.report.FinishReason = true, finish
			// Each sequence of a batch reports only its own usage.
			if s.report.Sequences++; s.report.Sequences == 1 {
				s.report.Usage = engine.ReadUsage(dialect, data.Value())
				if s.call.cached != nil {
					s.call.cached.Reply(data) // by default, each event has all of the answer so far
				}
			} else {
				s.report = metrics.Report{Sequences: s.report.Sequences, FinishReason: finish}
			}
		}
	}
	return protocol.KindTokens
}

// followEvent tells the cache and the progress of an event that the client is about to get.
func (c *Call) followEvent(data *jsonedit.Object) {
	if c.cached != nil {
		c.cached.Event(data)
	}
	if sequence, numbered := data.Get("sequence_number").Int(); numbered && sequence >= 0 && sequence < math.MaxInt32 {
		c.progress.NextSequence = sequence + 1
	}
	if data.Get("type") == `"response.created"` {
		if response, err := jsonedit.Parse([]byte(data.Get("response"))); err == nil {
			c.progress.Response = response.Select("id", "object", "created_at", "model").Bytes()
		}
	}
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
		if s.call.mayBeCut() && !s.call.answer.Head().Lines {
			return aborted()
		}
		return &s.end
	}
	if !s.finished {
		return unfinished()
	}
	s.call.completeReport(&s.report, s.times, time.Now())
	s.end.Report = &s.report
	return &s.end
}
