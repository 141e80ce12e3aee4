package llamacpp

import (
	"context"
	"errors"
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/engine/llamacpp/messages"
)

// settings are the flags that shape every answer, and that /props does not tell.
type settings struct {
	budget   int  // --n-predict, which is negative for no budget
	hasStops bool // --reverse-prompt
	// budgets has that of each dialect. It is nil until the server has told its settings.
	budgets map[protocol.Dialect]int
}

// settings returns the cautious guess until the server has told them.
func (l *adapter) settings() settings {
	if told := l.told.Load(); told != nil {
		return *told
	}
	return settings{budget: -1, hasStops: true}
}

// learnSettings sends a prompt of no tokens, which is answered with its settings and computes
// nothing. But it needs a free slot, so a server that has none is asked again by readLoad.
func (l *adapter) learnSettings(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	reply, err := engine.FetchJSON[struct {
		Budget int      `json:"generation_settings/n_predict"`
		Stops  []string `json:"generation_settings/stop"`
	}](ctx, l.client, "/completion", []byte(`{"prompt":[[]],"response_fields":["generation_settings/n_predict","generation_settings/stop"]}`))
	if _, answered := errors.AsType[*engine.StatusError](err); err != nil && !answered {
		return
	}
	told := settings{budget: -1, hasStops: err != nil || len(reply.Stops) > 0, budgets: map[protocol.Dialect]int{protocol.DialectMessages: messages.DefaultBudget}}
	if reply.Budget > 0 {
		told.budget = reply.Budget
		for _, dialect := range []protocol.Dialect{protocol.DialectChat, protocol.DialectCompletion, protocol.DialectResponses} {
			told.budgets[dialect] = reply.Budget
		}
	}
	l.told.Store(&told)
}
