package relay

import (
	"net/http"
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/resume"
)

// closeFinished ends an answer of which the client lacks only the usage.
func (c *Call) closeFinished(finish string, usage jsonedit.Value) *protocol.End {
	s, err := c.newChunkStream()
	if err != nil {
		return c.cannotContinue(err.Error())
	}
	s.report.Sequences, s.report.FinishReason = 1, finish
	if usage.IsSet() {
		_ = s.chunk.Load(c.sofar.Head) // it is an object
		if s.keepUsage(usage); s.report.Usage != nil {
			s.report.Carried = s.report.Usage.Completion
		}
	}
	return s.end()
}

// closeAnswer finishes a cut answer that needs no further token.
func (c *Call) closeAnswer() *protocol.End {
	s, err := c.newChunkStream()
	if err != nil {
		return c.cannotContinue(err.Error())
	}
	empty := jsonedit.Value(`{"index":0,"text":"","logprobs":null}`)
	if c.Route.Dialect == protocol.DialectChat {
		empty = `{"index":0,"delta":{},"logprobs":null}`
	}
	_ = s.choice.load(empty)
	s.choice.store(c.Route.Dialect, c.continuation.Closing())
	if part := c.Request.Part; part != nil {
		s.choice.Set("index", jsonedit.Int(part.Index))
	}
	s.follow(&s.choice)
	_ = s.chunk.Load(c.sofar.Head.With("choices", jsonedit.Array(s.choice.Value())))
	s.out.delta = resume.AppendPiece(nil, &s.choice.Piece)
	if err := s.out.holdFinish(s.chunk, false); err != nil {
		return c.failure(err)
	}
	return s.endWithoutEngine()
}

// endWithoutEngine ends a continued answer whose usage no engine will tell.
func (s *chunkStream) endWithoutEngine() *protocol.End {
	usage := jsonedit.Value("{}")
	if s.running && !s.call.recordsIDs {
		usage = usage.With("completion_tokens", jsonedit.Int(s.output-s.call.continuation.Held))
	}
	_ = s.chunk.Load(s.call.sofar.Head) // it is an object
	s.keepUsage(s.call.continuation.Usage(usage))
	return s.end()
}

func (s *chunkStream) end() *protocol.End {
	c := s.call
	if s.report.Sequences == 0 || len(s.open) > 0 {
		return unfinished()
	}
	if c.continuation != nil && s.report.Usage != nil {
		if err := c.continuation.CheckCount(s.report.FinishReason, s.report.Usage.Completion); err != nil {
			return c.failure(err)
		}
	}
	if c.outgrew(s.report.FinishReason, s.report.Usage) {
		return c.failure(c.overflow())
	}
	if c.outgrewEngine(&s.report) {
		return c.cannotContinue("it has outgrown the limit of the engine that took it over")
	}
	s.ending.InCall = s.callsEnd > 0 && s.callsEnd >= s.output
	end := &protocol.End{Outcome: protocol.OutcomeServed, Status: http.StatusOK, Report: &s.report}
	if err := s.out.close(end, jsonedit.Value(s.usageChunk), s.ending); err != nil {
		return c.failure(err)
	}
	c.completeReport(&s.report, s.times, time.Now())
	return end
}
