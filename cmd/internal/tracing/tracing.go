// Package tracing sends spans to an OpenTelemetry collector.
package tracing

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
)

const flushTimeout = 3 * time.Second

// Start returns a tracer whose spans go to the endpoint. stop sends the last of them.
func Start(ctx context.Context, endpoint, service string, log *slog.Logger) (tracer trace.Tracer, stop func(), err error) {
	exporter, err := newExporter(ctx, endpoint)
	if err != nil {
		return nil, nil, err
	}
	// The standard OTEL_ variables override the service's name and choose the sampler.
	identity, err := resource.New(ctx, resource.WithAttributes(attribute.String("service.name", service)), resource.WithHost(), resource.WithFromEnv())
	if err != nil {
		return nil, nil, err
	}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { log.Warn("cannot send spans", "error", err) }))
	provider := sdk.NewTracerProvider(sdk.WithBatcher(exporter), sdk.WithResource(identity))
	return provider.Tracer("flotilla"), func() {
		ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
		defer cancel()
		if err := provider.Shutdown(ctx); err != nil {
			otel.Handle(err)
		}
	}, nil
}

// newExporter speaks gRPC, as vLLM does, unless the endpoint or the environment means HTTP.
func newExporter(ctx context.Context, endpoint string) (sdk.SpanExporter, error) {
	if !strings.Contains(endpoint, "://") {
		endpoint = "grpc://" + endpoint
	}
	target, err := url.Parse(strings.Replace(endpoint, "grpc://", "http://", 1))
	if err != nil || target.Hostname() == "" || target.Scheme != "http" && target.Scheme != "https" {
		return nil, fmt.Errorf("%q is not a URL like grpc://host:4317 or http://host:4318/v1/traces", endpoint)
	}
	named := cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"), os.Getenv("OTEL_EXPORTER_OTLP_PROTOCOL"))
	if target.Path = strings.TrimSuffix(target.Path, "/"); target.Path == "" && target.Port() != "4318" && !strings.HasPrefix(named, "http") {
		return otlptracegrpc.New(ctx, otlptracegrpc.WithEndpointURL(target.String()))
	}
	target.Path = cmp.Or(target.Path, "/v1/traces")
	return otlptracehttp.New(ctx, otlptracehttp.WithEndpointURL(target.String()))
}
