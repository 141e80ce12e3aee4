package history

import (
	"context"
	"slices"
	"time"
)

const (
	sampleInterval = 2 * time.Second
	// windowSamples is how many intervals a sample's rates and percentiles look back.
	windowSamples = 5
)

// Load is what the router has in hand at one moment.
type Load struct {
	InFlight int `json:"in_flight"`
	Waiting  int `json:"waiting"`
	// EngineWaiting is the sum over the engines that tell their queue.
	EngineWaiting *int `json:"engine_waiting"`
}

// Sample is the load at one moment, with figures of the requests that finished
// in the ten seconds before.
type Sample struct {
	Time Time `json:"time"`
	Load
	RequestsPerSecond float64  `json:"requests_per_second"`
	TokensPerSecond   *float64 `json:"tokens_per_second"`
	FirstTokenP50     *float64 `json:"first_token_p50_ms"`
	FirstTokenP95     *float64 `json:"first_token_p95_ms"`
}

// totals only grow, so the difference of two readings is what happened between them.
type totals struct {
	requests, tokens int
	// uncounted is the answers whose engine did not say how many tokens they had.
	uncounted int
}

type reading struct {
	at time.Time
	totals
}

type firstToken struct {
	request int // its number
	after   time.Duration
}

// count runs under the lock.
func (r *Recorder) count(record *request, generated bool) {
	r.totals.requests++
	if record.outputTokens != unknown {
		r.totals.tokens += record.outputTokens
	} else if generated {
		r.totals.uncounted++
	}
	if record.firstToken != unknown {
		r.firstTokens.add(firstToken{record.number, record.firstToken})
	}
}

// Samples returns those of the last ten minutes, oldest first.
func (r *Recorder) Samples() []Sample {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.samples.oldestFirst()
}

// Run takes samples until ctx ends.
func (r *Recorder) Run(ctx context.Context, load func() Load) {
	readings := newRing[reading](windowSamples)
	readings.add(reading{at: time.Now()})
	ticker := time.NewTicker(sampleInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			readings.add(r.sample(readings.oldestFirst()[0], load()))
		}
	}
}

// sample adds a sample of the time since a reading, and returns the new reading.
func (r *Recorder) sample(since reading, load Load) reading {
	latencies := make([]time.Duration, 0, keptFirstTokens)
	r.mu.Lock()
	now := reading{time.Now(), r.totals}
	for _, first := range r.firstTokens.kept() {
		if first.request > since.requests {
			latencies = append(latencies, first.after)
		}
	}
	r.mu.Unlock()

	seconds := now.at.Sub(since.at).Seconds()
	slices.Sort(latencies)
	sample := Sample{
		Time: TimeOf(now.at), Load: load, RequestsPerSecond: rounded(float64(now.requests-since.requests) / seconds),
		FirstTokenP50: percentile(latencies, 50), FirstTokenP95: percentile(latencies, 95),
	}
	if tokens := now.tokens - since.tokens; tokens > 0 || now.uncounted == since.uncounted {
		sample.TokensPerSecond = new(rounded(float64(tokens) / seconds))
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	r.samples.add(sample)
	return now
}

// percentile returns the nearest rank, in milliseconds.
func percentile(sorted []time.Duration, percent int) *float64 {
	if len(sorted) == 0 {
		return nil
	}
	return new(millis(sorted[(len(sorted)*percent-1)/100]))
}
