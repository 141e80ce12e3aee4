package e2e

import (
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	otlp "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"
)

// startTraceSink returns the flags that send traces to it, and what has arrived. A process sends its last spans as it stops.
func startTraceSink(t *testing.T) (flags []string, byService func() map[string][]*otlp.Span) {
	var mu sync.Mutex
	var resources []*otlp.ResourceSpans
	sink := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		var export collector.ExportTraceServiceRequest
		if err := proto.Unmarshal(body, &export); err != nil {
			t.Error(err)
		}
		mu.Lock()
		defer mu.Unlock()
		resources = append(resources, export.GetResourceSpans()...)
	}))
	t.Cleanup(sink.Close)
	return []string{"--otlp-traces-endpoint", sink.URL + "/v1/traces"}, func() map[string][]*otlp.Span {
		mu.Lock()
		defer mu.Unlock()
		spans := map[string][]*otlp.Span{}
		for _, resource := range resources {
			for _, attribute := range resource.GetResource().GetAttributes() {
				if service := attribute.GetValue().GetStringValue(); attribute.GetKey() == "service.name" {
					spans[service] = append(spans[service], resource.GetScopeSpans()[0].GetSpans()...)
				}
			}
		}
		return spans
	}
}
