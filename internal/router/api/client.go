package api

import (
	"net/http"
	"sync"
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

	deadline *time.Timer // runs during a write; nil before the first
	mu       sync.Mutex  // guards over
	over     bool        // the client is cut off, or the handler has returned and control may not be used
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
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.timeout > 0 && !c.over && (r.ProtoMajor == 1 || r.Context().Err() == nil) {
		_ = c.control.SetWriteDeadline(time.Now().Add(c.timeout)) // it fails only if writes do too
	}
	c.over = true
}

// extendDeadline uses a timer of our own, since HTTP/2 passes each change of a deadline to another goroutine.
func (c *client) extendDeadline() {
	if c.deadline != nil {
		c.deadline.Reset(c.timeout)
	} else if c.timeout > 0 {
		c.deadline = time.AfterFunc(c.timeout, c.cutOff)
	}
}

func (c *client) clearDeadline() {
	if c.deadline != nil {
		c.deadline.Stop()
	}
}

func (c *client) cutOff() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.over {
		c.over = true
		_ = c.control.SetWriteDeadline(time.Unix(1, 0))
	}
}
