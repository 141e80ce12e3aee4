package sglang

import (
	"slices"
	"time"

	"flotilla/internal/metrics"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

// takeFigures reads the statistics of a reply or chunk of OpenAI's shape, and removes
// those that only we asked for.
func (c *call) takeFigures(reply *jsonedit.Object) {
	if !c.Head().Streamed {
		choices := slices.Collect(reply.Get("choices").Elements())
		// As in vLLM, several choices have no one timing.
		if len(choices) == 1 {
			c.noteFigures(choices[0].Get("meta_info"), "")
		}
		if c.addedMetaInfo && len(choices) > 0 {
			for i, choice := range choices {
				choices[i] = choice.With("meta_info", "")
			}
			reply.Set("choices", jsonedit.Array(choices...))
		}
	}

	extension := reply.Get("sglext")
	details := extension.Get("spec_tokens_details")
	if c.noteFigures("", details); c.addedSpeculation && details != "" {
		if extension = extension.With("spec_tokens_details", ""); extension == "{}" {
			extension = ""
		}
		reply.Set("sglext", extension)
	}
}

// countCached puts the cached tokens in a stream's last usage. They come in a chunk before that, unless there are none.
func (c *call) countCached(chunk *jsonedit.Object) {
	if details := chunk.Get("sglext").Get("cached_tokens_details"); details.IsSet() {
		c.cached = engine.Count(details.Get("device")) + engine.Count(details.Get("host")) + engine.Count(details.Get("storage"))
	}
	if usage := chunk.Get("usage"); usage.IsSet() && chunk.Get("choices").IsEmpty() {
		chunk.Set("usage", usage.With("prompt_tokens_details", jsonedit.Value("").With("cached_tokens", jsonedit.Int(c.cached))))
	}
}

func (c *call) noteFigures(timing, speculation jsonedit.Value) {
	if found, ok := readTiming(timing); ok {
		c.figures.Timing = found
	}
	if found := readSpeculation(speculation); found != nil {
		c.figures.Speculation = found
	}
}

// readTiming converts the meta_info of a finished sequence.
func readTiming(meta jsonedit.Value) (timing metrics.Timing, found bool) {
	total := engine.Duration(meta.Get("e2e_latency"), time.Second)
	if total == nil {
		return timing, false
	}
	timing = metrics.Timing{
		Source:  metrics.SourceEngine,
		Queue:   engine.Duration(meta.Get("queue_time"), time.Second),
		Prefill: engine.Duration(meta.Get("prefill_latency"), time.Second), // first_token_latency includes the queue
	}
	if first := engine.Duration(meta.Get("first_token_latency"), time.Second); first != nil {
		timing.Decode = new(max(0, *total-*first))
		if engine.Count(meta.Get("completion_tokens")) == 1 {
			*timing.Decode = 0
		}
	}
	return timing, timing.Queue != nil || timing.Prefill != nil || timing.Decode != nil
}

// maxDraftsPerStep bounds the padding of a histogram.
const maxDraftsPerStep = 4096

// readSpeculation adds up the figures of one sequence, or of a list of them.
// SGLang's ratios are left out: its accept length is not vLLM's.
func readSpeculation(details jsonedit.Value) *metrics.Speculation {
	sequences := []jsonedit.Value{details}
	if details.IsArray() {
		sequences = slices.Collect(details.Elements())
	}
	var sum metrics.Speculation
	verified, complete := false, true
	for _, sequence := range sequences {
		steps, drafted := engine.Count(sequence.Get("spec_verify_ct")), engine.Count(sequence.Get("spec_num_proposed_drafts"))
		if steps == 0 {
			continue
		}
		verified = true
		sum.Drafted += drafted
		sum.Accepted += engine.Count(sequence.Get("spec_num_correct_drafts"))
		// It ends at the highest count seen, and vLLM's at the highest possible.
		histogram := engine.Counts(sequence.Get("spec_correct_drafts_histogram"))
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
