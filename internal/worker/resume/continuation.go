package resume

import (
	"context"
	"encoding/binary"
	"slices"
	"strings"

	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/answer"
)

// Continuation is a request that goes on where a cut answer stopped, and the
// edits that join its stream to what the client has.
type Continuation struct {
	Body *jsonedit.Object
	// Fitted says that Body's budget is within the limit already.
	Fitted bool
	// PromptTokens are those of the original request, or 0 if Body has that same prompt and nobody has counted it.
	PromptTokens int
	// Held is how many output tokens the engine takes for prompt, and Prefilled how many more it does not generate.
	Held, Prefilled int
	// Finish is set if the answer needs no further token, and so no engine.
	Finish string

	splicer splicer
	whole   output // all that the client has, with what this continuation has added
	demands demands
	// reasoningField is the name under which the client has had reasoning, if it has.
	reasoningField string
	// owedIDs is what the stream has yet to repeat of the tokens, if the client sees those.
	owedIDs []int

	covered   string // the output that Body's prompt holds
	expected  []int  // the prompt ids that the engine must confirm
	promptEnd string // what its prompt must end with, if it was given text and tells its ids
	generated int
	shown     bool // the engine has given some output

	// The rest is for an answer that has become part of the prompt, where the engine's parser and stop strings do not see it.
	unsent      string // goes to the client before anything new
	inReasoning bool
	stopString  string
	minTokens   int
	stopper     *stopper
	parser      *parserWatch // nil for a completion, which is not parsed
	detokenize  Detokenizer
}

// expectAgain has the engine generate the end of the reasoning or the text again.
func (c *Continuation) expectAgain(end string) {
	if c.inReasoning {
		c.splicer.owed.Reasoning = end
	} else {
		c.splicer.owed.Text = end
	}
}

// AppendStart appends the delta that the continuation starts with.
func (c *Continuation) AppendStart(delta []byte) []byte {
	return appendRecord(delta, tagAttempt, string(binary.AppendUvarint(nil, uint64(c.PromptTokens)))+c.covered)
}

// Behind reports whether the stream is still repeating what the client has.
func (c *Continuation) Behind() bool { return c.splicer.behind() || len(c.owedIDs) > 0 }

// Closing returns the last piece of an answer that needs no engine.
func (c *Continuation) Closing() answer.Piece {
	piece := answer.Piece{Finish: c.Finish, StopString: c.stopString}
	c.addUnsent(&piece)
	return piece
}

// StoppedItself reports whether the worker has found a stop string. The answer is then over, and the engine must be stopped.
func (c *Continuation) StoppedItself() bool { return c.stopString != "" }

// Splice edits the next piece of the engine's stream. It leaves the ids as they are, and returns how many
// of the first the client has seen already.
func (c *Continuation) Splice(ctx context.Context, piece *answer.Piece) (seenIDs int, err error) {
	shows, hasCalls := piece.Shows(), len(piece.Calls) > 0
	if piece.Reasoning != "" && c.reasoningField != "" {
		piece.ReasoningField = c.reasoningField // engines name it differently, and a client reads one name
	}
	if piece.PromptIDs.IsSet() || shows || piece.Finish != "" {
		if err := c.checkPrompt(ctx, piece.PromptIDs); err != nil {
			return 0, err
		}
	}
	if c.parser != nil {
		if err := c.parser.see(ctx, piece); err != nil {
			return 0, err
		}
	}
	tokens := piece.IDs.Len()
	if shows {
		c.shown, tokens = true, max(tokens, 1)
	}
	c.generated += tokens
	if len(c.owedIDs) > 0 {
		ids := readIDs(piece.IDs)
		if seenIDs = min(len(ids), len(c.owedIDs)); !slices.Equal(ids[:seenIDs], c.owedIDs[:seenIDs]) {
			return 0, ErrWrongWay
		}
		c.owedIDs = c.owedIDs[seenIDs:]
	}
	if c.stopper != nil {
		c.stopper.noteIDs(piece.IDs)
	}
	if err := c.splicer.splice(piece); err != nil || c.splicer.behind() || !shows && piece.Finish == "" {
		return seenIDs, err
	}
	if len(c.owedIDs) > 0 && (piece.Shows() || piece.Finish != "") {
		return 0, ErrWrongWay
	}
	if err := c.applyStops(ctx, piece); err != nil {
		return 0, err
	}
	if c.addUnsent(piece); !c.whole.add(piece) {
		return 0, unsafe("the engine's tool calls are out of order")
	}
	return seenIDs, c.settleFinish(piece, hasCalls)
}

// checkPrompt confirms, once, that the engine has made the intended prompt of the request.
func (c *Continuation) checkPrompt(ctx context.Context, told jsonedit.Value) (err error) {
	expected, end := c.expected, c.promptEnd
	if expected == nil && end == "" {
		return nil
	}
	c.expected, c.promptEnd = nil, ""
	prompt := readIDs(told)
	if len(prompt) == 0 || expected != nil && !slices.Equal(prompt, expected) {
		return ErrWrongWay
	}
	if end != "" {
		text, err := c.detokenize(ctx, told)
		if err != nil {
			return err
		} else if !strings.HasSuffix(text, end) {
			return ErrWrongWay
		}
	}
	if c.parser != nil {
		c.parser.decoder, err = newDecoder(ctx, c.detokenize, prompt)
	}
	return err
}

func (c *Continuation) applyStops(ctx context.Context, piece *answer.Piece) error {
	if c.stopper == nil {
		return nil
	}
	piece.Text, c.stopString = c.stopper.feed(piece.Text, c.Held+c.generated > c.minTokens)
	if c.stopString == "" {
		if piece.Finish != "" || len(piece.Calls) > 0 {
			piece.Text += c.stopper.flush()
		}
		return nil
	}
	piece.Finish, piece.StopString, piece.Calls = "stop", c.stopString, nil
	// An engine that speculates gives several tokens at once, and drops those after a stop string.
	ids := readIDs(piece.IDs)
	kept, err := c.stopper.tokensUpTo(ctx, c.stopString, len(ids))
	if kept < len(ids) {
		c.generated, piece.IDs = c.generated-(len(ids)-kept), jsonedit.Ints(ids[:kept])
	}
	return err
}

// settleFinish gives the finish reason of an uncut answer, and checks the whole against the request.
func (c *Continuation) settleFinish(piece *answer.Piece, hasCalls bool) error {
	c.demands.sawCall = c.demands.sawCall || hasCalls
	if piece.Finish == "stop" && len(c.whole.calls) > 0 && !c.demands.sawCall && c.demands.tool == "" {
		piece.Finish = "tool_calls" // the calls were all in the prompt
	}
	if piece.StopString != "" || piece.Finish != "stop" && piece.Finish != "tool_calls" {
		return nil
	}
	return c.demands.check(c.whole.answer())
}

// CheckCount returns an error if the engine has stopped with no output after generating that many
// tokens. Where it tells no ids, nothing else shows that its parser has swallowed the answer.
func (c *Continuation) CheckCount(finish string, completionTokens int) error {
	const unseen = 3 // white space, a closing tag and the last token
	if c.parser != nil && c.parser.decoder == nil && !c.shown && finish == "stop" && c.parser.stops.longest == 0 && completionTokens-c.Held > unseen {
		return errParserLost
	}
	return nil
}

func (c *Continuation) addUnsent(piece *answer.Piece) {
	if c.unsent == "" {
		return
	}
	if c.inReasoning {
		piece.Reasoning, piece.ReasoningField = c.unsent+piece.Reasoning, c.reasoningField
	} else {
		piece.Text = c.unsent + piece.Text
	}
	c.unsent = ""
}

// Usage rewrites the engine's usage as that of an answer that was never cut.
func (c *Continuation) Usage(usage jsonedit.Value) jsonedit.Value {
	if c.PromptTokens == 0 {
		return usage
	}
	completion := c.Held + c.generated
	if own, ok := usage.Get("completion_tokens").Int(); ok {
		completion = c.Held + own
	}
	details := usage.Get("prompt_tokens_details")
	// The engine's prompt was longer than the client's, and these two are separate parts of it.
	left := c.PromptTokens
	for _, name := range []string{"cached_tokens", "created_cache_tokens"} {
		tokens, _ := details.Get(name).Int()
		if tokens > left {
			details = details.With(name, jsonedit.Int(left))
		}
		left -= min(max(tokens, 0), left)
	}
	// How many of the held tokens were reasoning is not known.
	if c.Held > 0 && c.reasoningField != "" && usage.Get("completion_tokens_details").IsSet() {
		usage = usage.With("completion_tokens_details", jsonedit.Null)
	}
	return usage.With("prompt_tokens", jsonedit.Int(c.PromptTokens)).With("total_tokens", jsonedit.Int(c.PromptTokens+completion)).
		With("completion_tokens", jsonedit.Int(completion)).With("prompt_tokens_details", details)
}
