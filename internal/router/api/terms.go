package api

import (
	"net/http"
	"slices"
	"strconv"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/apierror"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/router/access"
	"flotilla/internal/router/dispatch"
)

// applyTerms holds a request to the terms of its key.
func applyTerms(job *dispatch.Job, key *access.Key) *apierror.Error {
	if key.BestPriority != nil {
		capPriority(job, *key.BestPriority)
	}
	if dialect := job.Route.Dialect; key.CacheSalt != "" && (dialect.Generates() || dialect == protocol.DialectPooling) {
		job.Fields.Set("cache_salt", jsonedit.String(key.CacheSalt))
	}
	if !job.IsJSON || !job.Fields.Edited() {
		return nil
	}
	// An engine that took the first of two equal keys would see the client's value.
	job.Fields.DropShadowed()
	job.Body = job.Fields.Bytes()
	if err := job.Fields.Reset(job.Body); err != nil { // so that the old body is not kept too
		return notAnObject(err)
	}
	return nil
}

// capPriority caps what the router's queue and the engine's scheduler read. The body
// gets a priority that it did not have only where neither the header nor its absence
// would do, since an engine without priorities may refuse one.
func capPriority(job *dispatch.Job, best int) {
	job.Priority = max(job.Priority, best)
	job.Request.Headers = append(
		slices.DeleteFunc(job.Request.Headers, func(h protocol.Header) bool { return h.Name == priorityHeader }),
		protocol.Header{Name: priorityHeader, Value: strconv.Itoa(job.Priority)})
	if job.Fields.Get("priority").IsSet() || job.Route.Dialect == protocol.DialectVLLMGenerate {
		job.Fields.Set("priority", jsonedit.Int(job.Priority))
	}
}

// checkResponseID keeps a client from choosing the id of a stored response where
// that would get round its ownership.
func checkResponseID(job *dispatch.Job) *apierror.Error {
	id := job.Fields.Get("request_id")
	if id.IsSet() && job.Request.Owner != "" || protocol.ResponseID(id.Text()).NamesHolder() {
		return apierror.New(http.StatusBadRequest, "The id of this response is the router's to choose, since it says who may read it. Leave `request_id` out.").About("request_id")
	}
	return nil
}
