// Package overhead measures what a router costs, in front of engines that cost nothing.
package overhead

import (
	"context"
	"time"

	"flotilla/cmd/internal/bench/arena"
	"flotilla/cmd/internal/bench/stub"
)

const (
	small = 2 << 10
	large = 256 << 10
	// shortAnswer keeps the cost of tokens out of the cost of a request.
	shortAnswer = 4
)

// Figure is one thing that is measured. Lower is better.
type Figure struct {
	Name, Title, Unit string

	company company
	measure func(context.Context, trial) (Sample, error)
}

// company says what else a router does in the life in which a figure is measured.
type company int

const (
	// afterOthers figures share a life, one after another.
	afterOthers company = iota
	// fresh figures get a life of their own.
	fresh
	// abreast figures are fresh, and measured on all routers at once. Their load is
	// fixed and light, and they do not depend on time.
	abreast
)

// trial is a router that is ready to be measured.
type trial struct {
	*arena.Stand
	engineURL string // of one engine behind it
	window    time.Duration
	maxFiles  int
}

// Figures returns them all, in the order in which they are measured. Long prompts
// come last, since some routers keep them.
func Figures() []Figure {
	whole := func(size int) stub.Request {
		return stub.Request{PromptSize: size, Tokens: shortAnswer, Pace: stub.Instant}
	}
	streamed := func(size int) stub.Request {
		return stub.Request{PromptSize: size, Tokens: shortAnswer, Pace: stub.Instant, Streamed: true}
	}
	return []Figure{
		{"latency", "Added p50 latency, one client, 2 KiB", "µs", afterOthers, addedLatency(whole(small))},
		{"latency-stream", "Added p50 latency, one client, 2 KiB, streamed", "µs", afterOthers, addedLatency(streamed(small))},
		{"chunk", "CPU a chunk, 256 streams at 20 ms", "µs", afterOthers, chunkCPU},
		{"small-paced", "CPU a request, 2 KiB, 400 a second", "µs", afterOthers, requestCPU(load{whole(small), 400})},
		{"small", "CPU a request, 2 KiB, 64 clients", "µs", afterOthers, requestCPU(load{whole(small), 0})},
		{"small-stream", "CPU a request, 2 KiB, 64 clients, streamed", "µs", afterOthers, requestCPU(load{streamed(small), 0})},
		{"large-paced", "CPU a request, 256 KiB, 40 a second", "µs", afterOthers, requestCPU(load{whole(large), 40})},
		{"large", "CPU a request, 256 KiB, 64 clients", "µs", afterOthers, requestCPU(load{whole(large), 0})},
		{"large-stream", "CPU a request, 256 KiB, 64 clients, streamed", "µs", afterOthers, requestCPU(load{streamed(large), 0})},
		{"idle-stream", "Memory for an idle stream, at 10,000", "KiB", fresh, idleStreamMemory},
		{"peak-memory", "Peak RSS after 50 s of distinct prompts", "MiB", abreast, peakMemory(load{whole(64 << 10), 100}, 50*time.Second)},
	}
}

// Routers returns the contestants.
func Routers() []arena.Router {
	return append(append([]arena.Router{arena.Nginx}, arena.Peers()...), arena.Flotilla, arena.FlotillaSecret)
}
