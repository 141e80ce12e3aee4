package relay

import "flotilla/internal/worker/answer"

// beginCaching comes before a stream. An engine that continues a cut answer holds its start too.
func (c *Call) beginCaching() {
	if c.turn == nil {
		return
	}
	if c.cached = c.turn.Answer(); c.sofar != nil {
		c.cachePiece(c.sofar.Output())
	}
}

// cachePiece tells the cache of output that the client gets as chunks. Of a translated stream, the
// cache reads the events, as the client does. Those that it has already are written again in silence.
func (c *Call) cachePiece(piece *answer.Piece) {
	if c.cached == nil || c.translation != nil {
		return
	}
	if piece.Reasoning != "" {
		c.cached.Stop()
	}
	c.cached.Text(piece.Text, piece.IDs)
	for _, call := range piece.Calls {
		c.cached.Call(call.Index, call.Name, call.Arguments)
	}
}
