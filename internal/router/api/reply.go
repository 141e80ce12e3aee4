package api

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/apierror"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/protocol/sse"
)

// reply writes one answer to a client. The status waits for the first event, so
// that an early failure gets its true status; after it, a failure is an error event.
type reply struct {
	dialect           protocol.Dialect
	keepAliveInterval time.Duration // 0 for none

	// mu keeps the keep-alive timer off the connection while an event is written.
	mu        sync.Mutex
	w         *client
	shortcut  *shortcut // nil if there is none
	flushed   bool      // the status is out, and all that was written since
	committed bool      // the status of a stream is out
	lines     bool      // the stream is of protocol.LinesType
	written   bool      // an event was written since the last keep-alive
	keepAlive *time.Timer
}

// Dispatched implements dispatch.Sink.
func (r *reply) Dispatched(worker string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.committed {
		r.w.Header().Set("X-Flotilla-Worker", worker)
	}
	if r.keepAlive == nil && r.keepAliveInterval > 0 {
		r.keepAlive = time.AfterFunc(r.keepAliveInterval, r.sendKeepAlive)
	}
}

// Event implements dispatch.Sink.
func (r *reply) Event(data []byte, more bool) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(data) == 0 && !r.committed {
		return nil
	}
	r.written = r.written || len(data) > 0
	return r.write(data, !more)
}

// TryEvent implements dispatch.EagerSink.
func (r *reply) TryEvent(data []byte) bool {
	if len(data) == 0 || len(data) > maxShortcut || !r.mu.TryLock() {
		return false
	}
	if r.shortcut == nil || !r.flushed {
		r.mu.Unlock()
		return false
	}
	if r.written = true; r.shortcut.start(data) {
		r.mu.Unlock()
		return true
	}
	// The lock keeps back the next event, and the end of the reply, until this one is out.
	go func() {
		defer r.mu.Unlock()
		r.shortcut.finish()
	}()
	return true
}

func (r *reply) write(data []byte, flush bool) error {
	if !r.committed {
		r.committed = true
		header := r.w.Header()
		header.Set("Content-Type", sse.ContentType+"; charset=utf-8")
		if r.lines = bytes.HasPrefix(data, []byte("{")); r.lines {
			header.Set("Content-Type", protocol.LinesType)
		}
		header.Set("Cache-Control", "no-cache")
		header.Set("X-Accel-Buffering", "no")
	}
	if r.flushed = false; flush {
		err := r.w.writeAndFlush(data)
		r.flushed = err == nil
		return err
	}
	_, err := r.w.Write(data)
	return err
}

// sendKeepAlive keeps proxies from closing a silent stream.
func (r *reply) sendKeepAlive() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.keepAlive == nil || r.lines {
		return
	}
	// A route that we do not know may answer with something other than events.
	known := r.dialect != protocol.DialectOpaque && r.dialect != protocol.DialectUncounted
	if !r.written && (r.committed || known) {
		// No blank line follows: some clients take a block without data for an empty event, and fail on it.
		_ = r.write([]byte(": keep-alive\n"), true) // a failed write ends the request's context
	}
	r.written = false
	r.keepAlive.Reset(r.keepAliveInterval)
}

// stopKeepAlive returns once the timer can no longer write.
func (r *reply) stopKeepAlive() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.keepAlive != nil {
		r.keepAlive.Stop()
		r.keepAlive = nil
	}
}

// finish writes the end of the answer, after stopKeepAlive.
func (r *reply) finish(end *protocol.End) {
	if r.committed && end.Outcome != protocol.OutcomeServed {
		end.Body, end.Done = errorEventData(end.Status, end.Body), false
	}
	// The clients of these two APIs know an error by its type and its event name.
	typed := r.dialect == protocol.DialectMessages || r.dialect == protocol.DialectResponses && r.committed
	if typed && end.Outcome != protocol.OutcomeServed {
		end.Event, end.Body = "error", []byte(jsonedit.Value(end.Body).With("type", `"error"`))
	}
	// A stream can consist of its last event alone.
	if !r.committed && !end.Done && (end.Event == "" || end.Outcome != protocol.OutcomeServed) {
		writeWhole(r.w, end.Status, end.Headers, end.Body)
		return
	}
	events := end.Before
	if r.lines && len(end.Body) > 0 {
		events = []byte(`{"error":` + jsonedit.Value(end.Body).Get("error").Get("message") + "}\n")
	} else if len(end.Body) > 0 {
		events = sse.Event{Name: []byte(end.Event), Data: end.Body}.Append(events)
	}
	// A failed stream has no [DONE], so it cannot pass for a finished one.
	if end.Done {
		events = sse.Event{Data: []byte(sse.Done)}.Append(events)
	}
	_ = r.write(events, false) // a client that has left needs no answer
}

// errorEventData returns an error body in the shape that makes the official SDKs raise it
// from a stream. With no status to go by, they look for an `error` that is not empty.
func errorEventData(status int, body []byte) []byte {
	text := bytes.TrimSpace(body)
	var reply jsonedit.Value
	if json.Valid(text) {
		reply = jsonedit.Value(text)
	}
	if cause := reply.Get("error"); cause.Get("message").Text() != "" {
		if cause.Get("code") == jsonedit.Null { // nothing else would tell a refusal from a failure
			return []byte(reply.With("error", cause.With("code", jsonedit.Int(status))))
		}
		return text
	}
	message := cmp.Or(reply.Get("error").Text(), reply.Get("message").Text(), reply.Get("detail").Text(), string(text), http.StatusText(status))
	return apierror.New(status, "%.2000s", message).About(reply.Get("param").Text()).Body()
}

// connectionHeaders describe the engine's own connection, and not the reply.
var connectionHeaders = []string{"Connection", "Keep-Alive", "Proxy-Authenticate", "Te", "Trailer", "Transfer-Encoding", "Upgrade"}

// addHeaders adds a reply's headers, except where they would undo the router's own.
func addHeaders(to http.Header, headers []protocol.Header) {
	added := http.Header{}
	for _, header := range headers {
		name := http.CanonicalHeaderKey(header.Name)
		if to[name] == nil && !slices.Contains(connectionHeaders, name) && !strings.HasPrefix(name, "Access-Control-") {
			added[name] = append(added[name], header.Value)
		}
	}
	maps.Copy(to, added)
}

func writeWhole(w http.ResponseWriter, status int, headers []protocol.Header, body []byte) {
	addHeaders(w.Header(), headers)
	if (status == http.StatusServiceUnavailable || status == http.StatusTooManyRequests) && w.Header().Get("Retry-After") == "" {
		w.Header().Set("Retry-After", "1")
	}
	if w.Header().Get("Content-Type") == "" {
		w.Header()["Content-Type"] = nil // or net/http would guess one
	}
	// An engine's reply may be HTML that quotes the request.
	if !strings.HasPrefix(w.Header().Get("Content-Type"), "application/json") {
		w.Header().Set("Content-Security-Policy", "sandbox; default-src 'none'")
	}
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	_, _ = w.Write(body) // a client that has left needs no answer
}
