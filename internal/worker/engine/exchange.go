package engine

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/sse"
)

// Send passes a client's request on as it is. An answer other than 2xx is a *StatusError.
func (c *Client) Send(ctx context.Context, request Request) (Call, error) {
	body := request.Raw
	if request.JSON != nil {
		body = request.JSON.Bytes()
	}
	response, err := c.Do(ctx, request.Route.Method, request.Target, request.Headers, body)
	if err != nil {
		return nil, err
	}
	if response.StatusCode/100 == 2 {
		e := newExchange(ctx, response)
		// The lines of a route that we do not know may be anything, so it is relayed whole.
		if e.hasType(protocol.LinesType) && !request.Route.Unlisted {
			e.lines = bufio.NewScanner(e.body)
			e.lines.Buffer(nil, protocol.MaxReply)
		}
		return e, nil
	}
	defer func() { _ = response.Body.Close() }()
	if body, err = readBody(ctx, response); err != nil {
		return nil, err
	}
	return nil, &StatusError{Path: request.Route.Path, Status: response.StatusCode, Headers: clientHeaders(response.Header), Body: body}
}

// exchange is the Call of an HTTP response.
type exchange struct {
	response *http.Response
	body     *meteredReader
	// A stream has one of events and lines, and a whole reply neither.
	events *sse.Reader
	lines  *bufio.Scanner
	event  Event
	ended  bool
}

// NewCall reads a response until ctx ends. Closing the call closes its body.
func NewCall(ctx context.Context, response *http.Response) Call { return newExchange(ctx, response) }

func newExchange(ctx context.Context, response *http.Response) *exchange {
	e := &exchange{response: response, body: &meteredReader{ctx: ctx, source: response.Body}}
	if e.hasType(sse.ContentType) {
		e.events = sse.NewReader(e.body, protocol.MaxReply)
	}
	return e
}

func (e *exchange) hasType(mediaType string) bool {
	return strings.HasPrefix(e.response.Header.Get("Content-Type"), mediaType)
}

func (e *exchange) Head() Head {
	if e.events != nil || e.lines != nil {
		return Head{Status: e.response.StatusCode, Streamed: true, Lines: e.lines != nil}
	}
	return Head{Status: e.response.StatusCode, Headers: clientHeaders(e.response.Header)}
}

func (*exchange) Figures() Figures { return Figures{} }

func (e *exchange) Close() { _ = e.response.Body.Close() }

func (e *exchange) Next() (*Event, error) {
	if e.ended {
		return nil, io.EOF
	}
	if e.lines != nil {
		return e.readLine()
	}
	if e.events == nil {
		e.ended = true
		return e.readReply()
	}
	event, err := e.events.Next()
	e.body.reset()
	switch {
	case err != nil:
		return nil, err
	case string(event.Data) == sse.Done:
		e.ended, e.event.Kind, e.event.JSON, e.event.raw = true, EventDone, nil, []byte(sse.Done)
		e.awaitEndOfBody()
	default:
		e.event.Name = event.Name
		e.event.read(event.Data)
	}
	return &e.event, nil
}

var errInvalidJSON = errors.New("its reply is not valid JSON")

func (e *exchange) readLine() (*Event, error) {
	for e.lines.Scan() {
		e.body.reset()
		if line := bytes.TrimSpace(e.lines.Bytes()); len(line) > 0 {
			if e.event.read(line); e.event.JSON == nil {
				return nil, fmt.Errorf("%w: %.100q", cmp.Or(e.lines.Err(), errInvalidJSON), line)
			}
			return &e.event, nil
		}
	}
	return nil, cmp.Or(e.lines.Err(), io.EOF)
}

func (e *exchange) readReply() (*Event, error) {
	body, err := readBody(e.body.ctx, e.response)
	if err != nil {
		return nil, err
	}
	if e.hasType("application/octet-stream") {
		e.event.Kind, e.event.raw = EventBinary, body
	} else if e.event.read(body); e.event.Kind == EventText && len(body) > 0 && e.hasType("application/json") && !json.Valid(body) {
		return nil, fmt.Errorf("%w: %.100q", errInvalidJSON, body)
	}
	return &e.event, nil
}

// awaitEndOfBody briefly waits for the end of the HTTP reply, without which its
// connection cannot be used again.
func (e *exchange) awaitEndOfBody() {
	giveUp := time.AfterFunc(20*time.Millisecond, e.Close)
	defer giveUp.Stop()
	_, _ = io.Copy(io.Discard, e.response.Body)
}

// isOwnHeader reports the headers that are about the connection to the engine, and those
// that the router sets for the fleet as a whole.
func isOwnHeader(name string) bool {
	switch name {
	case "Connection", "Keep-Alive", "Transfer-Encoding", "Trailer", "Upgrade", "Content-Length", "Date", "Server", "Vary", "Alt-Svc",
		"Set-Cookie", "Strict-Transport-Security", "Www-Authenticate", "X-Request-Id":
		return true
	}
	return strings.HasPrefix(name, "Proxy-") || strings.HasPrefix(name, "Access-Control-") || strings.HasPrefix(name, "X-Flotilla-")
}

// clientHeaders returns the headers of an engine's reply that its client gets.
func clientHeaders(header http.Header) (kept []protocol.Header) {
	for name, values := range header {
		if !isOwnHeader(name) {
			kept = append(kept, protocol.Header{Name: name, Value: strings.Join(values, ", ")})
		}
	}
	slices.SortFunc(kept, func(a, b protocol.Header) int { return strings.Compare(a.Name, b.Name) })
	return kept
}
