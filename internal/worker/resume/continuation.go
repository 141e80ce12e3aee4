package resume

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"strings"

	"flotilla/internal/protocol/jsonedit"
)

// ErrWrongWay means that the engine's stream does not follow from what the client
// has: it ignored the ids, or went on without the white space that was trimmed.
// No output of it has been relayed, so the next Way can be tried.
var ErrWrongWay = errors.New("the engine did not go on from where the answer stopped")

// Continuation is a request that goes on where a cut answer stopped, and the
// edits that join its stream to what the client has.
type Continuation struct {
	Body *jsonedit.Object
	// PromptTokens and MaxTokens are those of the original request, and Carried is
	// how many output tokens came before Body's.
	PromptTokens, MaxTokens, Carried int
	// Finish is set if the answer needs no further token, and so no engine.
	Finish string

	stopString     string
	covered        string // the output that Body's prompt holds
	expected       []int  // the prompt ids that the engine must confirm
	promptEnd      string // what its prompt must end with, if it was given text and tells its ids
	unsent         string // goes to the client before anything new
	repeated       string // what the engine may generate again, and the client has
	inReasoning    bool
	reasoningField string
	minTokens      int
	stopper        *stopper
	generated      int
	shown          bool         // the engine has given some output
	parser         *parserWatch // nil for a completion, which is not parsed
	detokenize     Detokenizer
}

// AppendStart appends the delta that the continuation starts with.
func (c *Continuation) AppendStart(delta []byte) []byte {
	return appendRecord(delta, tagAttempt, string(binary.AppendUvarint(nil, uint64(c.PromptTokens)))+c.covered)
}

// Tokens returns the output tokens of the whole answer so far.
func (c *Continuation) Tokens() int { return c.Carried + c.generated }

// Closing returns the last piece of an answer that needs no engine. It is false
// if the client has that already.
func (c *Continuation) Closing(state *State) (Piece, bool) {
	piece := Piece{Finish: c.Finish, StopString: c.stopString}
	c.addUnsent(&piece)
	return piece, state.finish == ""
}

// Splice edits the next piece of the engine's stream. If it sets StopString, the
// answer is over and the engine must be stopped.
func (c *Continuation) Splice(ctx context.Context, piece *Piece) error {
	hasText := piece.Text != "" || piece.Reasoning != "" || piece.Opaque != ""
	if piece.PromptIDs.IsSet() || hasText || piece.Finish != "" {
		if err := c.checkPrompt(ctx, piece.PromptIDs); err != nil {
			return err
		}
	}
	if c.parser != nil {
		if err := c.parser.see(ctx, piece); err != nil {
			return err
		}
	}
	tokens := piece.IDs.Len()
	if hasText {
		c.shown, tokens = true, max(tokens, 1)
	}
	if c.generated += tokens; !hasText && piece.Finish == "" {
		return nil
	}
	if err := c.dropRepeated(piece); err != nil || c.repeated != "" {
		return err
	}
	if c.stopper != nil {
		if piece.Text, piece.StopString = c.stopper.feed(piece.Text, c.Tokens() > c.minTokens); piece.StopString != "" {
			piece.Finish = "stop"
		} else if piece.Finish != "" {
			piece.Text += c.stopper.flush()
		}
	}
	c.addUnsent(piece)
	return nil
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

// CheckCount returns an error if the engine has stopped with no output after generating that many
// tokens. Where it tells no ids, nothing else shows that its parser has swallowed the answer.
func (c *Continuation) CheckCount(finish string, completionTokens int) error {
	const unseen = 3 // white space, a closing tag and the last token
	if c.parser != nil && c.parser.decoder == nil && !c.shown && finish == "stop" && c.parser.stops.longest == 0 && completionTokens-c.Carried > unseen {
		return errParserLost
	}
	return nil
}

func (c *Continuation) dropRepeated(piece *Piece) error {
	text, movedOn := &piece.Text, piece.Finish != "" || piece.Opaque != ""
	if c.inReasoning {
		text, movedOn = &piece.Reasoning, movedOn || piece.Text != ""
	}
	size := min(len(c.repeated), len(*text))
	if c.repeated[:size] != (*text)[:size] || size < len(c.repeated) && movedOn {
		return ErrWrongWay
	}
	c.repeated, *text = c.repeated[size:], (*text)[size:]
	return nil
}

func (c *Continuation) addUnsent(piece *Piece) {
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
	completion := c.Tokens()
	if own, ok := usage.Get("completion_tokens").Int(); ok {
		completion = c.Carried + own
	}
	details := usage.Get("prompt_tokens_details")
	for _, name := range []string{"cached_tokens", "created_cache_tokens"} {
		if tokens, _ := details.Get(name).Int(); tokens > c.PromptTokens {
			details = details.With(name, jsonedit.Int(c.PromptTokens))
		}
	}
	// How many of the carried tokens were reasoning is not known.
	if c.reasoningField != "" && usage.Get("completion_tokens_details").IsSet() {
		usage = usage.With("completion_tokens_details", jsonedit.Null)
	}
	return usage.With("prompt_tokens", jsonedit.Int(c.PromptTokens)).With("total_tokens", jsonedit.Int(c.PromptTokens+completion)).
		With("completion_tokens", jsonedit.Int(completion)).With("prompt_tokens_details", details)
}
