// Package spans makes the OpenTelemetry spans of routers and workers. A span
// holds a request's figures under the GenAI attribute names, and never its text.
package spans

import (
	"context"
	"net/http"
	"strconv"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"flotilla/internal/metrics"
	"flotilla/internal/protocol"
)

// Call is what a span is about.
type Call struct {
	Route   protocol.Route
	Request *protocol.Request
	// ClientHeader names the span's parent. Without it, the request's own headers do.
	ClientHeader http.Header
}

// Start starts the span of a call, and makes it the parent in the request's headers.
// With a nil tracer it records nothing and passes the caller's trace on.
func Start(ctx context.Context, tracer trace.Tracer, call Call) (context.Context, trace.Span) {
	route, request := call.Route, call.Request
	var caller propagation.TextMapCarrier = carrier{request}
	if call.ClientHeader != nil {
		caller = propagation.HeaderCarrier(call.ClientHeader)
	}
	ctx = propagation.TraceContext{}.Extract(ctx, caller)
	var span trace.Span = noop.Span{}
	if tracer != nil {
		ctx, span = tracer.Start(ctx, route.Method+" "+route.Path, trace.WithSpanKind(trace.SpanKindServer), trace.WithAttributes(
			attribute.String("http.request.method", route.Method), attribute.String("http.route", route.Path),
			attribute.String("gen_ai.request.id", request.ID),
		))
		if name, known := operations[route.Dialect]; known {
			span.SetAttributes(attribute.String("gen_ai.operation.name", name))
		}
		if request.PrefillOnly {
			span.SetAttributes(attribute.String("flotilla.leg", "prefill"))
		} else if request.Partner != nil {
			span.SetAttributes(attribute.String("flotilla.leg", "decode"))
		}
	}
	propagation.TraceContext{}.Inject(ctx, carrier{request})
	return ctx, span
}

var operations = map[protocol.Dialect]string{
	protocol.DialectChat: "chat", protocol.DialectResponses: "chat", protocol.DialectMessages: "chat",
	protocol.DialectCompletion: "text_completion", protocol.DialectVLLMGenerate: "text_completion", protocol.DialectSGLangGenerate: "text_completion",
	protocol.DialectPooling: "embeddings",
}

// StatusClientLeft is nginx's status for a request whose client went away.
const StatusClientLeft = 499

// Result is how a request ended. What is unknown is left out of the span.
type Result struct {
	Model             string
	Outcome           string
	Status            int
	FinishReason      string
	Usage             *metrics.Usage
	Queue, FirstToken *time.Duration
}

// Finish ends a span.
func Finish(span trace.Span, result Result) {
	defer span.End()
	if !span.IsRecording() {
		return
	}
	span.SetAttributes(attribute.String("gen_ai.request.model", result.Model), attribute.String("flotilla.outcome", result.Outcome),
		attribute.Int("http.response.status_code", result.Status))
	if result.FinishReason != "" {
		span.SetAttributes(attribute.StringSlice("gen_ai.response.finish_reasons", []string{result.FinishReason}))
	}
	if usage := result.Usage; usage != nil {
		if usage.Prompt > 0 { // that of an unfinished stream may be unknown
			span.SetAttributes(attribute.Int("gen_ai.usage.input_tokens", usage.Prompt))
		}
		span.SetAttributes(attribute.Int("gen_ai.usage.output_tokens", usage.Completion))
	}
	// These two are named as in vLLM's own spans.
	for key, duration := range map[string]*time.Duration{"gen_ai.latency.time_in_queue": result.Queue, "gen_ai.latency.time_to_first_token": result.FirstToken} {
		if duration != nil {
			span.SetAttributes(attribute.Float64(key, duration.Seconds()))
		}
	}
	if result.Status >= http.StatusInternalServerError {
		span.SetAttributes(attribute.String("error.type", strconv.Itoa(result.Status)))
		span.SetStatus(codes.Error, result.Outcome)
	}
}

// AddTransfers gives the span in ctx a child for each prompt of the request that another worker was asked
// for. It starts at the end of that prefill, and has no length unless the transfer's time is known.
func AddTransfers(ctx context.Context, tracer trace.Tracer, request *metrics.Request) {
	if !trace.SpanFromContext(ctx).IsRecording() {
		return
	}
	for _, call := range request.Calls {
		split := call.Split
		if split == nil || !split.Asked() {
			continue
		}
		at := request.Arrival.Add(max(split.Dispatched, split.Ended))
		_, span := tracer.Start(ctx, "transfer", trace.WithTimestamp(at), trace.WithAttributes(
			attribute.String("flotilla.prefill_worker", split.Worker), attribute.String("flotilla.decode_worker", call.Worker),
			attribute.String("flotilla.outcome", split.Label()), attribute.Int("flotilla.transfer_tokens", split.Tokens()),
		))
		switch protocol.TransferOutcome(split.Outcome) {
		case protocol.TransferNoTicket, protocol.TransferFailed, protocol.TransferDoubted:
			span.SetStatus(codes.Error, split.Outcome)
		}
		if split.Took != nil {
			at = at.Add(max(0, *split.Took))
		}
		span.End(trace.WithTimestamp(at))
	}
}

// carrier carries a trace in the headers of a request.
type carrier struct{ *protocol.Request }

// Get implements propagation.TextMapCarrier.
func (h carrier) Get(key string) string {
	for _, header := range h.Headers {
		if header.Name == key {
			return header.Value
		}
	}
	return ""
}

// Set implements propagation.TextMapCarrier.
func (h carrier) Set(key, value string) {
	for i := range h.Headers {
		if h.Headers[i].Name == key {
			h.Headers[i].Value = value
			return
		}
	}
	h.Headers = append(h.Headers, protocol.Header{Name: key, Value: value})
}

// Keys implements propagation.TextMapCarrier.
func (h carrier) Keys() (keys []string) {
	for _, header := range h.Headers {
		keys = append(keys, header.Name)
	}
	return keys
}
