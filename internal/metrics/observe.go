package metrics

import (
	"cmp"
	"slices"
	"time"
)

// Gaps counts the times between the outputs of one stream. It is not safe for
// concurrent use.
type Gaps struct {
	bounds []float64
	counts histogram
}

// NewGaps returns an empty count on the collector's bounds.
func (c *Collector) NewGaps() *Gaps { return &Gaps{bounds: c.buckets.counted(interTokenLatency)} }

// Add counts a gap.
func (g *Gaps) Add(gap time.Duration) { g.counts.observe(g.bounds, gap.Seconds(), 1) }

// observer works on one worker's series.
type observer struct {
	*series
	buckets Buckets
}

func (o observer) observe(id histogramID, value float64, times int) {
	bounds := o.buckets.counted(histograms[id].buckets)
	o.histograms[id].observe(bounds, value, times)
	o.model.histograms[id].observe(bounds, value, times)
}

func (o observer) addGaps(gaps *Gaps) {
	o.histograms[tokenGap].add(gaps.counts)
	o.model.histograms[tokenGap].add(gaps.counts)
}

func (o observer) count(id histogramID, value int) { o.observe(id, float64(value), 1) }

func (o observer) time(id histogramID, value *time.Duration) {
	if value != nil {
		o.observe(id, value.Seconds(), 1)
	}
}

// Sequence is one that has finished, or several that one call made.
type Sequence struct {
	Engine Engine
	// Call is the one that finished it, and has a Report.
	Call Call
	// FirstToken runs from the request's arrival, and may have come in an earlier call.
	FirstToken *time.Duration
	// Flow is what has been counted already.
	Flow Flow
}

// Observe counts a sequence. A prompt that was transferred counts under the worker that computed it.
func (c *Collector) Observe(s Sequence) {
	c.update(s.Engine, func(o observer) {
		report := s.Call.Report
		o.finished[max(0, slices.Index(finishReasons[:], report.FinishReason))] += uint64(report.Sequences)
		o.observe(endToEndLatency, s.Call.Ended.Seconds(), report.Sequences)
		if !s.Flow.timed {
			o.time(firstTokenLatency, s.FirstToken)
		}
		prefiller := o
		if s.Call.Transferred() {
			prefiller.series = cmp.Or(c.series[s.Call.prefiller()], o.series)
		}
		if report.Usage != nil {
			prefiller.observePrompt(s.Call, s.Flow)
			o.observeOutput(report, s.Flow)
		}
		o.observeSpeculation(report.Speculation)
		o.observeTiming(s.Call, s.Flow.Gaps)
	})
}

// Prompt is one whose sequences have all finished.
type Prompt struct {
	Engine    Engine
	Sequences int
	// MostTokens is the output of the longest of them.
	MostTokens int
}

// ObservePrompt counts a prompt.
func (c *Collector) ObservePrompt(p Prompt) {
	c.update(p.Engine, func(o observer) {
		o.count(paramsN, p.Sequences)
		o.count(maxGenerationTokens, p.MostTokens)
	})
}

func (c *Collector) update(engine Engine, change func(observer)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := c.series[engine]; s != nil {
		change(observer{s, c.buckets})
	}
}

func (o observer) observePrompt(call Call, counted Flow) {
	prompt, cached := call.Report.Usage.Prompt, call.cached()
	o.counters[promptTotal] += uint64(max(0, prompt-counted.PromptTokens))
	if cached != nil {
		o.counters[promptCached] += uint64(*cached)
		o.counters[cacheQueries] += uint64(prompt)
		o.counters[cacheHits] += uint64(*cached)
	}
	// The usage of several sequences does not tell the length of each.
	if call.Report.Sequences != 1 {
		return
	}
	if o.count(promptTokens, prompt); cached != nil {
		o.count(prefillComputedTokens, max(0, prompt-*cached))
	}
}

func (o observer) observeOutput(report *Report, counted Flow) {
	o.counters[generationTotal] += uint64(max(0, report.Usage.Completion-counted.OutputTokens))
	if report.Sequences != 1 {
		return
	}
	if o.count(generationTokens, report.Usage.Completion); report.MaxTokens > 0 {
		o.count(paramsMaxTokens, report.MaxTokens)
	}
}

func (o observer) observeSpeculation(s *Speculation) {
	if s == nil {
		return
	}
	steps, _ := s.steps()
	o.counters[draftSteps] += uint64(steps)
	o.counters[draftTokens] += uint64(s.Drafted)
	o.counters[acceptedTokens] += uint64(s.Accepted)
	// A position was accepted in every step that accepted more drafts than its index.
	var reached []int
	for position := 0; position < min(len(s.Histogram)-1, maxPositions); position++ {
		steps -= s.Histogram[position]
		reached = append(reached, steps)
	}
	o.positions = addPadded(o.positions, reached)
}

func (o observer) observeTiming(call Call, gaps *Gaps) {
	report, timing := call.Report, call.Timing()
	if gaps != nil {
		o.addGaps(gaps)
	}
	if timing.Queue != nil {
		o.time(queueTime, new(call.Waited+*timing.Queue))
	}
	// The phases of a resumed sequence are those of its last part only.
	if report.Carried > 0 {
		return
	}
	o.time(decodeTime, timing.Decode)
	// A worker's prefill time includes the engine's queue, so it is another figure.
	if timing.Source == SourceEngine && timing.Prefill != nil {
		o.time(prefillTime, timing.Prefill)
		if timing.Decode != nil {
			o.time(inferenceTime, new(*timing.Prefill+*timing.Decode))
		}
	}
	if timing.Decode == nil || report.Usage == nil || report.Sequences != 1 {
		return
	}
	laterTokens := report.Usage.Completion - 1
	o.observe(timePerOutputToken, timing.Decode.Seconds()/float64(max(laterTokens, 1)), 1)
	// Without a stream only the sum of the gaps is known, so each step counts as their
	// mean. Drafts that were accepted past max_tokens make that a step or so too few.
	if steps := laterTokens - valueOrZero(report.Speculation).Accepted; gaps == nil && steps > 0 {
		o.observe(tokenGap, timing.Decode.Seconds()/float64(steps), steps)
	}
}
