package vllm

import (
	"context"
	"errors"
	"time"

	"flotilla/internal/worker/engine"
)

// preemptionCounter rises with the first token that a preempted request gets afterwards.
const preemptionCounter = "vllm:num_preemptions_total"

var errPreempted = errors.New("it may have preempted the answer, and gone on from blocks that were fetched too late")

// readPreemptions counts those of all ranks, since they share an epoch.
func (v *adapter) readPreemptions(ctx context.Context) (int, error) {
	found, err := engine.ScrapeAt(ctx, v.client, v.loadPage, []string{preemptionCounter})
	if err == nil && len(found) == 0 {
		err = errors.New("/metrics lacks " + preemptionCounter)
	}
	return int(found.Sum(preemptionCounter)), err
}

// doubtOfStream is for a stream that is about to begin. One that is preempted reads the prefix cache again, so
// once its epoch is doubted, its tokens count only while the engine preempts nobody. The router resumes it otherwise.
func (c *connector) doubtOfStream(e *epoch) engine.Doubt {
	return engine.Doubt{Alarm: &c.preemptions, Quiet: int(c.preempted.Load()), Holds: func() bool { return !e.isSound(time.Now()) }, Err: errPreempted}
}
