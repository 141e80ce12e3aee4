package assemble

import (
	"cmp"

	"flotilla/internal/protocol/jsonedit"
)

// response builds the reply of /v1/responses, which the last event holds whole.
type response struct {
	final jsonedit.Value
}

func (r *response) size() int { return len(r.final) }

func (r *response) add(event jsonedit.Value) {
	switch event.Get("type").Text() {
	case "response.completed", "response.incomplete":
		r.final = event.Get("response")
	}
}

func (r *response) reply() jsonedit.Value {
	if r.final == "" {
		return ""
	}
	// The server stamps both times as it writes the response.
	return r.final.With("completed_at", cmp.Or(r.final.Get("completed_at"), r.final.Get("created_at")))
}
