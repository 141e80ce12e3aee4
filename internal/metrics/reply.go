package metrics

import (
	"cmp"
	"strconv"
	"strings"
	"time"
)

// Detail says how much of the speculation figures a reply shows. It is named as in
// vLLM: "summary", "detailed", or "none", as which any other counts.
type Detail string

const (
	detailSummary  Detail = "summary"
	detailDetailed Detail = "detailed"
)

// Shown selects the parts of a reply's `metrics` object.
type Shown struct {
	Timing      bool
	Speculation Detail
}

func (s Shown) speculation() bool {
	return s.Speculation == detailSummary || s.Speculation == detailDetailed
}

// JSON returns the reply's `metrics` object, or nil if nothing is shown. It is
// the one converter for every route and engine.
func (r *Request) JSON(shown Shown) []byte {
	if !shown.Timing && !shown.speculation() {
		return nil
	}
	s := r.summarize()
	o := &object{text: make([]byte, 0, 768)}
	o.open()
	// As in vLLM, the timing fields and speculative_decoding are null when switched off.
	if shown.Timing {
		writeTiming(o, s)
	} else {
		writeTiming(o, summary{})
	}
	if o.key("speculative_decoding"); shown.speculation() && s.speculation != nil {
		s.speculation.write(o, shown.Speculation)
	} else {
		o.raw("null")
	}
	if shown.Timing {
		r.writeTimeline(o.key("request"), s)
	}
	r.writeRouting(o.key("routing"), s)
	// A figure that we do not know cannot be merged.
	if shown.Timing && len(r.Calls) == 1 && r.Calls[0].Report != nil {
		for _, field := range r.Calls[0].Timing().Extra {
			o.extra(field)
		}
	}
	o.close()
	return o.text
}

func writeTiming(o *object, s summary) {
	var meanITL, tokensPerSecond *float64
	if s.decodeSteps > 0 {
		meanITL = new(*in(time.Millisecond, &s.decode) / float64(s.decodeSteps))
	}
	if span := valueOrZero(between(s.started, s.lastToken)); span > 0 && s.tokens != nil {
		tokensPerSecond = new(float64(*s.tokens) / span.Seconds())
	}
	o.key("time_to_first_token_ms").float(in(time.Millisecond, between(s.started, s.firstToken)))
	o.key("generation_time_ms").float(in(time.Millisecond, between(s.firstToken, s.lastToken)))
	o.key("queue_time_ms").float(in(time.Millisecond, s.queue))
	o.key("mean_itl_ms").float(meanITL)
	o.key("tokens_per_second").float(tokensPerSecond)
}

func (r *Request) writeTimeline(o *object, s summary) {
	var scheduled *time.Duration
	if s.source == SourceEngine {
		scheduled = s.started
	}
	o.open()
	o.key("arrival_time").float(r.unixTime(new(time.Duration)))
	o.key("first_scheduled_time").float(r.unixTime(scheduled))
	o.key("first_token_time").float(r.unixTime(s.firstToken))
	o.key("last_token_time").float(r.unixTime(s.lastToken))
	o.key("time_in_queue").float(in(time.Second, s.queue))
	o.key("first_token_latency").float(in(time.Second, s.firstToken))
	o.key("num_generation_tokens").int(s.tokens)
	o.close()
}

func (r *Request) writeRouting(o *object, s summary) {
	var weightsVersion string
	var waited *time.Duration
	for _, call := range r.Calls {
		waited, weightsVersion = earliest(waited, call.Waited), cmp.Or(call.WeightsVersion, weightsVersion)
	}
	o.open()
	list(o.key("workers"), r.workers(), o.string)
	o.key("weights_version").label(weightsVersion)
	o.key("attempts").int(&r.Attempts)
	o.key("router_queue_time_ms").float(in(time.Millisecond, waited))
	o.key("timing_source").label(string(s.source))
	o.key("complete").raw(strconv.FormatBool(s.complete))
	transfers := r.transfers()
	o.key("prefill_workers").strings(transfers.Workers)
	o.key("transfer_outcomes").strings(transfers.Outcomes)
	o.key("transfer_time_ms").float(in(time.Millisecond, transfers.Longest))
	o.close()
}

func (s *Speculation) write(o *object, detail Detail) {
	var histogram []int
	var steps, drafts *int
	var meanLength *float64
	if count, known := s.steps(); known {
		histogram, steps, drafts, meanLength = s.Histogram, &count, new(len(s.Histogram)-1), new(1+ratio(s.Accepted, count))
	}
	o.open()
	o.key("mean_acceptance_length").float(meanLength)
	o.key("draft_acceptance_rate").float(new(ratio(s.Accepted, s.Drafted)))
	o.key("acceptance_histogram").ints(histogram)
	o.key("num_spec_steps").int(steps)
	o.key("num_accepted_draft_tokens").int(&s.Accepted)
	o.key("num_draft_tokens").int(&s.Drafted)
	o.key("num_spec_tokens").int(drafts)
	if detail == detailDetailed {
		o.key("per_step_accepted").ints(s.StepAccepted)
		o.key("per_step_drafted").ints(s.StepDrafted)
	}
	for _, field := range s.Extra {
		if detail == detailDetailed || !strings.HasPrefix(field.Name, "per_step_") {
			o.extra(field)
		}
	}
	o.close()
}

// ratio is 0 where there is nothing to divide by, as in vLLM.
func ratio(count, of int) float64 {
	if of == 0 {
		return 0
	}
	return float64(count) / float64(of)
}

func (r *Request) unixTime(sinceArrival *time.Duration) *float64 {
	if sinceArrival == nil {
		return nil
	}
	return new(float64(r.Arrival.Add(*sinceArrival).UnixMicro()) / 1e6)
}

func in(unit time.Duration, duration *time.Duration) *float64 {
	if duration == nil {
		return nil
	}
	return new(float64(*duration) / float64(unit))
}
