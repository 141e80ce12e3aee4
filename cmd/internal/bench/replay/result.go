package replay

import (
	"fmt"
	"math"
	"slices"
	"time"
)

const (
	maxHostCPU = 0.6
	// maxLateShare bounds the p99 of lateness against that of first-token time,
	// which is the figure that lateness would distort first.
	maxLateShare = 0.1
)

// Result is what one run measured. Its latencies and token counts cover the
// requests that succeeded after the warm-up.
type Result struct {
	Sent     int `json:"sent"`
	Measured int `json:"measured"`
	// Errors and Short cover the warm-up too. A short answer has fewer tokens
	// than were asked for, so the server did less work than the plan says.
	Errors     int    `json:"errors"`
	FirstError string `json:"first_error,omitempty"`
	Short      int    `json:"short_answers"`
	// Long counts the answers that ran past their cue.
	Long int `json:"long_answers"`
	// Preemptions is the engines' count over the whole run, or nil if unknown.
	Preemptions *int `json:"preemptions,omitempty"`
	// Split is the share of all requests whose prompt came from another engine, or nil if none could.
	Split *float64 `json:"split,omitempty"`
	// BadTransfers counts those that failed, or brought the wrong blocks.
	BadTransfers int `json:"bad_transfers,omitzero"`

	FirstToken Latency `json:"first_token_seconds"`
	EndToEnd   Latency `json:"end_to_end_seconds"`
	// Gap is the time between two tokens, over the gaps of all requests. It needs Options.PairedTokens.
	Gap Latency `json:"gap_seconds,omitzero"`
	// Unpaired counts the answers whose gaps could not be told.
	Unpaired int `json:"unpaired_answers,omitzero"`

	PromptTokens int `json:"prompt_tokens"`
	OutputTokens int `json:"output_tokens"`
	// CacheHits is the share of prompt tokens that usage reported as cached. It
	// is nil if no reply had the field, which some engines leave out on a miss.
	CacheHits *float64 `json:"cache_hits"`

	// Lateness is how long after they were due requests were sent.
	Lateness Latency `json:"lateness_seconds"`
	// HostCPU is the busy share of all this machine's cores, or nil if unknown.
	HostCPU *float64 `json:"host_cpu"`
}

// Latency describes a set of durations, in seconds. With none it is zero.
type Latency struct {
	Mean float64 `json:"mean"`
	P50  float64 `json:"p50"`
	P99  float64 `json:"p99"`
}

// Disturbances are the signs that the run measured this machine instead of the server.
func (r Result) Disturbances() []string {
	var signs []string
	if r.HostCPU != nil && *r.HostCPU > maxHostCPU {
		signs = append(signs, fmt.Sprintf("host CPU %.0f%%", 100**r.HostCPU))
	}
	if r.Lateness.P99 > maxLateShare*r.FirstToken.P99 {
		signs = append(signs, fmt.Sprintf("sent %.0f ms late at p99", 1000*r.Lateness.P99))
	}
	return signs
}

// Flags are all the reasons not to take the figures at face value.
func (r Result) Flags() []string {
	flags := r.Disturbances()
	if r.Errors > 0 {
		flags = append(flags, fmt.Sprintf("%d failed (%s)", r.Errors, r.FirstError))
	}
	if r.Short > 0 {
		flags = append(flags, fmt.Sprintf("%d short answers", r.Short))
	}
	if r.Long > 0 {
		flags = append(flags, fmt.Sprintf("%d long answers", r.Long))
	}
	if r.Unpaired > 0 {
		flags = append(flags, fmt.Sprintf("%d answers without an event for each token", r.Unpaired))
	}
	if r.BadTransfers > 0 {
		flags = append(flags, fmt.Sprintf("%d failed or wrong transfers", r.BadTransfers))
	}
	return flags
}

func summarize(samples []sample, warmUp time.Duration, hostCPU *float64) Result {
	r := Result{Sent: len(samples), HostCPU: hostCPU}
	var firstToken, endToEnd, lateness, gaps []time.Duration
	var cached int
	var cacheReported bool
	for _, s := range samples {
		if s.err != nil {
			if r.Errors++; r.Errors == 1 {
				r.FirstError = s.err.Error()
			}
			continue
		}
		if s.output > 0 && s.output < s.requested {
			r.Short++
		}
		if s.output > s.requested {
			r.Long++
		}
		if s.due < warmUp {
			continue
		}
		r.Measured++
		firstToken, endToEnd, lateness = append(firstToken, s.firstToken), append(endToEnd, s.end), append(lateness, s.late)
		if s.unpaired {
			r.Unpaired++
		} else {
			gaps = append(gaps, s.gaps...)
		}
		r.PromptTokens += s.prompt
		r.OutputTokens += s.output
		if s.cached != nil {
			cached, cacheReported = cached+*s.cached, true
		}
	}
	r.FirstToken, r.EndToEnd, r.Lateness = describe(firstToken), describe(endToEnd), describe(lateness)
	r.Gap = describe(gaps)
	if cacheReported && r.PromptTokens > 0 {
		r.CacheHits = new(float64(cached) / float64(r.PromptTokens))
	}
	return r
}

// describe takes percentiles by nearest rank.
func describe(durations []time.Duration) Latency {
	if len(durations) == 0 {
		return Latency{}
	}
	slices.Sort(durations)
	var sum float64
	for _, d := range durations {
		sum += d.Seconds()
	}
	n := float64(len(durations))
	rank := func(percent float64) float64 { return durations[int(math.Ceil(percent*n/100))-1].Seconds() }
	return Latency{Mean: sum / n, P50: rank(50), P99: rank(99)}
}
