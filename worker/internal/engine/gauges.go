package engine

import (
	"bytes"
	"context"
	"fmt"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// gauges maps a metric's name to the value of each of its series.
type gauges map[string][]float64

// scrapeGauges reads the named gauges from the engine's /metrics. An engine
// that refuses the page has none.
func scrapeGauges(ctx context.Context, client *Client, names ...string) (gauges, error) {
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
		for _, name := range names {
			if bytes.HasPrefix(line, []byte(name)) {
				wanted.Write(line)
				break
			}
		}
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(&wanted)
	if err != nil {
		return nil, fmt.Errorf("read /metrics: %w", err)
	}
	found := gauges{}
	for _, name := range names {
		for _, metric := range families[name].GetMetric() {
			found[name] = append(found[name], metric.GetUntyped().GetValue())
		}
	}
	return found, nil
}

func (g gauges) sum(name string) (sum float64) {
	for _, value := range g[name] {
		sum += value
	}
	return sum
}

func (g gauges) mean(name string) *float64 {
	if len(g[name]) == 0 {
		return nil
	}
	return new(g.sum(name) / float64(len(g[name])))
}
