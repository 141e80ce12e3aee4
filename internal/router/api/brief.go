package api

import (
	"context"
	"io"
	"net/http"
	"time"
)

const (
	// briefTimeout is how long a client gets to take a brief answer, and to finish a refused body.
	briefTimeout = 10 * time.Second
	// maxBriefStreams bounds the brief answers under way on HTTP/2, where one
	// connection can leave a thousand unread.
	maxBriefStreams = 256
)

// answerBriefly gives an answer that holds no share of the memory budget: a refusal,
// or a page of the router's own. It needs no key, so it is bounded in time and number.
func (s *Server) answerBriefly(w *client, r *http.Request, answer func()) {
	w.timeout = briefTimeout
	switch {
	case r.ProtoMajor > 1:
		defer s.briefStreams.Add(-1)
		if s.briefStreams.Add(1) > maxBriefStreams {
			panic(http.ErrAbortHandler) // which resets the stream
		}
		answer()
		_ = w.writeAndFlush(nil) // a client that has left needs no answer
	case r.ContentLength == 0:
		answer()
	default:
		w.Header().Set("Connection", "close")
		_ = w.control.EnableFullDuplex() // else the answer would wait for part of the body
		answer()
		if w.writeAndFlush(nil) == nil {
			s.discardBody(w, r)
		}
	}
}

// discardBody reads what is left of a body that was not needed. Closing a connection
// with unread bytes resets it, and a client that sends its whole body before it reads
// would get that instead of the answer.
func (s *Server) discardBody(w *client, r *http.Request) {
	// These fail only if reads do too.
	_ = w.control.SetReadDeadline(time.Now().Add(briefTimeout))
	interrupted := make(chan struct{})
	stop := context.AfterFunc(s.drained, func() {
		_ = w.control.SetReadDeadline(time.Now())
		close(interrupted)
	})
	_, _ = io.Copy(io.Discard, r.Body) // it ends when the client hangs up
	if !stop() {
		<-interrupted // w must not be used after the handler has returned
	}
}
