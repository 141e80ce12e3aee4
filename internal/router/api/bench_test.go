package api

import (
	"io"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"flotilla/internal/protocol"
)

// BenchmarkChunk takes the chunks of uncut chat streams from a link to a client's socket, one at
// a time or in a backlog. The link's sender and the client's reads are counted too.
func BenchmarkChunk(b *testing.B) {
	const perStream = 2000
	chunk := []byte(`data: {"id":"chatcmpl-5b1c7e0f9d3a4c62","object":"chat.completion.chunk","created":1790000000,"model":"m",` +
		`"choices":[{"index":0,"delta":{"content":" word"},"logprobs":null,"finish_reason":null}]}` + "\n\n")
	for _, mode := range []string{"lone", "backlog"} {
		b.Run(mode, func(b *testing.B) {
			r, read := newRig(b, 15*time.Second), make(chan struct{}, 1)
			url := r.listen()
			r.addWorker("a", protocol.Status{MaxModelLen: 1 << 20}, func(c *call) *protocol.End {
				event, wire := protocol.Event{Data: chunk, Delta: make([]byte, 12)}, []byte(nil)
				for i := range perStream {
					event.PromptTokens, event.OutputTokens = 1000, i+1
					wire = event.Append(wire[:0])
					if _ = c.stream.Send(protocol.KindTokens, wire); mode == "lone" {
						<-read
					}
				}
				return &protocol.End{Outcome: protocol.OutcomeServed, Status: http.StatusOK, Done: true}
			})
			got, start := make([]byte, len(chunk)), cpuTime()
			for b.Loop() {
				response, err := http.Post(url+"/v1/chat/completions", "application/json", strings.NewReader(`{"stream":true}`))
				if err != nil {
					b.Fatal(err)
				}
				for range perStream {
					if _, err := io.ReadFull(response.Body, got); err != nil {
						b.Fatal(err)
					}
					if mode == "lone" {
						read <- struct{}{}
					}
				}
				_, _ = io.Copy(io.Discard, response.Body)
				_ = response.Body.Close()
			}
			b.ReportMetric(float64(cpuTime()-start)/float64(b.N*perStream), "cpu-ns/chunk")
		})
	}
}

func cpuTime() int64 {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only for other arguments
	return usage.Utime.Nano() + usage.Stime.Nano()
}
