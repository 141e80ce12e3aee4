package plain

import (
	"bytes"
	"context"
	"errors"
	"net/http"

	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

// settleSalt leaves a request its salt only where that keeps keys apart, since a strict server
// refuses a field that it does not know. It refuses the request if the server would ignore the salt.
func (p *adapter) settleSalt(ctx context.Context, request *engine.Request) error {
	if !request.OtherSalts || !request.Route.RunsModel() {
		request.CacheSalt = ""
		return nil
	}
	if p.readsSalt.Load() == nil {
		// A server that reads the field refuses one that is no string, by name.
		probe := jsonedit.Value(`{"messages":[{"role":"user","content":"a"}],"max_tokens":1,"cache_salt":[0]}`).With("model", jsonedit.String(p.model))
		_, err := p.client.Fetch(ctx, "/v1/chat/completions", []byte(probe))
		refusal, answered := errors.AsType[*engine.StatusError](err)
		if err != nil && !engine.IsRefusal(err) || answered && refusal.Status == http.StatusTooManyRequests {
			return err
		}
		p.readsSalt.Store(new(answered && bytes.Contains(refusal.Body, []byte("cache_salt"))))
	}
	if !*p.readsSalt.Load() {
		return engine.NoSalt("this server", request.Route.Path, "Use an engine that has a cache salt")
	}
	return nil
}
