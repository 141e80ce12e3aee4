package relay

import (
	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/resume"
)

// choice is one element of a chunk's `choices`.
type choice struct {
	jsonedit.Object
	resume.Piece
	index int
	role  bool // it announces the speaker
}

// load reads a choice, reusing c's memory.
func (c *choice) load(value jsonedit.Value) error {
	if err := c.Load(value); err != nil {
		return err
	}
	c.index, _ = c.Get("index").Int()
	c.role = false
	c.Piece = resume.Piece{Text: c.Get("text").Text(), Finish: c.Get("finish_reason").Text(), IDs: c.Get("token_ids"), PromptIDs: c.Get("prompt_token_ids")}
	for name, part := range c.Get("delta").Members() {
		switch {
		case part.IsEmpty():
		case name == "role":
			c.role = true
		case name == "content" && part.IsString():
			c.Text = part.Text()
		case name == "reasoning" || name == "reasoning_content":
			c.Reasoning, c.ReasoningField = part.Text(), name
		default:
			c.Opaque = name
		}
	}
	return nil
}

// shows reports whether the choice holds output that a person would see.
func (c *choice) shows() bool { return c.Text != "" || c.Reasoning != "" || c.Opaque != "" }

// store writes a piece that was edited back into the choice.
func (c *choice) store(dialect protocol.Dialect, piece resume.Piece) {
	delta := c.Get("delta")
	if piece.Text != c.Text {
		if dialect == protocol.DialectChat {
			delta = delta.With("content", jsonedit.String(piece.Text))
		} else {
			c.Set("text", jsonedit.String(piece.Text))
		}
	}
	if piece.Reasoning != c.Reasoning {
		delta = delta.With(piece.ReasoningField, jsonedit.String(piece.Reasoning))
	}
	if c.role {
		delta = delta.With("role", "")
	}
	c.Set("delta", delta)
	if piece.Finish != c.Finish {
		c.Set("finish_reason", jsonedit.String(piece.Finish))
	}
	if piece.StopString != "" {
		c.Set("stop_reason", jsonedit.String(piece.StopString))
	}
	c.Piece = piece
}

// label makes a reply or chunk part of the answer that the client asked for.
func (c *Call) label(reply *jsonedit.Object) {
	if part := c.Request.Part; part != nil {
		reply.Set("id", jsonedit.String(part.ReplyID))
		reply.Set("created", jsonedit.Int(int(part.Created)))
	}
	if c.sofar != nil {
		for name, value := range c.sofar.Head.Members() {
			reply.Set(name, value)
		}
	}
}
