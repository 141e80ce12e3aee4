package probe

import (
	"context"
	"slices"
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

const trialTimeout = 30 * time.Second

// trials are the smallest requests that make each kind of model run.
var trials = []struct{ path, body string }{
	{"/v1/completions", `{"prompt":"Hello","max_tokens":1}`},
	{"/v1/chat/completions", `{"messages":[{"role":"user","content":"Hello"}],"max_tokens":1}`},
	{"/v1/embeddings", `{"input":"Hello"}`},
	{"/v1/rerank", `{"query":"Hello","documents":["Hello"]}`},
	{"/classify", `{"input":"Hello"}`},
}

// awaitRecovery ends a stall when the engine does real work again: its probes may
// have passed all along. One that takes none of the trials has to be restarted.
func (p *Prober) awaitRecovery(ctx context.Context) {
	wasDown := false
	for pause(ctx, readyInterval, nil) && slices.Contains(p.monitor.Probers(), p) {
		if seen, _ := p.monitor.snapshot(); seen.State != protocol.StateReady {
			wasDown = true
			continue
		}
		if worked, testable := try(ctx, p.Engine()); worked || !testable && wasDown {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.stall, p.clock = nil, stallClock{}
			p.publish()
			return
		}
	}
}

func try(ctx context.Context, seen *Engine) (worked, testable bool) {
	ctx, cancel := context.WithTimeout(ctx, trialTimeout)
	defer cancel()
	for _, trial := range trials {
		route, _, _ := protocol.FindRoute(trial.path)
		body, err := jsonedit.Parse([]byte(trial.body))
		if err != nil || !slices.Contains(seen.Adapter.Traits().Routes, trial.path) {
			continue
		}
		body.Set("model", jsonedit.String(seen.Catalog.Models[0].ID))
		reply, err := engine.Ask(ctx, seen.Adapter, engine.Request{Route: route, Target: trial.path, JSON: body})
		if engine.IsRefusal(err) || engine.IsMissing(err) {
			continue
		}
		finish := reply.Get("choices").First().Get("finish_reason").Text()
		return err == nil && (!route.Dialect.Generates() || finish == "length" || finish == "stop"), true
	}
	return false, false
}
