package metrics

import (
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// departedSeriesLife is how long the series of a departed worker stay on the
// page, so that its last counts are scraped and a restart resets nothing.
const departedSeriesLife = 5 * time.Minute

// Engine names one worker's series.
type Engine struct {
	Model  string
	Worker string
}

// series holds one worker's counts.
type series struct {
	histograms [histogramCount]histogram
	counters   [counterCount]uint64
	finished   [len(finishReasons)]uint64
	flowed     flowed // beside counters
	positions  []int
	limit      int
	departed   time.Time // zero while the worker is in the fleet
}

// Collector exports vLLM's request-level families, counted from the requests
// that this router served.
type Collector struct {
	buckets Buckets

	mu     sync.Mutex
	series map[Engine]*series
	// expiredOutput is what flowed to series that are gone.
	expiredOutput uint64
}

// NewCollector returns a collector without series.
func NewCollector(buckets Buckets) *Collector {
	return &Collector{buckets: buckets, series: map[Engine]*series{}}
}

// Fleet is who has series.
type Fleet struct {
	Engines []Engine
	// Limits are by model. One that is left out keeps its last limit.
	Limits map[string]int
}

// Track must be called on every change, and now and then so that departed series expire.
func (c *Collector) Track(fleet Fleet) { c.track(fleet, time.Now()) }

func (c *Collector) track(fleet Fleet, now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range c.series {
		if s.departed.IsZero() {
			s.departed = now
		}
	}
	for _, engine := range fleet.Engines {
		if c.series[engine] == nil {
			c.series[engine] = &series{}
		}
		c.series[engine].departed = time.Time{}
	}
	maps.DeleteFunc(c.series, func(engine Engine, s *series) bool {
		if limit, known := fleet.Limits[engine.Model]; known {
			s.limit = limit
		}
		expired := !s.departed.IsZero() && now.Sub(s.departed) > departedSeriesLife
		if expired {
			c.expiredOutput += s.flowed.output.Load()
		}
		return expired
	})
}

// Describe implements prometheus.Collector.
func (c *Collector) Describe(descs chan<- *prometheus.Desc) {
	for _, family := range histograms {
		descs <- family.desc
	}
	for _, desc := range append(counters[:], successDesc, positionDesc) {
		descs <- desc
	}
}

// Collect implements prometheus.Collector. Every request needs the lock, so it is held
// for one worker's series at a time.
func (c *Collector) Collect(out chan<- prometheus.Metric) {
	c.mu.Lock()
	engines := slices.Collect(maps.Keys(c.series))
	c.mu.Unlock()
	for _, engine := range engines {
		var metrics []prometheus.Metric
		c.update(engine, func(o observer) { metrics = o.snapshot(engine) })
		for _, metric := range metrics {
			out <- metric
		}
	}
}

func (o observer) snapshot(engine Engine) (metrics []prometheus.Metric) {
	counter := func(desc *prometheus.Desc, value uint64, labels ...string) {
		labels = append([]string{engine.Model, engine.Worker}, labels...)
		metrics = append(metrics, prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(value), labels...))
	}
	for id, family := range histograms {
		metrics = append(metrics, o.histograms[id].metric(family.desc, o.buckets.shown(family.buckets, o.limit), engine.Model, engine.Worker))
	}
	counts := o.counters
	counts[promptTotal] += o.flowed.prompt.Load()
	counts[generationTotal] += o.flowed.output.Load()
	for id, desc := range counters {
		counter(desc, counts[id])
	}
	for i, reason := range finishReasons {
		counter(successDesc, o.finished[i], reason)
	}
	for position, count := range o.positions {
		counter(positionDesc, uint64(count), strconv.Itoa(position))
	}
	return metrics
}
