package relay

import (
	"context"
	"errors"
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/limit"
)

// trial is a call for one token, whose usage counts a prompt. It does the prompt's prefill,
// after which the real call finds everything cached. So it is the trial that tells what was
// cached when the request came, and its time is part of the request's prefill.
type trial struct {
	dialect      protocol.Dialect
	reply        jsonedit.Value
	promptTokens int
	took         time.Duration
}

func (c *Call) countByTrial(ctx context.Context, request limit.Request) (int, error) {
	began := time.Now()
	reply, err := c.ask(ctx, c.Route, request.OneToken())
	if err != nil {
		return 0, err
	}
	usage := engine.ReadUsage(request.Dialect, reply)
	if usage == nil {
		return 0, errors.New("it reports no usage, so prompts cannot be held to the fleet limit")
	}
	if c.trial == nil {
		c.trial = &trial{dialect: request.Dialect, reply: reply, promptTokens: usage.Prompt, took: time.Since(began)}
	}
	if request.Traits.TruncatesSilently && request.Dialect != protocol.DialectChat {
		return c.countUndropped(ctx, request, usage.Prompt)
	}
	return usage.Prompt, nil
}

// countUndropped returns the count of a trial, unless the engine dropped messages from it.
// It has if the count is the same without the oldest.
func (c *Call) countUndropped(ctx context.Context, request limit.Request, tokens int) (int, error) {
	size := len(request.Body.Bytes())
	// No message has more tokens than bytes, so with that much room none was dropped.
	if request.Body = protocol.WithoutOldestMessage(request.Dialect, request.Body); request.Body == nil || tokens+size < request.EngineLimit {
		return tokens, nil
	}
	reply, err := c.ask(ctx, c.Route, request.OneToken())
	if usage := engine.ReadUsage(request.Dialect, reply); usage != nil && usage.Prompt == tokens {
		return limit.OverEngineLimit, nil
	}
	return tokens, err
}

// correct returns the answer with the trial's cache figures. A nil trial changes nothing.
func (t *trial) correct(answer engine.Call) engine.Call {
	if t == nil {
		return answer
	}
	return afterTrial{answer, t}
}

type afterTrial struct {
	engine.Call
	trial *trial
}

func (a afterTrial) Next() (*engine.Event, error) {
	event, err := a.Call.Next()
	if err == nil && event.JSON != nil {
		a.trial.correctEvent(event.JSON)
	}
	return event, err
}

func (a afterTrial) Figures() engine.Figures {
	figures := a.Call.Figures()
	if prefill := figures.Timing.Prefill; prefill != nil {
		figures.Timing.Prefill = new(*prefill + a.trial.took)
	}
	return figures
}

func (t *trial) correctEvent(event *jsonedit.Object) {
	holder, members := cacheFigures(t.dialect)
	// The events of Responses and Messages wrap the reply.
	for _, wrapper := range []string{"response", "message"} {
		if reply := event.Get(wrapper); reply.Get(holder).IsObject() {
			event.Set(wrapper, reply.With(holder, t.corrected(reply.Get(holder), holder, members)))
		}
	}
	if counts := event.Get(holder); counts.IsObject() {
		event.Set(holder, t.corrected(counts, holder, members))
	}
}

// corrected leaves the counts of any other prompt alone: those of a list, of a continuation,
// or of several turns with tools.
func (t *trial) corrected(counts jsonedit.Value, holder string, members []string) jsonedit.Value {
	usage := engine.ReadUsage(t.dialect, jsonedit.Value("").With(holder, counts))
	if usage == nil || usage.Cached == nil || usage.Prompt != t.promptTokens {
		return counts
	}
	for _, member := range members {
		counts = counts.With(member, t.reply.Get(holder).Get(member))
	}
	return counts
}

// cacheFigures names the member of a reply that holds its token counts, and those
// members of it that depend on the cache.
func cacheFigures(dialect protocol.Dialect) (holder string, members []string) {
	switch dialect {
	case protocol.DialectResponses:
		return "usage", []string{"input_tokens_details"}
	case protocol.DialectMessages:
		return "usage", []string{"input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"}
	case protocol.DialectSGLangGenerate:
		return "meta_info", []string{"cached_tokens", "cached_tokens_details"}
	}
	return "usage", []string{"prompt_tokens_details"}
}
