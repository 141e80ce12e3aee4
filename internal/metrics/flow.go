package metrics

import (
	"sync/atomic"
	"time"
)

// flowed counts the tokens of one worker's streams as they pass, without the collector's lock.
type flowed struct{ prompt, output atomic.Uint64 }

// Flow is what has been counted of one sequence while it streamed, over all its attempts.
// It is not safe for concurrent use.
type Flow struct {
	PromptTokens, OutputTokens int
	// Gaps is nil until there is output.
	Gaps *Gaps

	to, promptTo *flowed
	timed        bool // its first token has been counted
}

// Direct has a flow's further tokens counted for this engine. It must come before any.
func (c *Collector) Direct(flow *Flow, engine Engine) {
	flow.to = nil
	if c.update(engine, func(o observer) { flow.to = &o.flowed }); flow.to == nil {
		flow.to = &flowed{}
	}
	flow.promptTo = flow.to
}

// DirectPrompt has a flow's prompt counted for the engine that computed it, until the next Direct.
func (c *Collector) DirectPrompt(flow *Flow, engine Engine) {
	c.update(engine, func(o observer) { flow.promptTo = &o.flowed })
}

// Reach takes the tokens so far, and counts those that are new.
func (f *Flow) Reach(promptTokens, outputTokens int) {
	if promptTokens > f.PromptTokens {
		f.promptTo.prompt.Add(uint64(promptTokens - f.PromptTokens))
		f.PromptTokens = promptTokens
	}
	if outputTokens > f.OutputTokens {
		f.to.output.Add(uint64(outputTokens - f.OutputTokens))
		f.OutputTokens = outputTokens
	}
}

// ObserveFirstToken counts a flow's first token, which came this long after the request's arrival.
func (c *Collector) ObserveFirstToken(flow *Flow, engine Engine, after time.Duration) {
	flow.timed = true
	c.update(engine, func(o observer) { o.time(firstTokenLatency, &after) })
}

// ObserveUnfinished counts what is left of a flow that was cancelled or has failed.
func (c *Collector) ObserveUnfinished(flow *Flow, engine Engine) {
	if flow.Gaps != nil {
		c.update(engine, func(o observer) { o.addGaps(flow.Gaps) })
	}
}

// FlowedOutput returns the output tokens of all flows so far.
func (c *Collector) FlowedOutput() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	total := c.expiredOutput
	for _, s := range c.series {
		total += s.flowed.output.Load()
	}
	return int(total)
}
