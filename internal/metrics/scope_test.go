package metrics

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

func fleetOf(workers int) Fleet {
	fleet := Fleet{Limits: map[string]int{"m": 100}}
	for i := range workers {
		fleet.Engines = append(fleet.Engines, Engine{Model: "m", Worker: fmt.Sprint("w", i)})
	}
	return fleet
}

func ask(collector *Collector, query string) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	Page(prometheus.NewRegistry(), collector).ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics"+query, nil))
	return response
}

// serveOneEach gives every worker a finished stream and a cancelled one. Their times add up without rounding.
func serveOneEach(collector *Collector, fleet Fleet) {
	for i, engine := range fleet.Engines {
		flow := Flow{Gaps: collector.NewGaps()}
		flow.Gaps.Add(time.Duration(i) * time.Second / 8)
		call := timedCall(engine.Worker, 0, 0, time.Duration(i)*time.Second, 2*time.Second, 5)
		collector.Observe(Sequence{Engine: engine, Call: call, FirstToken: call.FirstToken(), Flow: flow})
		collector.ObservePrompt(Prompt{Engine: engine, Sequences: 1, MostTokens: i})
		collector.ObserveUnfinished(&flow, engine)
	}
}

// sums adds up each histogram's samples over the engines, as a dashboard does.
func sums(t *testing.T, collector *Collector, query string) string {
	t.Helper()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(ask(collector, query).Body)
	if err != nil || len(families) != int(histogramCount) {
		t.Fatalf("%d families: %v", len(families), err)
	}
	total := map[string]float64{}
	for name, family := range families {
		for _, metric := range family.GetMetric() {
			total[name] += metric.GetHistogram().GetSampleSum()
			for _, bucket := range metric.GetHistogram().GetBucket() {
				total[fmt.Sprint(name, " le ", bucket.GetUpperBound())] += float64(bucket.GetCumulativeCount())
			}
		}
	}
	return fmt.Sprint(total)
}

func TestAModelsHistogramsAreTheSumOfItsWorkersAndOutliveThem(t *testing.T) {
	collector, now := NewCollector(Buckets{}), time.Now()
	collector.track(fleetOf(5), now)
	unused := sums(t, collector, "?histograms=model")
	serveOneEach(collector, fleetOf(5))
	want := sums(t, collector, "?histograms=worker")
	if got := sums(t, collector, "?histograms=model"); got != want || got == unused {
		t.Errorf("the model has\n%s\nand its workers\n%s", got, want)
	}
	collector.track(fleetOf(1), now)
	collector.track(fleetOf(1), now.Add(time.Hour))
	if got := sums(t, collector, "?histograms=model"); got != want || sums(t, collector, "?histograms=worker") == want {
		t.Errorf("after four have left, the model has\n%s\nwant\n%s", got, want)
	}
	collector.track(Fleet{}, now.Add(time.Hour))
	collector.track(Fleet{}, now.Add(2*time.Hour))
	if page := ask(collector, "?histograms=model").Body.String(); page != "" {
		t.Errorf("a model without workers stays:\n%s", page)
	}
}

func TestTheDefaultPageTurnsToModelsOnceAndForGood(t *testing.T) {
	collector := NewCollector(Buckets{})
	for _, step := range []struct {
		workers  int
		outgrown bool
		like     string
	}{{mostWithOwnHistograms, false, "worker"}, {mostWithOwnHistograms + 1, true, "model"}, {500, false, "model"}, {1, false, "model"}} {
		outgrown := collector.Track(fleetOf(step.workers))
		page := ask(collector, "").Body.String()
		if outgrown != step.outgrown || page != ask(collector, "?histograms="+step.like).Body.String() || strings.Contains(page, `engine="all"`) != (step.like == "model") {
			t.Errorf("%+v: Track returned %t, and the page begins %.400s", step, outgrown, page)
		}
	}
	if got := ask(collector, "?histograms=all"); got.Code != http.StatusBadRequest || !strings.Contains(got.Body.String(), "histograms=worker") {
		t.Errorf("an unknown scope gets %d: %s", got.Code, got.Body)
	}
}
