package relay

import (
	"context"
	"time"

	"flotilla/internal/metrics"
	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

// relayReply adapts a reply that is not streamed, and reads its figures.
func (c *Call) relayReply(ctx context.Context) *protocol.End {
	event, err := c.answer.Next()
	if err != nil {
		return c.failure(err)
	} else if c.mayBeCut() {
		return aborted()
	}
	head, dialect, reply := c.answer.Head(), c.Route.Dialect, event.JSON
	end := &protocol.End{Outcome: protocol.OutcomeServed, Status: head.Status, Headers: head.Headers}
	if reply == nil {
		if end.Body = event.Bytes(); !mayLackObject(dialect, event) {
			return badReply("its reply is not a JSON object")
		} else if event.Kind == engine.EventArray && c.Route.RunsModel() {
			c.measureEach(jsonedit.Value(end.Body))
		}
		return end
	}
	switch choices := reply.Get("choices").Len(); {
	case dialect.Generates() && reply.Get("error").IsSet():
		return errorEvent(reply)
	case dialect.Chunked() && (choices == 0 || c.Request.Part != nil && choices > 1):
		return badReply("its reply has %d choices", choices)
	case dialect == protocol.DialectTokenize:
		reply.Set("max_model_len", jsonedit.Int(c.Request.Limit))
	case dialect == protocol.DialectPooling:
		if usage := engine.NewUsage(pooledTokens(reply.Get("usage"), reply.Get("meta")), "0", ""); usage != nil {
			end.Report = &metrics.Report{Usage: usage, Sequences: max(reply.Get("data").Len(), reply.Get("results").Len()), FinishReason: "stop"}
		}
	case dialect.Chunked():
		end.Report = &metrics.Report{Usage: engine.OpenAIUsage(reply.Get("usage"))}
		for choice := range reply.Get("choices").Elements() {
			end.Report.Sequences++
			end.Report.FinishReason = choice.Get("finish_reason").Text()
		}
		if part := c.Request.Part; part != nil {
			c.label(reply)
			reply.Set("choices", jsonedit.Array(reply.Get("choices").First().With("index", jsonedit.Int(part.Index))))
		}
	case dialect.Generates():
		// A response that runs in the background has nothing to report yet.
		if finish := readFinish(dialect, reply.Value()); finish != "" {
			end.Report = &metrics.Report{Usage: engine.ReadUsage(dialect, reply.Value()), Sequences: 1, FinishReason: finish}
		}
	}
	if end.Report == nil && c.Route.RunsModel() && dialect != protocol.DialectResponses {
		c.measure(reply, 0)
	}
	if end.Report != nil && dialect.Generates() {
		if err := c.checkFinish(ctx, end.Report.FinishReason); err != nil {
			return c.failure(err)
		}
		// An engine may have its own field for several answers, and one usage does not show that each had room.
		if c.outgrew(end.Report.FinishReason, end.Report.Usage) || c.cramped && end.Report.Sequences > 1 {
			return c.failure(c.overflow())
		}
		if c.turn != nil {
			c.turn.Answer().Reply(reply)
		}
		c.completeReport(end.Report, tokenTimes{}, time.Now())
	}
	end.Body = reply.Bytes()
	return end
}

// mayLackObject reports whether a reply that is no JSON object is one that the route can give.
func mayLackObject(dialect protocol.Dialect, reply *engine.Event) bool {
	switch {
	case dialect == protocol.DialectOpaque, dialect == protocol.DialectAudio:
		return true
	case reply.Kind == engine.EventBinary:
		return dialect == protocol.DialectPooling || dialect == protocol.DialectUncounted // vectors as bytes
	}
	// SGLang answers a batch, and some engines a reranking, with an array.
	return reply.Kind == engine.EventArray && (dialect == protocol.DialectSGLangGenerate || !dialect.Generates())
}
