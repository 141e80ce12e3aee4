package vllm

import (
	"strings"
	"time"

	"flotilla/internal/metrics"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

// readFigures reads vLLM's `metrics` object. Ratios are left out, since the router
// computes them from the counts.
func readFigures(figures jsonedit.Value) (read engine.Figures) {
	var timing metrics.Timing
	for name, value := range figures.Members() {
		switch name {
		case "queue_time_ms":
			timing.Queue = engine.Duration(value, time.Millisecond)
		case "time_to_first_token_ms":
			timing.Prefill = engine.Duration(value, time.Millisecond)
		case "generation_time_ms":
			timing.Decode = engine.Duration(value, time.Millisecond)
		case "speculative_decoding":
			read.Speculation = readSpeculation(value)
		case "mean_itl_ms", "tokens_per_second", "request", "routing":
		default:
			timing.Extra = appendField(timing.Extra, name, value)
		}
	}
	if timing.Queue != nil || timing.Prefill != nil || timing.Decode != nil {
		timing.Source = metrics.SourceEngine
	}
	read.Timing = timing
	return read
}

func readSpeculation(figures jsonedit.Value) *metrics.Speculation {
	if !figures.IsObject() {
		return nil
	}
	var s metrics.Speculation
	for name, value := range figures.Members() {
		switch name {
		case "num_draft_tokens":
			s.Drafted = engine.Count(value)
		case "num_accepted_draft_tokens":
			s.Accepted = engine.Count(value)
		case "acceptance_histogram":
			s.Histogram = engine.Counts(value)
		case "per_step_accepted":
			s.StepAccepted = engine.Counts(value)
		case "per_step_drafted":
			s.StepDrafted = engine.Counts(value)
		case "mean_acceptance_length", "draft_acceptance_rate", "num_spec_steps", "num_spec_tokens":
		default:
			s.Extra = appendField(s.Extra, name, value)
		}
	}
	return &s
}

// maxExtraFields bounds the unknown figures that are passed on.
const maxExtraFields = 64

// appendField copies, because a chunk's bytes are reused.
func appendField(fields []metrics.Field, name string, value jsonedit.Value) []metrics.Field {
	if len(fields) == maxExtraFields {
		return fields
	}
	return append(fields, metrics.Field{Name: strings.Clone(name), JSON: strings.Clone(string(value))})
}
