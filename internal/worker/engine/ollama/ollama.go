// Package ollama speaks to Ollama, through its OpenAI routes where they will do.
package ollama

import (
	"context"
	"net/http"
	"sync/atomic"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/apierror"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

// Kind is Ollama.
var Kind = engine.Kind{Detect: detect, Programs: programs}

// adapter speaks to a server that loads each of its models when it is asked for.
type adapter struct {
	engine.Unsteered
	engine.NoHiddenDefaults
	client      *engine.Client
	statedLimit int
	traits      engine.Traits
	turns       *turns
	library     atomic.Pointer[library]
}

// controlRoutes change which models there are, or which are loaded.
var controlRoutes = []string{"/api/pull", "/api/push", "/api/create", "/api/copy", "/api/delete", "/api/blobs", "/api/me", "/api/signout", "/api/user"}

func detect(ctx context.Context, server engine.Server) (engine.Adapter, error) {
	version, err := readVersion(ctx, server.Client)
	if engine.IsUnreachable(err) {
		return nil, err
	} else if version == "" {
		return nil, nil
	}
	o := &adapter{Unsteered: engine.Unsteered{Name: "Ollama"}, client: server.Client, statedLimit: server.StatedLimit, traits: engine.Traits{
		Name: "ollama", Version: version, ControlRoutes: controlRoutes, TruncatesSilently: true, NegativeBudgetIsEndless: true,
	}}
	// Calls may still be running on an earlier adapter, and share the cache with those of this one.
	kept, _ := server.Client.Kept().LoadOrStore("ollama", newTurns(o.unloadAll))
	o.turns = kept.(*turns)
	if _, err := o.Catalog(ctx); err != nil {
		return nil, err
	}
	// A GET runs nothing, and is answered with 405 where the route exists.
	for _, path := range []string{"/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages", "/v1/embeddings", "/v1/audio/transcriptions"} {
		if _, err := server.Client.Fetch(ctx, path, nil); !engine.IsRefusal(err) {
			return nil, err
		} else if !engine.IsMissing(err) {
			o.traits.Routes = append(o.traits.Routes, path)
		}
	}
	return o, nil
}

func readVersion(ctx context.Context, client *engine.Client) (string, error) {
	reply, err := engine.FetchJSON[struct{ Version string }](ctx, client, "/api/version", nil)
	return reply.Version, err
}

func (o *adapter) Traits() engine.Traits { return o.traits }

func (o *adapter) Health(ctx context.Context) error {
	_, err := readVersion(ctx, o.client)
	return err
}

func (*adapter) Load(context.Context) (*engine.Load, error) { return nil, nil }

func (o *adapter) Send(ctx context.Context, request engine.Request) (engine.Call, error) {
	leave, err := o.turns.take(ctx, request)
	if err != nil {
		return nil, err
	}
	answer, err := o.send(ctx, request)
	if err != nil {
		leave()
		return nil, err
	}
	return turnCall{answer, leave}, nil
}

func (o *adapter) send(ctx context.Context, request engine.Request) (engine.Call, error) {
	if request.JSON == nil {
		return o.client.Send(ctx, request)
	}
	body := o.named(request.JSON)
	dialect, budgetField := request.Route.Dialect, "max_tokens"
	switch budget := body.Get("max_completion_tokens"); {
	case dialect == protocol.DialectChat && budget.IsSet():
		body.Set(budgetField, budget) // the only one that it reads
	case dialect == protocol.DialectResponses:
		budgetField = "max_output_tokens"
	case dialect == protocol.DialectPooling:
		if err := o.checkInput(ctx, body); err != nil {
			return nil, err
		}
	}
	budget, bounded := body.Get(budgetField).Int()
	if bounded && budget == 0 { // to Ollama that is no budget at all
		return nil, engine.Refusal(apierror.New(http.StatusBadRequest, "The output budget must be at least 1 token.").About(budgetField))
	}
	request.JSON = body
	answer, err := o.client.Send(ctx, request)
	if err == nil && dialect == protocol.DialectResponses && budget > 0 {
		answer = engine.MarkCutShort(answer, budget)
	}
	return answer, err
}

// Stateful always names the prompt: Ollama puts even a completion's through the template,
// so no request says "go on from here".
func (*adapter) Stateful(protocol.Dialect, *jsonedit.Object, string) string { return "prompt" }

func (*adapter) SetPromptIDs(protocol.Dialect, *jsonedit.Object, jsonedit.Value) error {
	return engine.ErrTakesNoIDs
}

// named returns a copy of the request that names its model, as Ollama requires.
func (o *adapter) named(request *jsonedit.Object) *jsonedit.Object {
	request = request.Clone()
	if request.Get("model").IsEmpty() {
		request.Set("model", jsonedit.String(o.library.Load().catalog.Models[0].ID))
	}
	return request
}
