package resume

import (
	"encoding/binary"
	"errors"
	"slices"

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
	unsent         string // goes to the client before anything new
	repeated       string // what the engine may generate again, and the client has
	inReasoning    bool
	reasoningField string
	minTokens      int
	stopper        *stopper
	generated      int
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
func (c *Continuation) Splice(piece *Piece) error {
	hasText := piece.Text != "" || piece.Reasoning != "" || piece.Opaque != ""
	if c.expected != nil && (piece.PromptIDs.IsSet() || hasText || piece.Finish != "") {
		if !sameIDs(piece.PromptIDs, c.expected) {
			return ErrWrongWay
		}
		c.expected = nil
	}
	tokens := piece.IDs.Len()
	if hasText {
		// A parser that has lost its place would put text in the wrong field. Leaving
		// the reasoning takes a token, which has no text.
		if c.generated == 0 && (c.inReasoning && piece.Reasoning == "" && tokens <= 1 || !c.inReasoning && piece.Reasoning != "") {
			return unsafe("the engine's parser did not pick up where the answer stopped")
		}
		tokens = max(tokens, 1)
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

func (c *Continuation) dropRepeated(piece *Piece) error {
	size := min(len(c.repeated), len(piece.Text))
	if c.repeated[:size] != piece.Text[:size] || size < len(c.repeated) && (piece.Finish != "" || piece.Opaque != "") {
		return ErrWrongWay
	}
	c.repeated, piece.Text = c.repeated[size:], piece.Text[size:]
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

func sameIDs(array jsonedit.Value, ids []int) bool {
	var read []int
	for element := range array.Elements() {
		id, _ := element.Int()
		read = append(read, id)
	}
	return slices.Equal(read, ids)
}
