package relay

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"

	"flotilla/internal/metrics"
	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/codec"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/resume"
)

// errStopped means that the worker itself has found the answer's end.
var errStopped = errors.New("a stop string was reached")

// chunkStream reads a stream of OpenAI chunks as pieces, splices them onto what the client has of a
// cut answer, and hands them to the outbox.
type chunkStream struct {
	call   *Call
	out    outbox
	chunk  *jsonedit.Object // the chunk in hand
	choice choice
	report metrics.Report
	times  tokenTimes
	open   []int // choices that have begun and not finished
	ending codec.Ending
	// output is the answer's tokens so far, and running says that the chunk in hand has told their number.
	output  int
	running bool
	guessed bool // some output came with neither ids nor a count
	// callsEnd is the output as it stood after the last part of a call, or 0.
	callsEnd int
	reasons  bool // some was reasoning, whose tokens only the engine counts

	choices    []byte // scratch
	usageChunk []byte
}

func (c *Call) newChunkStream() (_ *chunkStream, err error) {
	s := &chunkStream{call: c, chunk: jsonedit.NewObject(), out: outbox{call: c, needsHead: c.sofar == nil}}
	if c.continuation != nil {
		s.out.delta = c.continuation.AppendStart(nil)
		s.output, s.report.Carried = c.continuation.Held, c.continuation.Held+c.continuation.Prefilled
		c.progress.PromptTokens = c.continuation.PromptTokens
	} else if c.Request.Resumable {
		s.out.delta = resume.AppendObstacle(nil, c.Adapter.Stateful(c.Route.Dialect, c.body, ""))
		if !c.cramped { // an engine does not show a default that is over its limit, so the larger one's must hold
			s.out.delta = resume.AppendDefaultBudget(s.out.delta, c.defaultBudget())
		}
	}
	if c.Request.Resumable {
		s.out.delta = resume.AppendEngine(s.out.delta, c.Adapter.Traits().Name)
	}
	if c.beginCaching(); c.translation != nil {
		s.out.writer, err = c.newEventWriter()
	}
	return s, err
}

func (c *Call) relayChunks(ctx context.Context) *protocol.End {
	s, err := c.newChunkStream()
	if err != nil {
		return c.cannotContinue(err.Error())
	}
	for {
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
}

func (s *chunkStream) relayChunk(ctx context.Context) error {
	s.call.label(s.chunk)
	usage := s.readUsage()
	if usage != "" && s.chunk.Get("choices").IsEmpty() {
		s.keepUsage(usage)
		return nil
	}
	held, err := s.editChoices(ctx)
	if err != nil {
		return err
	}
	// At its limit an engine lets out what it held back and closes what is open, so the stream is cut before its last token.
	if prompt := s.call.progress.PromptTokens; s.call.cramped && prompt > 0 && s.call.outgrew("", &metrics.Usage{Prompt: prompt, Completion: s.output}) {
		return s.call.overflow()
	}
	// A dialect's first event tells the prompt's tokens, which SGLang's opening chunk does not.
	if writer := s.out.writer; writer != nil && !writer.begun && usage == "" && s.call.progress.PromptTokens == 0 && held == (content{}) {
		return nil
	}
	if s.settleUsage(usage, held.finishes); held.needless {
		return nil
	}
	// The token that ends an answer has no text, so a finish counts as the last one.
	if held.shows || held.hasIDs || held.finishes && !s.times.first.IsZero() {
		s.times.mark()
		s.call.OnOutput()
	}
	switch {
	case held.finishes && len(s.open) == 0 && s.finishMayGo():
		s.recordUsage()
		err = s.out.send(s.chunk, held.shows)
	case held.finishes && len(s.open) == 0:
		if err = s.out.holdFinish(s.chunk, held.shows); err == nil && s.call.continuation != nil && s.call.continuation.StoppedItself() {
			err = errStopped
		}
	case s.call.recordsIDs && held.hasIDs && !held.shows && !held.finishes:
		err = s.out.holdBack(s.chunk, s.times.last)
	default:
		err = s.out.send(s.chunk, held.shows || held.hasIDs)
	}
	return err
}

func (s *chunkStream) editChoices(ctx context.Context) (held content, err error) {
	s.choices = s.choices[:0]
	changed, c := false, &s.choice
	edit := func() error {
		if err := s.editChoice(ctx, c); err != nil {
			return err
		}
		held.shows, held.hasIDs, held.finishes = held.shows || c.Shows(), held.hasIDs || !c.IDs.IsEmpty() && !c.repeats, held.finishes || c.Finish != ""
		opening := c.role && s.call.sofar != nil || !c.role && c.PromptIDs.IsSet() && s.call.hidesPromptIDs()
		held.needless = (opening || c.repeats) && held == content{}
		s.choices, changed = c.Append(append(s.choices, ',')), changed || c.Edited()
		return nil
	}
	// Nearly every chunk has one choice, whose end then need not be searched for first.
	if choices := s.chunk.Get("choices"); strings.HasPrefix(string(choices), "[{") && c.load(choices[1:len(choices)-1]) == nil {
		err = edit()
	} else {
		for value := range choices.Elements() {
			if err = c.load(value); err == nil {
				err = edit()
			}
			if err != nil {
				break
			}
		}
	}
	if err != nil {
		return held, err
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
	s.count(c)
	if call.sofar != nil {
		if err := s.splice(ctx, c); err != nil {
			return err
		}
	}
	if !c.repeats || c.Shows() {
		call.cachePiece(&c.Piece)
	}
	if call.Request.Resumable {
		if c.index != 0 {
			c.Opaque = "several sequences"
		} else if s.running && !call.recordsIDs && c.Text != "" {
			s.out.delta = resume.AppendTokens(s.out.delta, s.output)
		}
		s.out.delta = resume.AppendPiece(s.out.delta, &c.Piece)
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

// splice leaves in the choice only what the client lacks.
func (s *chunkStream) splice(ctx context.Context, c *choice) error {
	piece, continuation, seenIDs := c.Piece, s.call.continuation, 0
	if continuation != nil {
		if c.index != 0 {
			return resume.ErrWrongWay
		}
		if c.repeats = continuation.Behind(); c.repeats {
			s.call.OnOutput() // the engine is at work, although the client gets nothing
		}
		var err error
		if seenIDs, err = continuation.Splice(ctx, &piece); err != nil {
			return err
		}
	}
	if c.store(s.call.Route.Dialect, piece); seenIDs > 0 && (seenIDs < c.IDs.Len() || c.Shows() || c.Finish != "") {
		if c.repeats = false; !c.dropSeenTokens(seenIDs) {
			return resume.ErrWrongWay
		}
	}
	return nil
}

// follow keeps track of which choices are unfinished.
func (s *chunkStream) follow(c *choice) {
	switch at := slices.Index(s.open, c.index); {
	case c.Finish != "":
		s.report.Sequences++
		s.report.FinishReason = strings.Clone(c.Finish)
		s.ending.Finish, s.ending.StopString = s.report.FinishReason, strings.Clone(c.StopString)
		if at >= 0 {
			s.open = slices.Delete(s.open, at, at+1)
		}
	case at < 0:
		s.open = append(s.open, c.index)
	}
}
