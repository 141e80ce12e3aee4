package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	otlp "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"flotilla/worker/sim"
)

func TestATraceHasBothLegsAndTheTransfer(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	var spans []*otlp.Span
	sink := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		var export collector.ExportTraceServiceRequest
		if err := proto.Unmarshal(body, &export); err != nil {
			t.Error(err)
		}
		mu.Lock()
		defer mu.Unlock()
		for _, resource := range export.GetResourceSpans() {
			spans = append(spans, resource.GetScopeSpans()[0].GetSpans()...)
		}
	}))
	defer sink.Close()
	tracing := []string{"--otlp-traces-endpoint", sink.URL + "/v1/traces"}
	f := &simPair{router: startRouter(t, append(tracing, splitAll)...), single: startEngine(t, sim.Config{Instant: true})}
	f.p, f.d = startEngine(t, withConnector(sim.Config{})), startEngine(t, withConnector(sim.Config{}))
	f.attachBoth(tracing...)
	expect(t, "the route", f.ask("traced", withUsage), fromPToD)
	for _, p := range []*process{f.p.worker, f.d.worker, f.process} {
		p.stop()
	}

	mu.Lock()
	defer mu.Unlock()
	root := slices.IndexFunc(spans, func(span *otlp.Span) bool { return len(span.GetParentSpanId()) == 0 })
	if root < 0 {
		t.Fatalf("the router's span is not among %v", spans)
	}
	var children []string
	for _, span := range spans {
		attributes := map[string]string{}
		for _, attribute := range span.GetAttributes() {
			attributes[attribute.GetKey()] = attribute.GetValue().GetStringValue()
		}
		if slices.Equal(span.GetParentSpanId(), spans[root].GetSpanId()) && span.GetEndTimeUnixNano() > span.GetStartTimeUnixNano() {
			children = append(children, attributes["flotilla.leg"]+attributes["flotilla.prefill_worker"]+attributes["flotilla.decode_worker"]+" "+attributes["flotilla.outcome"])
		}
	}
	slices.Sort(children)
	expect(t, "the spans under the router's", fmt.Sprint(children), "[decode served pd done prefill served]")
}
