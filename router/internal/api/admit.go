package api

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"time"

	"flotilla/protocol"
	"flotilla/protocol/apierror"
	"flotilla/protocol/jsonedit"
	"flotilla/router/internal/dispatch"
	"flotilla/router/internal/prompt"
)

const (
	maxRequestID = 200
	// maxBodyReserve is how much memory a Content-Length claims before the bytes come.
	maxBodyReserve = 1 << 20
)

// passedHeaders are the client's headers that reach the engine. Its credentials
// are not among them.
var passedHeaders = []string{"X-Session-Id", "X-Vllm-Priority", "Traceparent", "Tracestate"}

// requestID keeps the client's id if it is fit for headers and logs, or makes one.
func requestID(r *http.Request) string {
	id := r.Header.Get("X-Request-Id")
	if id == "" || len(id) > maxRequestID || strings.ContainsFunc(id, func(c rune) bool { return c < ' ' || c > '~' }) {
		return fmt.Sprintf("%016x%016x", rand.Uint64(), rand.Uint64())
	}
	return id
}

// admit reads a request and fixes its model and limit.
func (s *Server) admit(w http.ResponseWriter, r *http.Request, route protocol.Route, id string) (*dispatch.Job, *apierror.Error) {
	arrival := time.Now()
	data, refusal := s.readBody(w, r)
	if refusal != nil {
		return nil, refusal
	}
	body, err := jsonedit.Parse(data)
	if err != nil {
		return nil, apierror.New(http.StatusBadRequest, "The request body is not a JSON object: %v.", err)
	}
	model, refusal := findModel(s.Fleet.View(), body.Get("model"))
	if refusal != nil {
		return nil, refusal
	}
	job := &dispatch.Job{Body: data, Model: model.ID, Demand: prompt.Demand(route.Dialect, body), Arrival: arrival}
	job.Request = protocol.Request{
		ID: id, Method: route.Method, Path: route.Path, Limit: model.Limit,
		Headers:    []protocol.Header{{Name: "X-Request-Id", Value: id}},
		WantsUsage: s.ForceIncludeUsage || body.Get("stream_options").Get("include_usage").Bool(),
	}
	for _, name := range passedHeaders {
		if value := r.Header.Get(name); value != "" {
			job.Request.Headers = append(job.Request.Headers, protocol.Header{Name: name, Value: value})
		}
	}
	return job, nil
}

func (s *Server) readBody(w http.ResponseWriter, r *http.Request) ([]byte, *apierror.Error) {
	var body bytes.Buffer
	var err error
	if r.ContentLength <= s.MaxPayloadSize {
		body.Grow(int(min(max(r.ContentLength, 0), maxBodyReserve)) + bytes.MinRead)
		if _, err = body.ReadFrom(http.MaxBytesReader(w, r.Body, s.MaxPayloadSize)); err == nil {
			return body.Bytes(), nil
		}
	}
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge || err == nil {
		return nil, apierror.New(http.StatusRequestEntityTooLarge,
			"The request body is over the limit of %d bytes, which the router's --max-payload-size sets.", s.MaxPayloadSize)
	}
	return nil, apierror.New(http.StatusBadRequest, "The request body could not be read: %v.", err)
}
