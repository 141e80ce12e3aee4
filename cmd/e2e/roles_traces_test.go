package e2e

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	otlp "go.opentelemetry.io/proto/otlp/trace/v1"

	"flotilla/worker/sim"
)

func TestATraceHasBothLegsAndTheTransfer(t *testing.T) {
	t.Parallel()
	tracing, traced := startTraceSink(t)
	f := &simPair{router: startRouter(t, append(tracing, splitAll)...), single: startEngine(t, sim.Config{Instant: true})}
	f.p, f.d = startEngine(t, withConnector(sim.Config{})), startEngine(t, withConnector(sim.Config{}))
	f.attachBoth(tracing...)
	expect(t, "the route", f.ask("traced", withUsage), fromPToD)
	for _, p := range []*process{f.p.worker, f.d.worker, f.process} {
		p.stop()
	}

	spans := slices.Concat(slices.Collect(maps.Values(traced()))...)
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
