package engine

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// Sample is one series of an engine's /metrics.
type Sample struct {
	Labels map[string]string
	Value  float64
}

// Samples holds series by the name of their metric.
type Samples map[string][]Sample

// Scrape reads the named gauges and counters from the engine's /metrics. An
// engine that refuses the page has none.
func Scrape(ctx context.Context, client *Client, names ...string) (Samples, error) {
	return ScrapeAt(ctx, client, "/metrics", names)
}

// ScrapeAt is Scrape for a page at another target.
func ScrapeAt(ctx context.Context, client *Client, target string, names []string) (Samples, error) {
	page, err := client.Fetch(ctx, target, nil)
	if IsRefusal(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	// Samples are written alike in both exposition formats, and they are a few
	// lines of a 75 KB page.
	var wanted bytes.Buffer
	for line := range bytes.Lines(page) {
		if end := bytes.IndexAny(line, "{ "); end > 0 && slices.Contains(names, string(line[:end])) {
			wanted.Write(line)
		}
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(&wanted)
	if err != nil {
		return nil, fmt.Errorf("read /metrics: %w", err)
	}
	found := Samples{}
	for name, family := range families {
		for _, metric := range family.GetMetric() {
			labels := map[string]string{}
			for _, pair := range metric.GetLabel() {
				labels[pair.GetName()] = pair.GetValue()
			}
			found[name] = append(found[name], Sample{labels, metric.GetUntyped().GetValue()})
		}
	}
	return found, nil
}

// Keep drops the series that lack this value of a label.
func (s Samples) Keep(label, value string) {
	for name := range s {
		s[name] = slices.DeleteFunc(s[name], func(one Sample) bool { return one.Labels[label] != value })
	}
}

// Sum adds up all series of the named metrics.
func (s Samples) Sum(names ...string) (sum float64) {
	for _, name := range names {
		for _, one := range s[name] {
			sum += one.Value
		}
	}
	return sum
}

// Mean is nil for a metric without series.
func (s Samples) Mean(name string) *float64 {
	if len(s[name]) == 0 {
		return nil
	}
	return new(s.Sum(name) / float64(len(s[name])))
}
