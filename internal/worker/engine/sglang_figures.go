package engine

import (
	"slices"
	"time"

	"flotilla/internal/metrics"
	"flotilla/internal/protocol/jsonedit"
)

// sglangFiguresKey is where Send, which knows what the client asked for, leaves
// the figures for TakeFigures, which does not.
const sglangFiguresKey = "flotilla_figures"

// extractFigures returns the statistics of a reply or chunk of OpenAI's shape, if
// it has any, and removes those that only we asked for.
func (c *sglangCall) extractFigures(reply *jsonedit.Object) (figures jsonedit.Value) {
	choices := slices.Collect(reply.Get("choices").Elements())
	// As in vLLM, several choices have no one timing.
	if len(choices) == 1 && choices[0].Get("meta_info").IsObject() {
		figures = figures.With("timing", choices[0].Get("meta_info"))
	}
	if c.addedMetaInfo && len(choices) > 0 {
		for i, choice := range choices {
			choices[i] = choice.With("meta_info", "")
		}
		reply.Set("choices", jsonedit.Array(choices...))
	}

	extension := reply.Get("sglext")
	details := extension.Get("spec_tokens_details")
	if details == "" {
		return figures
	}
	if c.addedSpeculation {
		if extension = extension.With("spec_tokens_details", ""); extension == "{}" {
			extension = ""
		}
		reply.Set("sglext", extension)
	}
	return figures.With("speculation", details)
}

// TakeFigures reads what Send has set aside, or else the meta_info of /generate,
// which is part of that route's reply and stays.
func (s *sglang) TakeFigures(reply *jsonedit.Object, report *metrics.Report) {
	timing := reply.Get("meta_info")
	speculation := timing
	if figures := reply.Get(sglangFiguresKey); figures != "" {
		reply.Delete(sglangFiguresKey)
		timing, speculation = figures.Get("timing"), figures.Get("speculation")
	}
	if found, ok := sglangTiming(timing); ok {
		report.Timing = found
	}
	if found := sglangSpeculation(speculation); found != nil {
		report.Speculation = found
	}
}

// sglangTiming converts the meta_info of a finished sequence.
func sglangTiming(meta jsonedit.Value) (timing metrics.Timing, found bool) {
	total := duration(meta.Get("e2e_latency"), time.Second)
	if total == nil {
		return timing, false
	}
	timing = metrics.Timing{
		Source:  metrics.SourceEngine,
		Queue:   duration(meta.Get("queue_time"), time.Second),
		Prefill: duration(meta.Get("prefill_latency"), time.Second), // first_token_latency includes the queue
	}
	if first := duration(meta.Get("first_token_latency"), time.Second); first != nil {
		timing.Decode = new(max(0, *total-*first))
		if count(meta.Get("completion_tokens")) == 1 {
			*timing.Decode = 0
		}
	}
	return timing, timing.Queue != nil || timing.Prefill != nil || timing.Decode != nil
}

// maxDraftsPerStep bounds the padding of a histogram.
const maxDraftsPerStep = 4096

// sglangSpeculation adds up the figures of one sequence, or of a list of them.
// SGLang's ratios are left out: its accept length is not vLLM's.
func sglangSpeculation(details jsonedit.Value) *metrics.Speculation {
	sequences := []jsonedit.Value{details}
	if details.IsArray() {
		sequences = slices.Collect(details.Elements())
	}
	var sum metrics.Speculation
	verified, complete := false, true
	for _, sequence := range sequences {
		steps, drafted := count(sequence.Get("spec_verify_ct")), count(sequence.Get("spec_num_proposed_drafts"))
		if steps == 0 {
			continue
		}
		verified = true
		sum.Drafted += drafted
		sum.Accepted += count(sequence.Get("spec_num_correct_drafts"))
		// It ends at the highest count seen, and vLLM's at the highest possible.
		histogram := counts(sequence.Get("spec_correct_drafts_histogram"))
		complete = complete && len(histogram) > 0
		for len(sum.Histogram) < max(len(histogram), min(drafted/steps, maxDraftsPerStep)+1) {
			sum.Histogram = append(sum.Histogram, 0)
		}
		for accepted, times := range histogram {
			sum.Histogram[accepted] += times
		}
	}
	if !verified {
		return nil
	}
	if !complete {
		sum.Histogram = nil
	}
	return &sum
}
