package vllm

import (
	"context"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

// call takes the `metrics` object out of an answer, which has to make way for the fleet's.
type call struct {
	engine.Call
	dialect protocol.Dialect
	figures engine.Figures
}

// Send passes a request to a server that is vLLM, or may be one behind a proxy.
func Send(ctx context.Context, client *engine.Client, request engine.Request) (engine.Call, error) {
	return send(ctx, client, request, false)
}

func send(ctx context.Context, client *engine.Client, request engine.Request, saltsCohereEmbed bool) (engine.Call, error) {
	request, err := withSalt(request, saltsCohereEmbed)
	if err != nil {
		return nil, err
	}
	answer, err := client.Send(ctx, request)
	if err != nil {
		return nil, blameChat(ctx, client, request.Route.Dialect, request.JSON, err)
	} else if !request.Route.Dialect.Generates() {
		return answer, nil
	}
	return &call{Call: answer, dialect: request.Route.Dialect}, nil
}

func (c *call) Figures() engine.Figures { return c.figures }

func (c *call) Next() (*engine.Event, error) {
	for {
		event, err := c.Call.Next()
		if err != nil || event.JSON == nil {
			return event, err
		}
		if c.take(event.JSON); !event.Emptied() {
			return event, nil
		}
	}
}

func (c *call) take(data *jsonedit.Object) {
	if figures := data.Get("metrics"); figures != "" {
		c.figures = readFigures(figures)
		data.Delete("metrics")
	}
	if c.dialect != protocol.DialectResponses {
		return
	}
	if response := data.Get("response"); response.Get("metrics").IsSet() {
		c.figures = readFigures(response.Get("metrics"))
		data.Set("response", response.With("metrics", ""))
	}
}
