package report

import (
	"fmt"
	"math"
	"slices"

	"flotilla/cmd/internal/bench/arena"
	"flotilla/cmd/internal/bench/replay"
)

// figure is something that routers are compared by, at full size.
type figure struct {
	name string
	of   func(replay.Result) float64
}

var (
	endToEndMean  = figure{"Mean end-to-end time", func(r replay.Result) float64 { return r.EndToEnd.Mean }}
	firstTokenP99 = figure{"p99 first-token time", func(r replay.Result) float64 { return r.FirstToken.P99 }}
	figures       = []figure{endToEndMean, firstTokenP99, {"p99 end-to-end time", func(r replay.Result) float64 { return r.EndToEnd.P99 }}}
)

// scores hold one figure of one contest, by router and seed.
type scores map[arena.Router]map[uint64]float64

func (s scores) add(t arena.Trial, value float64) {
	if s[t.Router] == nil {
		s[t.Router] = map[uint64]float64{}
	}
	s[t.Router][t.Seed] = value
}

// scores leaves out a run that measured nothing.
func (f figure) scores(contest []arena.Record) scores {
	s := scores{}
	for _, record := range contest {
		if record.Result.Measured > 0 {
			s.add(record.Trial, f.of(record.Trial.FullSize(record.Result)))
		}
	}
	return s
}

// spread is a figure over all seeds, and the least and most that one seed gave. It is zero if unknown.
type spread struct{ overall, least, most float64 }

func (s spread) String() string {
	switch {
	case s == spread{}:
		return unknown
	case s.least == s.most:
		return fmt.Sprintf("%.2f", s.overall)
	}
	return fmt.Sprintf("%.2f (%.2f to %.2f)", s.overall, s.least, s.most)
}

// over divides a router's scores by a base for each seed.
func (s scores) over(router arena.Router, base func(seed uint64) float64) spread {
	var own, bases float64
	var ratios []float64
	for seed, value := range s[router] {
		own, bases, ratios = own+value, bases+base(seed), append(ratios, value/base(seed))
	}
	if len(ratios) == 0 {
		return spread{}
	}
	return spread{own / bases, slices.Min(ratios), slices.Max(ratios)}
}

func lower(a, b float64) bool  { return a < b }
func higher(a, b float64) bool { return a > b }

// toBestPeer compares a router with the peer whose mean is best, of those that ran all its seeds.
func (s scores) toBestPeer(router arena.Router, better func(a, b float64) bool) spread {
	_, ratio := s.toBest(router, arena.Router.IsPeer, better)
	return ratio
}

// toBest is toBestPeer for any rivals, and also names the best. That is "" if there is none.
func (s scores) toBest(router arena.Router, isRival func(arena.Router) bool, better func(a, b float64) bool) (best arena.Router, worst spread) {
	// The ratio to the best rival is the least flattering.
	for rival, theirs := range s {
		ranAll := isRival(rival) && len(s[router]) > 0
		for seed := range s[router] {
			ranAll = ranAll && theirs[seed] > 0
		}
		if !ranAll {
			continue
		}
		if ratio := s.over(router, func(seed uint64) float64 { return theirs[seed] }); worst == (spread{}) || better(worst.overall, ratio.overall) {
			best, worst = rival, ratio
		}
	}
	return best, worst
}

// average returns the mean of some runs at full size, with the most host CPU and the slowest
// clock that any had. It has no latencies if any of them measured nothing.
func average(records []arena.Record) (mean replay.Result, speedup float64) {
	speedup = math.Inf(1)
	n := float64(len(records))
	add := func(sum *replay.Latency, l replay.Latency) {
		sum.Mean, sum.P50, sum.P99 = sum.Mean+l.Mean/n, sum.P50+l.P50/n, sum.P99+l.P99/n
	}
	var hits, split float64
	for _, record := range records {
		r := record.Trial.FullSize(record.Result)
		speedup = min(speedup, record.Trial.Scenario.Scale.Speedup)
		mean.Measured += r.Measured
		mean.Errors += r.Errors
		add(&mean.FirstToken, r.FirstToken)
		add(&mean.EndToEnd, r.EndToEnd)
		add(&mean.Gap, r.Gap)
		if r.Split != nil {
			split += *r.Split / n
			mean.Split = &split
		}
		if r.CacheHits != nil {
			hits += *r.CacheHits / n
			mean.CacheHits = &hits
		}
		if r.HostCPU != nil && (mean.HostCPU == nil || *r.HostCPU > *mean.HostCPU) {
			mean.HostCPU = r.HostCPU
		}
	}
	if slices.ContainsFunc(records, func(r arena.Record) bool { return r.Result.Measured == 0 }) {
		mean.Measured = 0
	}
	return mean, speedup
}

// groupBy keeps the order in which keys first appear.
func groupBy[T any, K comparable](items []T, key func(T) K) [][]T {
	var groups [][]T
	index := map[K]int{}
	for _, item := range items {
		if _, seen := index[key(item)]; !seen {
			index[key(item)], groups = len(groups), append(groups, nil)
		}
		groups[index[key(item)]] = append(groups[index[key(item)]], item)
	}
	return groups
}
