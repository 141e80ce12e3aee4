package relay

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"flotilla/internal/metrics"
	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/resume"
)

// errStopped means that the worker itself has found the answer's end.
var errStopped = errors.New("a stop string was reached")

// chunkStream relays a stream of OpenAI chunks. It keeps the final usage chunk
// for the router, which writes it and [DONE].
type chunkStream struct {
	call   *Call
	out    outbox
	chunk  *jsonedit.Object // the chunk in hand
	choice choice
	report metrics.Report
	times  tokenTimes
	open   []int // choices that have begun and not finished

	choices    []byte // scratch
	usageChunk []byte
}

func (c *Call) newChunkStream() *chunkStream {
	s := &chunkStream{call: c, chunk: jsonedit.NewObject(), out: outbox{call: c, needsHead: c.sofar == nil}}
	if c.continuation != nil {
		s.out.delta = c.continuation.AppendStart(nil)
		s.report.Carried = c.continuation.Carried
	} else if c.Request.Resumable && !c.recordsIDs {
		s.out.delta = resume.AppendObstacle(nil, c.obstacle())
	}
	return s
}

func (c *Call) relayChunks(ctx context.Context) *protocol.End {
	for s := c.newChunkStream(); ; {
		event, err := c.answer.Next()
		switch {
		case errors.Is(err, io.EOF), err == nil && event.Kind == engine.EventDone:
			return s.end()
		case err != nil:
			return c.failure(err)
		case event.JSON == nil:
			return badReply("an event of its stream is not a JSON object")
		}
		s.chunk = event.JSON
		if s.chunk.Get("error").IsSet() {
			return errorEvent(s.chunk)
		}
		if err := s.relayChunk(ctx); errors.Is(err, errStopped) {
			return s.endWithoutEngine()
		} else if err != nil {
			return c.failure(err)
		}
	}
}

// content says what a chunk's choices hold.
type content struct {
	shows, hasIDs, finishes bool
	// needless marks a chunk that holds nothing for this client.
	needless bool
	stopped  bool
}

func (s *chunkStream) relayChunk(ctx context.Context) error {
	s.call.label(s.chunk)
	if s.takeUsage() && s.chunk.Get("choices").IsEmpty() {
		return nil
	}
	held, err := s.editChoices(ctx)
	if err != nil || held.needless {
		return err
	}
	// The token that ends an answer has no text, so a finish counts as the last one.
	if held.shows || held.hasIDs || held.finishes && !s.times.first.IsZero() {
		s.times.mark()
		s.call.OnOutput()
	}
	switch {
	case held.stopped:
		err = errors.Join(s.out.send(s.chunk, true), errStopped)
	case held.finishes && len(s.open) == 0 && !s.call.Request.WantsUsage:
		err = s.out.holdFinish(s.chunk, held.shows)
	case s.call.recordsIDs && held.hasIDs && !held.shows && !held.finishes:
		err = s.out.holdBack(s.chunk)
	default:
		err = s.out.send(s.chunk, held.shows || held.hasIDs)
	}
	return err
}

// takeUsage keeps the chunk's usage, if it has any, and removes what only our
// asking put there.
func (s *chunkStream) takeUsage() bool {
	usage := s.chunk.Get("usage")
	if !usage.IsSet() {
		if !s.call.Request.WantsUsage {
			s.chunk.Delete("usage")
		}
		return false
	}
	if s.call.continuation != nil {
		usage = s.call.continuation.Usage(usage)
		s.chunk.Set("usage", usage)
	}
	s.report.Usage = openAIUsage(usage)
	final := s.chunk.Clone()
	final.Set("choices", "[]")
	s.usageChunk = final.Append(s.usageChunk[:0])
	if !s.call.wantsRunningUsage {
		s.chunk.Delete("usage")
	}
	return true
}

func (s *chunkStream) editChoices(ctx context.Context) (held content, err error) {
	s.choices = s.choices[:0]
	changed, c := false, &s.choice
	for value := range s.chunk.Get("choices").Elements() {
		if err := c.load(value); err != nil {
			return held, err
		}
		if err := s.editChoice(ctx, c); err != nil {
			return held, err
		}
		held.shows, held.hasIDs, held.finishes = held.shows || c.shows(), held.hasIDs || !c.IDs.IsEmpty(), held.finishes || c.Finish != ""
		held.stopped = c.StopString != ""
		opening := c.role && s.call.sofar != nil || !c.role && c.PromptIDs.IsSet() && s.call.hidesPromptIDs()
		held.needless = opening && held == content{}
		s.choices, changed = c.Object.Append(append(s.choices, ',')), changed || c.Edited()
	}
	if changed {
		s.choices[0] = '['
		s.choices = append(s.choices, ']')
		s.chunk.Set("choices", jsonedit.Value(s.choices))
	}
	if s.call.hidesPromptIDs() && s.chunk.Get("prompt_token_ids").IsSet() {
		s.chunk.Delete("prompt_token_ids")
	}
	return held, nil
}

func (s *chunkStream) editChoice(ctx context.Context, c *choice) error {
	call := s.call
	if err := call.checkFinish(ctx, c.Finish); err != nil {
		return err
	}
	if !c.PromptIDs.IsSet() {
		c.PromptIDs = s.chunk.Get("prompt_token_ids")
	}
	if call.sofar != nil {
		piece := c.Piece
		if call.continuation != nil {
			if err := call.continuation.Splice(ctx, &piece); err != nil {
				return err
			}
		}
		c.store(call.Route.Dialect, piece)
	}
	if call.turn != nil {
		call.turn.Answer.Choice(c)
	}
	if call.Request.Resumable {
		s.out.delta = c.Piece.Append(s.out.delta)
	}
	if call.hidesIDs && c.IDs.IsSet() {
		c.Delete("token_ids")
	}
	if call.hidesPromptIDs() && c.Get("prompt_token_ids").IsSet() {
		c.Delete("prompt_token_ids")
	}
	if part := call.Request.Part; part != nil {
		c.Set("index", jsonedit.Int(part.Index))
	}
	s.follow(c)
	return nil
}

// follow keeps track of which choices are unfinished.
func (s *chunkStream) follow(c *choice) {
	switch at := slices.Index(s.open, c.index); {
	case c.Finish != "":
		s.report.Sequences++
		s.report.FinishReason = strings.Clone(c.Finish)
		if at >= 0 {
			s.open = slices.Delete(s.open, at, at+1)
		}
	case at < 0:
		s.open = append(s.open, c.index)
	}
}

// endWithoutEngine ends a continued answer whose usage no engine will tell.
func (s *chunkStream) endWithoutEngine() *protocol.End {
	_ = s.chunk.Load(s.call.sofar.Head.With("choices", "[]").With("usage", "{}")) // Head is an object
	s.takeUsage()
	return s.end()
}

// closeAnswer finishes a cut answer that needs no further token.
func (s *chunkStream) closeAnswer(piece resume.Piece, isNew bool) *protocol.End {
	s.report.Sequences, s.report.FinishReason = 1, piece.Finish
	if isNew {
		empty := jsonedit.Value(`{"index":0,"text":"","logprobs":null}`)
		if s.call.Route.Dialect == protocol.DialectChat {
			empty = `{"index":0,"delta":{},"logprobs":null}`
		}
		_ = s.choice.load(empty)
		s.choice.store(s.call.Route.Dialect, piece)
		if part := s.call.Request.Part; part != nil {
			s.choice.Set("index", jsonedit.Int(part.Index))
		}
		_ = s.chunk.Load(s.call.sofar.Head.With("choices", jsonedit.Array(s.choice.Value())))
		s.out.delta = piece.Append(nil)
		if err := s.out.send(s.chunk, false); err != nil {
			return s.call.failure(err)
		}
	}
	return s.endWithoutEngine()
}

func (s *chunkStream) end() *protocol.End {
	if s.report.Sequences == 0 || len(s.open) > 0 {
		return unfinished()
	}
	if continuation := s.call.continuation; continuation != nil && s.report.Usage != nil {
		if err := continuation.CheckCount(s.report.FinishReason, s.report.Usage.Completion); err != nil {
			return s.call.failure(err)
		}
	}
	if err := s.out.releaseFinish(jsonedit.Value(s.usageChunk)); err != nil {
		return s.call.failure(err)
	}
	s.call.completeReport(&s.report, s.times, time.Now())
	end := &protocol.End{Outcome: protocol.OutcomeServed, Status: http.StatusOK, Done: true, Report: &s.report}
	if s.call.Request.WantsUsage {
		end.Body = s.usageChunk
	}
	return end
}
