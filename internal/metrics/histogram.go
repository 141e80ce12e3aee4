package metrics

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"
)

// tokenLadder is 1, 2, 5, 10, ... up to 500 million. The bounds for any limit
// are its first part, so tokens are counted on all of it and a change of the
// limit only changes how much is shown.
var tokenLadder = func() (ladder []float64) {
	for power := 1.0; power < 1e9; power *= 10 {
		ladder = append(ladder, power, 2*power, 5*power)
	}
	return ladder
}()

// tokenBounds returns the 1-2-5 bounds that are at most limit.
func tokenBounds(limit int) []float64 {
	count, onLadder := slices.BinarySearch(tokenLadder, float64(limit))
	if onLadder {
		count++
	}
	return tokenLadder[:count]
}

// histogram counts observations by bound. Its owner guards it.
type histogram struct {
	counts []int // per bound, not cumulative
	total  int
	sum    float64
}

func (h *histogram) observe(bounds []float64, value float64, times int) {
	if h.counts == nil {
		h.counts = make([]int, len(bounds))
	}
	if i, _ := slices.BinarySearch(bounds, value); i < len(bounds) {
		h.counts[i] += times
	}
	h.total += times
	h.sum += value * float64(times)
}

// add adds a histogram of the same bounds.
func (h *histogram) add(other histogram) {
	h.counts = addPadded(h.counts, other.counts)
	h.total += other.total
	h.sum += other.sum
}

// metric shows the histogram with a first part of the bounds that it counts on.
func (h *histogram) metric(desc *prometheus.Desc, shown []float64, labels ...string) prometheus.Metric {
	buckets := make(map[float64]uint64, len(shown))
	var cumulative uint64
	for i, bound := range shown {
		if h.counts != nil {
			cumulative += uint64(h.counts[i])
		}
		buckets[bound] = cumulative
	}
	return prometheus.MustNewConstHistogram(desc, uint64(h.total), h.sum, buckets, labels...)
}
