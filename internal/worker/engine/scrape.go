package engine

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// sample is one series of an engine's /metrics.
type sample struct {
	labels map[string]string
	value  float64
}

// samples holds series by the name of their metric.
type samples map[string][]sample

// scrape reads the named gauges and counters from the engine's /metrics. An
// engine that refuses the page has none.
func scrape(ctx context.Context, client *Client, names ...string) (samples, error) {
	page, err := client.fetch(ctx, "/metrics", nil)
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
	found := samples{}
	for name, family := range families {
		for _, metric := range family.GetMetric() {
			labels := map[string]string{}
			for _, pair := range metric.GetLabel() {
				labels[pair.GetName()] = pair.GetValue()
			}
			found[name] = append(found[name], sample{labels, metric.GetUntyped().GetValue()})
		}
	}
	return found, nil
}

// keepRank drops the series of other ranks than the client's, if it has one.
func (s samples) keepRank(client *Client, label string) {
	if rank, chosen := client.Rank(); chosen {
		for name := range s {
			s[name] = slices.DeleteFunc(s[name], func(one sample) bool { return one.labels[label] != strconv.Itoa(rank) })
		}
	}
}

func (s samples) sum(names ...string) (sum float64) {
	for _, name := range names {
		for _, one := range s[name] {
			sum += one.value
		}
	}
	return sum
}

func (s samples) mean(name string) *float64 {
	if len(s[name]) == 0 {
		return nil
	}
	return new(s.sum(name) / float64(len(s[name])))
}
