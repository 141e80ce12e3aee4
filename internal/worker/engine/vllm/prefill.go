package vllm

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/apierror"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

const (
	transferField            = "kv_transfer_params"
	chatPath, completionPath = "/v1/chat/completions", "/v1/completions"
)

// ticket is what goes from the adapter that has prefilled to the one that decodes.
type ticket struct {
	params jsonedit.Value // the engine's kv_transfer_params
	ids    jsonedit.Value // the prompt's tokens, whose cache they lead to
	usage  jsonedit.Value
	// The blocks are held for lease at the least, which has begun no sooner than delay after the prefill was asked for.
	lease, delay time.Duration
}

func (t ticket) encode() []byte {
	body := jsonedit.NewObject()
	body.Set("params", t.params)
	body.Set("ids", t.ids)
	body.Set("usage", t.usage)
	body.Set("lease_ms", jsonedit.Int(int(t.lease.Milliseconds())))
	body.Set("delay_ms", jsonedit.Int(int(t.delay.Milliseconds())))
	return body.Bytes()
}

func decodeTicket(data []byte) (_ ticket, valid bool) {
	body, err := jsonedit.Parse(data)
	if err != nil {
		return ticket{}, false
	}
	read := func(name string) time.Duration { return time.Duration(engine.Count(body.Get(name))) * time.Millisecond }
	t := ticket{params: body.Get("params"), ids: body.Get("ids"), usage: body.Get("usage"), lease: read("lease_ms"), delay: read("delay_ms")}
	return t, isTicket(t.params)
}

// prefill is the engine.Transfer's. The request is a chat or a completion with one prompt.
func (v *adapter) prefill(ctx context.Context, request engine.Request) (engine.Ticket, error) {
	arrived := time.Now()
	lease := v.connector.lease
	select {
	case <-lease.usable:
	case <-ctx.Done():
		return engine.Ticket{}, ctx.Err()
	}
	if lease.get() == 0 {
		return engine.Ticket{}, engine.Refusal(apierror.New(http.StatusServiceUnavailable, "The worker could not measure how long its engine holds a prompt's cache."))
	}
	body := request.JSON.Clone()
	for _, field := range []string{"stream", "stream_options", "max_completion_tokens", "min_tokens", "logprobs", "top_logprobs", "include_reasoning"} {
		body.Delete(field)
	}
	body.Set("max_tokens", "1")
	body.Set("return_token_ids", jsonedit.True)
	body.Set(transferField, body.Get(transferField).With("do_remote_decode", jsonedit.True))
	request.JSON = body
	waited := time.Since(arrived)
	answer, err := v.Send(ctx, request)
	if err != nil {
		return engine.Ticket{}, err
	}
	defer answer.Close()
	event, err := answer.Next()
	if err != nil {
		return engine.Ticket{}, err
	}
	reply := cmp.Or(event.JSON, jsonedit.NewObject())
	t := ticket{params: reply.Get(transferField), ids: reply.Get("prompt_token_ids"), usage: reply.Get("usage")}
	if request.Route.Dialect == protocol.DialectCompletion {
		t.ids = reply.Get("choices").First().Get("prompt_token_ids")
	}
	if !isTicket(t.params) { // as when it was aborted
		return engine.Ticket{}, engine.Refusal(apierror.New(http.StatusServiceUnavailable, "The engine has not kept the prompt's cache."))
	}
	// The lease begins after the engine's queue. Any later time that it tells may come after a freeze.
	figures := answer.Figures()
	t.lease, t.delay = lease.get(), waited+*cmp.Or(figures.Timing.Queue, new(time.Duration))
	return engine.Ticket{Body: t.encode(), Usage: engine.OpenAIUsage(t.usage), Figures: figures, Lease: t.lease}, nil
}
