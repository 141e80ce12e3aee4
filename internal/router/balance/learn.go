package balance

import (
	"math/bits"
	"time"

	"flotilla/internal/metrics"
	"flotilla/internal/protocol"
)

const (
	assumedTokensPerByte = 0.25
	assumedOutput        = 256
	// ratioMemory is the weight that a ratio's past keeps at each new call.
	ratioMemory = 0.98
)

// ratio is a quotient of two decaying sums.
type ratio struct{ above, below float64 }

func (r *ratio) observe(above, below float64) {
	*r = ratio{r.above*ratioMemory + above, r.below*ratioMemory + below}
}

func (r ratio) plus(other ratio) ratio { return ratio{r.above + other.above, r.below + other.below} }

func (r ratio) or(assumed float64) float64 {
	if r.below == 0 {
		return assumed
	}
	return r.above / r.below
}

// recall is the share of the tokens in the index that the engine turned out to
// have, for each doubling of their age. It corrects for a cache that is smaller
// than stated, of unknown size, shared with other clients, or switched off.
type recall [8]ratio

func (r *recall) of(age float64) *ratio { return &r[min(bits.Len(uint(age*16)), len(r)-1)] }

func (r *recall) at(age float64) float64 {
	// The index is believed until this many tokens speak against it.
	const credit = 2000
	return r.of(age).plus(ratio{credit, credit}).or(1)
}

// learn takes in a call that was served.
func (b *Booking) learn(end *protocol.End, now time.Time) {
	a, prompt := b.account, b.demand.Prompt
	if prompt == nil || end.Report == nil {
		return
	}
	tokens, usage := b.Work.ContextTokens, end.Report.Usage
	// The usage of a resumed answer, or of several, is not that of one pass through the engine.
	if usage != nil && end.Report.Carried == 0 && b.Work.Sequences == 1 {
		tokens = usage.Prompt
		b.learnUsage(usage)
		for _, s := range b.samples(end.Report.Timing, usage) {
			fleet := &a.balancer.fleet
			fleet.observe(s, assumedSpeed, fleetFit, now)
			a.fit.observe(s, fleet.speed, workerFit, now)
		}
	}
	if b.demand.Generates {
		// An engine keeps a sequence's blocks for as long as it runs, so they age from now.
		b.index.Apply(end.Cached, 0)
		b.index.Use(prompt.Blocks, float64(tokens)/float64(max(prompt.Bytes, 1)), 0)
	}
}

func (b *Booking) learnUsage(usage *metrics.Usage) {
	a, prompt := b.account, b.demand.Prompt
	if prompt.Counted == 0 && prompt.Bytes > 0 {
		// A template's own tokens would make a short prompt look dense.
		const prior = 1024
		if a.density.below == 0 {
			a.density = ratio{prior * assumedTokensPerByte, prior}
		}
		a.density.observe(float64(usage.Prompt), float64(prompt.Bytes))
	}
	if b.demand.Generates {
		a.output.observe(float64(usage.Completion), 1)
	}
	if usage.Cached != nil {
		b.index.Learn(b.probe, float64(*usage.Cached)/float64(max(usage.Prompt, 1)))
	}
	if usage.Cached != nil && b.held.Blocks > 0 {
		expected := float64(usage.Prompt) * share(b.held.Blocks, prompt)
		a.recall.of(b.held.Age).observe(min(float64(*usage.Cached), expected), expected)
	}
}

// samples returns what a call's phases say of the worker's speed.
func (b *Booking) samples(timing metrics.Timing, usage *metrics.Usage) []sample {
	ended, begun := b.account.meter, b.prefilled
	if begun.at.IsZero() {
		begun = b.booked
	}
	computed := float64(b.Work.PromptTokens)
	if usage.Cached != nil {
		computed = float64(max(usage.Prompt-*usage.Cached, 1))
	}
	context := max(ended.contextSince(begun), float64(usage.Prompt))
	steps := float64(max(usage.Completion-1, 0))
	prefill := sample{tokens: computed, steps: 1, context: context}
	// Other prompts are computed in the steps of this decode, and slow them.
	decode := sample{tokens: float64(ended.prefilled - begun.prefilled), steps: steps, context: steps * context}
	if timing.Source != metrics.SourceEngine {
		prefill.tokens += float64(b.ahead)
	}
	if timing.Prefill == nil || timing.Decode == nil {
		return []sample{{
			tokens: prefill.tokens + decode.tokens, steps: 1 + steps, context: (1 + steps) * context,
			seconds: ended.at.Sub(b.booked.at).Seconds(),
		}}
	}
	if prefill.seconds, decode.seconds = timing.Prefill.Seconds(), timing.Decode.Seconds(); steps == 0 {
		return []sample{prefill}
	}
	// A small prefill takes as long as the step that it shares with other prompts.
	if parts := b.account.fit.speed.parts(prefill); prefill.tokens < float64(b.ahead) || parts[0] < parts[1]+parts[2] {
		return []sample{decode}
	}
	return []sample{prefill, decode}
}
