package metrics

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/tidwall/gjson"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	// A flag on the command line still overrides this.
	_ = flag.Set("rapid.seed", "1")
	os.Exit(m.Run())
}

// recount builds the counts of a sequence from its steps.
func recount(draftLength int, drafted, accepted []int) *Speculation {
	s := &Speculation{Histogram: make([]int, draftLength+1), StepDrafted: drafted, StepAccepted: accepted}
	for step := range drafted {
		s.Drafted, s.Accepted = s.Drafted+drafted[step], s.Accepted+accepted[step]
		s.Histogram[accepted[step]]++
	}
	return s
}

// anySequence draws a sequence with any draft length, or one without speculation.
var anySequence = rapid.Custom(func(t *rapid.T) *Speculation {
	draftLength := rapid.IntRange(0, 5).Draw(t, "draft length")
	if draftLength == 0 {
		return nil
	}
	drafted := rapid.SliceOfN(rapid.IntRange(1, draftLength), 0, 8).Draw(t, "drafted")
	var accepted []int
	for _, count := range drafted {
		accepted = append(accepted, rapid.IntRange(0, count).Draw(t, "accepted"))
	}
	return recount(draftLength, drafted, accepted)
})

// mergeInAnyGrouping merges along a random tree.
func mergeInAnyGrouping(t *rapid.T, parts []*Speculation) *Speculation {
	if len(parts) == 1 {
		return parts[0]
	}
	cut := rapid.IntRange(1, len(parts)-1).Draw(t, "cut")
	return mergeSpeculation(mergeInAnyGrouping(t, parts[:cut]), mergeInAnyGrouping(t, parts[cut:]))
}

func counts(s *Speculation) string {
	if s == nil {
		return "none"
	}
	return fmt.Sprint(s.Drafted, s.Accepted, s.Histogram)
}

func TestCountsMergeTheSameInAnyOrderAndGroupingAndEqualARecount(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		parts := rapid.SliceOfN(anySequence, 1, 8).Draw(t, "parts")
		merged := mergeInAnyGrouping(t, parts)
		if other := mergeInAnyGrouping(t, rapid.Permutation(parts).Draw(t, "order")); counts(other) != counts(merged) {
			t.Fatalf("%s in one order, %s in another", counts(merged), counts(other))
		}
		if merged == nil {
			return
		}
		if again := recount(len(merged.Histogram)-1, merged.StepDrafted, merged.StepAccepted); counts(again) != counts(merged) {
			t.Fatalf("merged %s, recounted %s", counts(merged), counts(again))
		}
	})
}

const ms = time.Millisecond

// timedCall is dispatched, queued, prefilled and decoded for these times.
func timedCall(worker string, dispatched, queue, prefill, decode time.Duration, tokens int) Call {
	return Call{Worker: worker, Waited: dispatched, Dispatched: dispatched, Report: &Report{
		Sequences: 1, Usage: &Usage{Completion: tokens},
		Timing: Timing{Source: SourceEngine, Queue: &queue, Prefill: &prefill, Decode: &decode, FirstToken: new(queue + prefill)},
	}}
}

func show(path string, calls ...Call) string {
	request := Request{Arrival: time.Unix(1000, 0), Calls: calls}
	return gjson.GetBytes(request.JSON(Shown{Timing: true, Speculation: detailDetailed}), path).Raw
}

const timingFields = "[queue_time_ms,time_to_first_token_ms,generation_time_ms,mean_itl_ms,tokens_per_second]"

func TestTheMergeOfCalls(t *testing.T) {
	early, late := timedCall("a", 10*ms, 40*ms, 100*ms, 200*ms, 11), timedCall("b", 20*ms, 80*ms, 150*ms, 800*ms, 41)
	speculating := func(s Speculation) Call { return Call{Report: &Report{Speculation: &s}} }
	continued := timedCall("b", 500*ms, 0, 100*ms, 400*ms, 30)
	continued.Report.Carried = 9
	for name, c := range map[string]struct{ got, want string }{
		"the queue includes the router's wait": {show(timingFields, timedCall("a", 10*ms, 40*ms, 100*ms, 400*ms, 11)), "[50.0,100.0,400.0,40.0,22.0]"},
		"one token has no gap":                 {show(timingFields, timedCall("a", 0, 0, 500*ms, 0, 1)), "[0.0,500.0,0.0,null,2.0]"},
		"the earliest start and latest end":    {show(timingFields, early, late), "[50.0,100.0,900.0,20.0,52.0]"},
		"in either order":                      {show(timingFields, late, early), "[50.0,100.0,900.0,20.0,52.0]"},
		"on the router's clock":                {show("request.[first_scheduled_time,first_token_time,last_token_time]", early, late), "[1000.05,1000.15,1001.05]"},
		"an untimed part hides the span":       {show(timingFields, early, Call{Report: &Report{Sequences: 1}}), "[null,null,null,null,null]"},
		"a resumed answer starts at its first attempt": {
			show("[time_to_first_token_ms,generation_time_ms,mean_itl_ms,tokens_per_second,routing.complete]", Call{Worker: "a", FirstOutput: new(50 * ms)}, continued),
			"[50.0,950.0,20.0,30.0,false]",
		},
		"ratios come from counts": {
			show("speculative_decoding.draft_acceptance_rate", speculating(Speculation{Accepted: 9, Drafted: 10}), speculating(Speculation{Accepted: 100, Drafted: 1000})),
			fmt.Sprint(109.0 / 1010),
		},
		"steps that one side lacks are unknown": {
			show("speculative_decoding.[num_draft_tokens,num_spec_steps,per_step_accepted]", speculating(*recount(2, []int{2}, []int{1})), speculating(Speculation{Drafted: 5})),
			"[7,null,null]",
		},
	} {
		if c.got != c.want {
			t.Errorf("%s: got %s, want %s", name, c.got, c.want)
		}
	}
}

func TestTokenBoundsEndAtTheLimit(t *testing.T) {
	for limit, last := range map[int]float64{1: 1, 4096: 2000, 4999: 2000, 5000: 5000, 131072: 100000, 1 << 20: 1e6} {
		if bounds := tokenBounds(limit); slices.Max(bounds) != last {
			t.Errorf("the bounds for %d are %v", limit, bounds)
		}
	}
}
