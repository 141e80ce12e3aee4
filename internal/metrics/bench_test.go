package metrics

import (
	"testing"
	"time"
)

func BenchmarkReplyJSON(b *testing.B) {
	request := Request{Arrival: time.Now(), Attempts: 1, Calls: []Call{{Worker: "gpu-3:8000", WeightsVersion: "org/model", Waited: 217431, Report: &Report{
		Sequences: 1, Usage: &Usage{Prompt: 512, Completion: 64},
		Timing: Timing{Source: SourceEngine, Queue: new(time.Duration(3123457)), Prefill: new(time.Duration(41234567)), Decode: new(time.Duration(903456789))},
	}}}}
	b.ReportAllocs()
	for b.Loop() {
		request.JSON(Shown{Timing: true, Speculation: detailSummary})
	}
}
