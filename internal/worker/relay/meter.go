package relay

import (
	"context"
	"net/http"

	"flotilla/internal/metrics"
	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

// maxMetered bounds the sequences of one call whose tokens are kept apart.
const maxMetered = 1 << 14

// meter adds up the tokens of a call whose route gives no report, or one without usage.
type meter struct {
	// sequences has the last that the engine told of each, by its index.
	sequences map[int]metrics.Usage
	total     metrics.Usage
	cached    int
}

// measure reads a reply or an event, and reports whether it told of any tokens.
func (c *Call) measure(reply *jsonedit.Object, index int) bool {
	usage := engine.ReadUsage(c.Route.Dialect, reply.Select("usage", "meta_info").Value())
	if usage == nil {
		usage = engine.ReadUsage(protocol.DialectResponses, reply.Select("usage").Value())
	}
	if usage == nil {
		usage = engine.NewUsage(pooledTokens(reply.Get("usage"), reply.Get("meta")), "0", "")
	}
	if read := c.Adapter.Traits().OwnUsage; usage == nil && read != nil {
		usage = read(reply)
	}
	m := &c.meter
	if usage == nil || len(m.sequences) >= maxMetered {
		return false
	}
	if own, numbered := reply.Get("index").Int(); numbered {
		index = own
	}
	if m.sequences == nil {
		m.sequences = map[int]metrics.Usage{}
	}
	before := m.sequences[index]
	m.sequences[index] = *usage
	m.total.Prompt += usage.Prompt - before.Prompt
	m.total.Completion += usage.Completion - before.Completion
	if before.Cached != nil {
		m.cached -= *before.Cached
	}
	if usage.Cached != nil {
		m.cached, m.total.Cached = m.cached+*usage.Cached, &m.cached
	}
	return true
}

// measureEach reads a reply that is a list of those to several prompts.
func (c *Call) measureEach(replies jsonedit.Value) {
	index, reply := 0, jsonedit.NewObject()
	for element := range replies.Elements() {
		if reply.Load(element) == nil {
			c.measure(reply, index)
		}
		index++
	}
}

// used returns nil if the engine has told nothing.
func (m *meter) used() *metrics.Usage {
	if m.sequences == nil {
		return nil
	}
	return &m.total
}

// countOnly tells the prompt's tokens where the tokenizer gives them, and never runs the model.
func (c *Call) countOnly(ctx context.Context) *protocol.End {
	end := &protocol.End{Outcome: protocol.OutcomeServed, Status: http.StatusOK}
	request := c.admitted(c.body)
	if translate := request.Traits.AsChat[request.Dialect]; translate != nil {
		if chat, err := translate(c.body); err == nil {
			request.Dialect, request.Body = protocol.DialectChat, chat
		}
	}
	countable := request.Dialect == protocol.DialectChat || request.Dialect == protocol.DialectCompletion
	if !countable || request.HasMedia() || request.Traits.TruncatesSilently {
		return end
	}
	if tokens, err := c.Adapter.CountTokens(ctx, request.Dialect, request.Body); err == nil {
		end.Used = &metrics.Usage{Prompt: tokens}
	}
	return end
}
