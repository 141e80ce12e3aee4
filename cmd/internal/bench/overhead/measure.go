package overhead

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"flotilla/cmd/internal/bench/arena"
	"flotilla/cmd/internal/bench/replay"
	"flotilla/cmd/internal/bench/stub"
)

// reading is the usage of a router and of its workers at one moment.
type reading struct{ router, workers arena.Usage }

func (t trial) read() (r reading, err error) {
	if r.router, err = t.Router.Read(); err == nil {
		r.workers, err = t.Workers.Read()
	}
	return r, err
}

// sample applies a formula to the router, and to its workers if it has any.
func (t trial) sample(before, after reading, formula func(before, after arena.Usage) float64) Sample {
	s := Sample{Router: formula(before.router, after.router)}
	if len(t.Workers) > 0 {
		s.Workers = new(formula(before.workers, after.workers))
	}
	return s
}

// cpuEach returns the microseconds of CPU for each thing that work counts.
func (t trial) cpuEach(work func() (int, error)) (Sample, error) {
	hostCPU := replay.WatchHost()
	before, err1 := t.read()
	count, err2 := work()
	after, err3 := t.read()
	if err := errors.Join(err1, err2, err3); err != nil {
		return Sample{}, err
	}
	s := t.sample(before, after, func(before, after arena.Usage) float64 { return micros(after.CPU-before.CPU) / float64(count) })
	s.Count, s.HostCPU = count, hostCPU()
	return s, nil
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

func (t trial) warmUp(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, figureTimeout)
	defer cancel()
	_, err := load{request: stub.Request{PromptSize: small, Tokens: shortAnswer, Pace: stub.Instant}}.offer(ctx, t.dial, t.window)
	return err
}

func requestCPU(l load) func(context.Context, trial) (Sample, error) {
	return func(ctx context.Context, t trial) (Sample, error) {
		if _, err := l.offer(ctx, t.dial, t.window/5); err != nil {
			return Sample{}, err
		}
		return t.cpuEach(func() (int, error) { return l.offer(ctx, t.dial, t.window) })
	}
}

// chunkCPU measures the middle of long streams.
func chunkCPU(streams int, pace stub.Pace) func(context.Context, trial) (Sample, error) {
	return func(ctx context.Context, t trial) (Sample, error) {
		const settle = 200 * time.Millisecond
		window := max(t.window.Round(pace.Period()), pace.Period())
		ctx, hangUp := context.WithCancel(ctx)
		defer hangUp()
		ctx, crowd := openStreams(ctx, t.dial, streams, stub.Request{PromptSize: small, Tokens: int(figureTimeout / pace.Period()), Streamed: true, Pace: pace})
		time.Sleep(settle)
		s, err := t.cpuEach(func() (int, error) {
			before := crowd.tokens.Load()
			time.Sleep(window)
			chunks := int(crowd.tokens.Load() - before)
			// A router that falls behind merges chunks, which is cheaper.
			if due := streams * int(window/pace.Period()); chunks < due*9/10 {
				return 0, fmt.Errorf("only %d of %d chunks came in time", chunks, due)
			}
			return chunks, nil
		})
		failure := context.Cause(ctx)
		hangUp()
		_ = crowd.Wait() // they were cut
		time.Sleep(settle)
		return s, errors.Join(failure, err)
	}
}

// addedLatency compares the time to the end of an answer with that of asking the engine.
func addedLatency(request stub.Request) func(context.Context, trial) (Sample, error) {
	return func(ctx context.Context, t trial) (Sample, error) {
		direct, err1 := timeRequests(ctx, stub.HTTP1(t.engineURL), request, t.window/5)
		routed, err2 := timeRequests(ctx, t.dial, request, t.window/2)
		if err := errors.Join(err1, err2); err != nil {
			return Sample{}, err
		}
		return Sample{Router: SpreadOf(routed).Median - SpreadOf(direct).Median, Count: len(routed)}, nil
	}
}

// timeRequests returns microseconds. The first quarter of the requests only warm up.
func timeRequests(ctx context.Context, dial stub.Dialer, request stub.Request, duration time.Duration) (times []float64, err error) {
	client, err := dial(ctx)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	for start := time.Now(); time.Since(start) < duration; {
		asked := time.Now()
		if err := client.Ask(request); err != nil {
			return nil, err
		}
		times = append(times, micros(time.Since(asked)))
	}
	return slices.Delete(times, 0, len(times)/4), nil
}

var errFewFiles = errors.New("the hard limit on open files is too low")

// idleStreamMemory is the growth of resident memory, garbage included. It leaves
// out the kernel's socket buffers.
func idleStreamMemory(ctx context.Context, t trial) (Sample, error) {
	const wanted, otherFiles = 10_000, 500
	filesEach := 2
	if len(t.Workers) > 0 {
		filesEach = 1
	}
	streams := min(wanted, (t.maxFiles-otherFiles)/filesEach)
	if streams < wanted*9/10 {
		return Sample{}, fmt.Errorf("%w: %d allow only %d streams; raise it with ulimit -Hn", errFewFiles, t.maxFiles, streams)
	}
	before, err := t.read()
	if err != nil {
		return Sample{}, err
	}
	ctx, hangUp := context.WithCancel(ctx)
	ctx, crowd := openStreams(ctx, t.dial, streams, stub.Request{PromptSize: small, Tokens: 1000, Streamed: true, Pace: stub.Held})
	time.Sleep(t.window / 2)
	after, err := t.read()
	failure := context.Cause(ctx)
	hangUp()
	_ = crowd.Wait() // they were cut
	s := t.sample(before, after, func(before, after arena.Usage) float64 {
		return float64(after.Resident-before.Resident) / float64(streams) / (1 << 10)
	})
	s.Count = streams
	return s, errors.Join(failure, err)
}

func peakMemory(l load, duration time.Duration) func(context.Context, trial) (Sample, error) {
	return func(ctx context.Context, t trial) (Sample, error) {
		count, err1 := l.offer(ctx, t.dial, duration)
		after, err2 := t.read()
		s := t.sample(after, after, func(_, after arena.Usage) float64 { return float64(after.PeakResident) / (1 << 20) })
		s.Count = count
		return s, errors.Join(err1, err2)
	}
}
