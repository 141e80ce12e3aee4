package metrics

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Detail says how much of the speculation figures a reply shows.
type Detail string

// The levels of Detail, named as in vLLM.
const (
	DetailNone     Detail = "none"
	DetailSummary  Detail = "summary"
	DetailDetailed Detail = "detailed"
)

// Shown selects the parts of a reply's `metrics` object.
type Shown struct {
	Timing      bool
	Speculation Detail
}

func (s Shown) speculation() bool {
	return s.Speculation == DetailSummary || s.Speculation == DetailDetailed
}

// float is written as Python writes it, 1.0 rather than 1, so that a client
// decodes a field to the same type whatever its value.
type float float64

func (f float) MarshalJSON() ([]byte, error) {
	text := strconv.AppendFloat(nil, float64(f), 'f', -1, 64)
	if !slices.Contains(text, '.') {
		text = append(text, ".0"...)
	}
	return text, nil
}

// As in vLLM, the timing fields and speculative_decoding are null when switched off.
type replyMetrics struct {
	TimeToFirstToken *float          `json:"time_to_first_token_ms"`
	GenerationTime   *float          `json:"generation_time_ms"`
	QueueTime        *float          `json:"queue_time_ms"`
	MeanITL          *float          `json:"mean_itl_ms"`
	TokensPerSecond  *float          `json:"tokens_per_second"`
	Speculation      json.RawMessage `json:"speculative_decoding"`
	Request          *replyRequest   `json:"request,omitempty"`
	Routing          replyRouting    `json:"routing"`
}

type replyRequest struct {
	ArrivalTime         *float `json:"arrival_time"`
	FirstScheduledTime  *float `json:"first_scheduled_time"`
	FirstTokenTime      *float `json:"first_token_time"`
	LastTokenTime       *float `json:"last_token_time"`
	TimeInQueue         *float `json:"time_in_queue"`
	FirstTokenLatency   *float `json:"first_token_latency"`
	NumGenerationTokens *int   `json:"num_generation_tokens"`
}

type replyRouting struct {
	Workers         []string `json:"workers"`
	WeightsVersion  *string  `json:"weights_version"`
	Attempts        int      `json:"attempts"`
	RouterQueueTime *float   `json:"router_queue_time_ms"`
	TimingSource    *Source  `json:"timing_source"`
	Complete        bool     `json:"complete"`
}

type replySpeculation struct {
	MeanAcceptanceLength *float `json:"mean_acceptance_length"`
	DraftAcceptanceRate  float  `json:"draft_acceptance_rate"`
	AcceptanceHistogram  []int  `json:"acceptance_histogram"`
	NumSpecSteps         *int   `json:"num_spec_steps"`
	NumAcceptedTokens    int    `json:"num_accepted_draft_tokens"`
	NumDraftTokens       int    `json:"num_draft_tokens"`
	NumSpecTokens        *int   `json:"num_spec_tokens"`
	PerStepAccepted      *[]int `json:"per_step_accepted,omitempty"`
	PerStepDrafted       *[]int `json:"per_step_drafted,omitempty"`
}

// JSON returns the reply's `metrics` object, or nil if nothing is shown. It is
// the one converter for every route and engine.
func (r *Request) JSON(shown Shown) []byte {
	if !shown.Timing && !shown.speculation() {
		return nil
	}
	s := r.summarize()
	reply := replyMetrics{Routing: r.routing(s)}
	if shown.speculation() && s.speculation != nil {
		reply.Speculation = s.speculation.json(shown.Speculation)
	}
	if !shown.Timing {
		return encode(reply, nil)
	}
	reply.TimeToFirstToken = in(time.Millisecond, between(s.started, s.firstToken))
	reply.GenerationTime = in(time.Millisecond, between(s.firstToken, s.lastToken))
	reply.QueueTime = in(time.Millisecond, s.queue)
	if s.decodeSteps > 0 {
		reply.MeanITL = new(*in(time.Millisecond, &s.decode) / float(s.decodeSteps))
	}
	if span := valueOrZero(between(s.started, s.lastToken)); span > 0 && s.tokens != nil {
		reply.TokensPerSecond = new(float(*s.tokens) / float(span.Seconds()))
	}
	reply.Request = r.timeline(s)
	// A figure that we do not know cannot be merged.
	var extra []Field
	if len(r.Calls) == 1 && r.Calls[0].Report != nil {
		extra = r.Calls[0].Report.Timing.Extra
	}
	return encode(reply, extra)
}

func (r *Request) timeline(s summary) *replyRequest {
	timeline := &replyRequest{
		ArrivalTime:         r.unixTime(new(time.Duration)),
		FirstTokenTime:      r.unixTime(s.firstToken),
		LastTokenTime:       r.unixTime(s.lastToken),
		TimeInQueue:         in(time.Second, s.queue),
		FirstTokenLatency:   in(time.Second, s.firstToken),
		NumGenerationTokens: s.tokens,
	}
	if s.source == SourceEngine {
		timeline.FirstScheduledTime = r.unixTime(s.started)
	}
	return timeline
}

func (r *Request) routing(s summary) replyRouting {
	routing := replyRouting{Attempts: r.Attempts, Complete: s.complete}
	var waited *time.Duration
	for _, call := range r.Calls {
		if !slices.Contains(routing.Workers, call.Worker) {
			routing.Workers = append(routing.Workers, call.Worker)
		}
		waited = earliest(waited, call.Waited)
		if call.WeightsVersion != "" {
			routing.WeightsVersion = &call.WeightsVersion
		}
	}
	routing.RouterQueueTime = in(time.Millisecond, waited)
	if s.source != "" {
		routing.TimingSource = &s.source
	}
	return routing
}

func (s *Speculation) json(detail Detail) []byte {
	reply := replySpeculation{NumAcceptedTokens: s.Accepted, NumDraftTokens: s.Drafted, DraftAcceptanceRate: ratio(s.Accepted, s.Drafted)}
	if steps, known := s.steps(); known {
		reply.AcceptanceHistogram = s.Histogram
		reply.NumSpecSteps = &steps
		reply.NumSpecTokens = new(len(s.Histogram) - 1)
		reply.MeanAcceptanceLength = new(1 + ratio(s.Accepted, steps))
	}
	if detail == DetailDetailed {
		reply.PerStepAccepted, reply.PerStepDrafted = &s.StepAccepted, &s.StepDrafted
		return encode(reply, s.Extra)
	}
	return encode(reply, slices.DeleteFunc(slices.Clone(s.Extra), func(f Field) bool { return strings.HasPrefix(f.Name, "per_step_") }))
}

// ratio is 0 where there is nothing to divide by, as in vLLM.
func ratio(count, of int) float {
	if of == 0 {
		return 0
	}
	return float(count) / float(of)
}

func (r *Request) unixTime(sinceArrival *time.Duration) *float {
	if sinceArrival == nil {
		return nil
	}
	return new(float(r.Arrival.Add(*sinceArrival).UnixMicro()) / 1e6)
}

func in(unit time.Duration, duration *time.Duration) *float {
	if duration == nil {
		return nil
	}
	return new(float(*duration) / float(unit))
}

// encode writes an object with the extra fields at its end.
func encode[T replyMetrics | replySpeculation](object T, extra []Field) []byte {
	text, _ := json.Marshal(object) // every number in it is finite
	for _, field := range extra {
		if name, _ := json.Marshal(field.Name); json.Valid([]byte(field.JSON)) {
			text = append(append(text[:len(text)-1], ','), name...)
			text = append(append(append(text, ':'), field.JSON...), '}')
		}
	}
	return text
}
