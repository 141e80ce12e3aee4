package report

import (
	"math"
	"slices"

	"flotilla/cmd/internal/bench/arena"
	"flotilla/cmd/internal/bench/replay"
)

// contest is one scenario's standings.
type contest struct {
	trial     arena.Trial // any of its trials
	standings []standing
}

// standing is a router's figures at full size, each the mean over the seeds.
type standing struct {
	router arena.Router
	seeds  []uint64
	// speedup is the least that any of its runs had.
	speedup float64
	replay.Result
	// endToEnd and firstToken are its mean and its p99 over those of the peer
	// that is best at each, on the same seeds. They are 0 if no peer ran those.
	endToEnd, firstToken float64
}

// contests groups records, in the order that scenarios and routers first appear.
func contests(records []arena.Record) []contest {
	var all []contest
	for _, scenario := range groupBy(records, func(r arena.Record) string { return r.Trial.Scenario.Name }) {
		c := contest{trial: scenario[0].Trial}
		routers := groupBy(scenario, func(r arena.Record) arena.Router { return r.Trial.Router })
		for _, own := range routers {
			s := average(own)
			bestEndToEnd, bestFirstToken := math.Inf(1), math.Inf(1)
			for _, other := range routers {
				same := slices.DeleteFunc(slices.Clone(other), func(r arena.Record) bool { return !slices.Contains(s.seeds, r.Trial.Seed) })
				if peer := average(same); peer.router.IsPeer() && len(same) == len(own) && peer.Measured > 0 {
					bestEndToEnd, bestFirstToken = min(bestEndToEnd, peer.EndToEnd.Mean), min(bestFirstToken, peer.FirstToken.P99)
				}
			}
			s.endToEnd, s.firstToken = s.EndToEnd.Mean/bestEndToEnd, s.FirstToken.P99/bestFirstToken
			c.standings = append(c.standings, s)
		}
		all = append(all, c)
	}
	return all
}

// average leaves a router with no latencies if any of its runs measured nothing.
func average(records []arena.Record) standing {
	s := standing{speedup: math.Inf(1)}
	n := float64(len(records))
	add := func(sum *replay.Latency, l replay.Latency) {
		sum.Mean, sum.P50, sum.P99 = sum.Mean+l.Mean/n, sum.P50+l.P50/n, sum.P99+l.P99/n
	}
	var hits float64
	for _, record := range records {
		r := record.Trial.FullSize(record.Result)
		s.router, s.seeds = record.Trial.Router, append(s.seeds, record.Trial.Seed)
		s.speedup = min(s.speedup, record.Trial.Scenario.Scale.Speedup)
		s.Measured += r.Measured
		s.Errors += r.Errors
		add(&s.FirstToken, r.FirstToken)
		add(&s.EndToEnd, r.EndToEnd)
		if r.CacheHits != nil {
			hits += *r.CacheHits / n
			s.CacheHits = &hits
		}
		if r.HostCPU != nil && (s.HostCPU == nil || *r.HostCPU > *s.HostCPU) {
			s.HostCPU = r.HostCPU
		}
	}
	if slices.ContainsFunc(records, func(r arena.Record) bool { return r.Result.Measured == 0 }) {
		s.Measured, s.FirstToken, s.EndToEnd = 0, replay.Latency{}, replay.Latency{}
	}
	return s
}

func groupBy[K comparable](records []arena.Record, key func(arena.Record) K) [][]arena.Record {
	var groups [][]arena.Record
	index := map[K]int{}
	for _, record := range records {
		if _, seen := index[key(record)]; !seen {
			index[key(record)], groups = len(groups), append(groups, nil)
		}
		groups[index[key(record)]] = append(groups[index[key(record)]], record)
	}
	return groups
}
