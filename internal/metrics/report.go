// Package metrics holds the statistics of requests: what an engine call
// reports, the `metrics` object of a reply, and the Prometheus series.
//
// Throughout, nil means that nothing measured the figure.
package metrics

import "time"

//go:generate go tool msgp -io=false -tests=false
//msgp:limit arrays:4194304 maps:256

// Report is what a worker learned about one engine call. It holds durations
// only, because the clocks of two machines are never compared.
type Report struct {
	// Sequences is the number of choices that the call generated.
	Sequences    int    `msg:"sequences"`
	FinishReason string `msg:"finish_reason"`
	Usage        *Usage `msg:"usage,omitempty"`
	// Carried is how many tokens of Usage.Completion came from earlier attempts.
	Carried int `msg:"carried,omitempty"`
	// MaxTokens is the output budget after clamping, or 0 if that is unknown.
	MaxTokens   int          `msg:"max_tokens,omitempty"`
	Timing      Timing       `msg:"timing"`
	Speculation *Speculation `msg:"speculation,omitempty"`
}

// Usage counts the tokens of an engine call.
type Usage struct {
	Prompt     int  `msg:"prompt"`
	Completion int  `msg:"completion"`
	Cached     *int `msg:"cached,omitempty"`
}

// Source says who measured a Timing.
type Source string

// The sources of a Timing.
const (
	SourceEngine Source = "engine"
	// SourceWorker timed the stream from outside, so its Prefill includes the engine's queue.
	SourceWorker Source = "worker"
)

// Timing holds the phases of an engine call.
type Timing struct {
	Source  Source         `msg:"source,omitempty"`
	Queue   *time.Duration `msg:"queue,omitempty"`   // queued until first scheduled
	Prefill *time.Duration `msg:"prefill,omitempty"` // first scheduled until the first token
	Decode  *time.Duration `msg:"decode,omitempty"`  // first until last token
	// FirstToken runs from the worker's receipt of the request. It places the phases on a clock.
	FirstToken *time.Duration `msg:"first_token,omitempty"`
	Extra      []Field        `msg:"extra,omitempty"`
}

// Speculation counts the speculative decoding of one or more sequences.
type Speculation struct {
	Drafted  int `msg:"drafted"`
	Accepted int `msg:"accepted"`
	// Histogram[j] counts the verify steps that accepted j drafts. It is empty
	// if the engine does not tell its steps.
	Histogram []int `msg:"histogram,omitempty"`
	// StepAccepted and StepDrafted have an entry for each step, or none.
	StepAccepted []int   `msg:"step_accepted,omitempty"`
	StepDrafted  []int   `msg:"step_drafted,omitempty"`
	Extra        []Field `msg:"extra,omitempty"`
}

// Field is a figure of the engine's that we do not know, and pass on as it came.
type Field struct {
	Name string `msg:"name"`
	JSON string `msg:"json"`
}
