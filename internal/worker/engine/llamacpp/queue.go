package llamacpp

import (
	"context"
	"fmt"

	"flotilla/internal/worker/engine"
)

// The server takes a request from its queue only when a slot is released. One that it then cannot
// start, such as for a token id that the model lacks, releases none, and those behind it wait for good.

// queueIsStuck judges a reading by the one before, which may be nil. ours is the number of our open requests.
func queueIsStuck(now, before *engine.Load, ours int) bool {
	// Without --metrics the queue does not show.
	standsStill := before != nil && before.Running == 0 && before.Progress == now.Progress
	return now.Running == 0 && (now.Waiting > 0 || ours > 0 && standsStill)
}

// restartQueue has each slot take and release a prompt of no tokens, which leaves its cache as it is.
func (l *adapter) restartQueue(ctx context.Context) {
	for slot := range l.slots.each {
		// If this fails, the next reading tries again.
		_, _ = l.client.Fetch(ctx, "/completion", fmt.Appendf(nil, `{"prompt":[[]],"n_predict":0,"id_slot":%d,"response_fields":["stop"]}`, slot))
	}
}
