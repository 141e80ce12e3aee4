package api

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"time"

	"flotilla/protocol"
	"flotilla/protocol/apierror"
	"flotilla/protocol/jsonedit"
	"flotilla/router/internal/dispatch"
)

const maxRequestID = 200

// passedHeaders are the client's headers that reach the engine. Its credentials
// are not among them.
var passedHeaders = []string{"X-Session-Id", "X-Vllm-Priority", "Anthropic-Version", "Anthropic-Beta"}

// requestID keeps the client's id if it is fit for headers and logs, or makes one.
func requestID(r *http.Request) string {
	id := r.Header.Get("X-Request-Id")
	if id == "" || len(id) > maxRequestID || strings.ContainsFunc(id, func(c rune) bool { return c < ' ' || c > '~' }) {
		return fmt.Sprintf("%016x%016x", rand.Uint64(), rand.Uint64())
	}
	return id
}

// newJob starts the job of a request. storedID is the {id} of its path.
func newJob(r *http.Request, route protocol.Route, id, storedID string) *dispatch.Job {
	job := &dispatch.Job{Route: route, StoredResponse: storedID, Arrival: time.Now(), Request: protocol.Request{
		ID: id, Method: route.Method, Path: r.URL.Path, Query: r.URL.RawQuery,
	}}
	job.Tenant, job.Session = cmp.Or(r.Header.Get("Authorization"), r.Header.Get("X-Api-Key")), r.Header.Get("X-Session-Id")
	for _, name := range passedHeaders {
		if values := r.Header.Values(name); len(values) > 0 {
			job.Request.Headers = append(job.Request.Headers, protocol.Header{Name: name, Value: strings.Join(values, ",")})
		}
	}
	return job
}

// admit reads the request's body, and what the router needs to know of it.
func (s *Server) admit(w http.ResponseWriter, r *http.Request, job *dispatch.Job) *apierror.Error {
	var refusal *apierror.Error
	if job.Body, refusal = s.readBody(w, r); refusal != nil {
		return refusal
	}
	if job.Fields, refusal = readFields(r, job); refusal != nil {
		return refusal
	}
	job.Streamed = job.Fields.Get("stream").Bool()
	job.Priority, _ = cmp.Or(jsonedit.Value(r.Header.Get("X-Vllm-Priority")), job.Fields.Get("priority")).Int()
	job.Request.WantsUsage = s.ForceIncludeUsage || job.Fields.Get("stream_options").Get("include_usage").Bool()
	if job.Route.Dialect == protocol.DialectResponses {
		job.StoredResponse = job.Fields.Get("previous_response_id").Text()
	}
	return nil
}

// readFields indexes what routing reads of a request, whatever form it came in.
func readFields(r *http.Request, job *dispatch.Job) (*jsonedit.Object, *apierror.Error) {
	contentType := r.Header.Get("Content-Type")
	dialect := job.Route.Dialect
	switch {
	case dialect == protocol.DialectStoredResponse, job.Route.Method == http.MethodGet:
		job.Body = nil
		fields := jsonedit.NewObject()
		if model := r.URL.Query().Get("model"); model != "" {
			fields.Set("model", jsonedit.String(model))
		}
		return fields, nil
	case dialect == protocol.DialectAudio, dialect == protocol.DialectOpaque && strings.HasPrefix(contentType, "multipart/"):
		job.Request.Headers = append(job.Request.Headers, protocol.Header{Name: "Content-Type", Value: contentType})
		return formFields(contentType, job.Body)
	}
	fields, err := jsonedit.Parse(job.Body)
	if err != nil {
		return nil, apierror.New(http.StatusBadRequest, "The request body is not a JSON object: %v.", err)
	}
	return fields, nil
}
