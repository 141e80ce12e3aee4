package llamacpp

import (
	"context"
	"errors"
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

// settings are the flags that shape every answer, and that /props does not tell.
type settings struct {
	budget   int  // --n-predict, which is negative for no budget
	hasStops bool // --reverse-prompt
	// all has each setting under the name of its request field.
	all jsonedit.Value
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
	reply, err := l.client.Fetch(ctx, "/completion", []byte(`{"prompt":[[]],"response_fields":["generation_settings"]}`))
	if _, answered := errors.AsType[*engine.StatusError](err); err != nil && !answered {
		return
	}
	all := jsonedit.Value(reply).Get("generation_settings")
	told := settings{all: all, budget: -1, hasStops: err != nil || !all.Get("stop").IsEmpty(), budgets: map[protocol.Dialect]int{protocol.DialectMessages: messagesBudget}}
	if budget, _ := all.Get("n_predict").Int(); budget > 0 {
		told.budget = budget
		for _, dialect := range []protocol.Dialect{protocol.DialectChat, protocol.DialectCompletion, protocol.DialectResponses} {
			told.budgets[dialect] = budget
		}
	}
	l.told.Store(&told)
}
