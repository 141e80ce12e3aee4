package llamacpp

import "flotilla/internal/worker/engine"

// call reads the `timings` of an answer, and leaves them where they are.
type call struct {
	engine.Call
	onClose func()
	figures engine.Figures
}

func (c *call) Figures() engine.Figures { return c.figures }

func (c *call) Next() (*engine.Event, error) {
	event, err := c.Call.Next()
	// The timings beside a prompt's progress may be the previous request's.
	if err == nil && event.JSON != nil && event.JSON.Get("timings").IsSet() && !event.JSON.Get("prompt_progress").IsSet() {
		c.figures = readFigures(event.JSON.Get("timings"))
	}
	return event, err
}

func (c *call) Close() {
	c.onClose()
	c.Call.Close()
}
