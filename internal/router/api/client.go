package api

import (
	"net/http"
	"sync/atomic"
	"time"
)

// maxWrite is the most that must reach a client within one timeout.
const maxWrite = 64 << 10

// client is a ResponseWriter that gives up on a client that has stopped reading.
// An answer has no total time limit, so each write has a deadline of its own.
type client struct {
	http.ResponseWriter
	control *http.ResponseController
	timeout time.Duration // 0 for none
	moved   atomic.Bool   // the request has made progress since a drain last looked
}

func newClient(w http.ResponseWriter, timeout time.Duration) *client {
	return &client{ResponseWriter: w, control: http.NewResponseController(w), timeout: timeout}
}

func (c *client) Write(data []byte) (written int, err error) {
	defer c.clearDeadline()
	for more := true; more; more = err == nil && written < len(data) {
		c.extendDeadline()
		if written > 0 { // a keep-alive, which is one piece, is no progress
			c.noteProgress()
		}
		var piece int
		piece, err = c.ResponseWriter.Write(data[written:min(written+maxWrite, len(data))])
		written += piece
	}
	return written, err
}

func (c *client) noteProgress() {
	if !c.moved.Load() { // which is cheaper than a store, for each token
		c.moved.Store(true)
	}
}

// writeAndFlush takes one event of a stream.
func (c *client) writeAndFlush(data []byte) error {
	if _, err := c.Write(data); err != nil {
		return err
	}
	c.extendDeadline()
	defer c.clearDeadline()
	return c.control.Flush()
}

// finish bounds what the server writes after the handler. On an HTTP/2 stream that has
// ended, a deadline would keep the stream and its connection in memory until it is due.
func (c *client) finish(r *http.Request) {
	if r.ProtoMajor == 1 || r.Context().Err() == nil {
		c.extendDeadline()
	}
}

func (c *client) extendDeadline() {
	if c.timeout > 0 {
		_ = c.control.SetWriteDeadline(time.Now().Add(c.timeout)) // it fails only if writes do too
	}
}

// clearDeadline is for HTTP/2, which ends a stream at its deadline even between writes.
func (c *client) clearDeadline() {
	if c.timeout > 0 {
		_ = c.control.SetWriteDeadline(time.Time{})
	}
}
