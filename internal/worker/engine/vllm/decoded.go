package vllm

import (
	"strings"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

// decoded is an answer whose prompt another engine has computed. Its usage gets the cached tokens
// of that one, since to its own engine all that was fetched may count as cached.
type decoded struct {
	engine.Call
	dialect protocol.Dialect
	prompt  int
	details jsonedit.Value // the prefill's prompt_tokens_details
}

func newDecoded(answer engine.Call, dialect protocol.Dialect, prefillUsage jsonedit.Value) *decoded {
	details := strings.Clone(string(prefillUsage.Get("prompt_tokens_details"))) // or it would keep the whole ticket
	return &decoded{Call: answer, dialect: dialect, prompt: engine.Count(prefillUsage.Get("prompt_tokens")), details: jsonedit.Value(details)}
}

func (d *decoded) Next() (*engine.Event, error) {
	event, err := d.Call.Next()
	if err != nil || event.JSON == nil {
		return event, err
	}
	data := event.JSON
	if data.Get(transferField).IsSet() { // under bidirectional_kv_xfer it is a ticket of its own
		data.Set(transferField, jsonedit.Null)
	}
	if usage := data.Get("usage"); usage.IsObject() {
		data.Set("usage", d.correct(usage))
	}
	if d.dialect.Chunked() {
		return event, nil
	}
	for _, wrapper := range []string{"response", "message"} {
		if reply := data.Get(wrapper); reply.Get("usage").IsObject() {
			data.Set(wrapper, reply.With("usage", d.correct(reply.Get("usage"))))
		}
	}
	return event, nil
}

// correct changes only the figures that the usage has.
func (d *decoded) correct(usage jsonedit.Value) jsonedit.Value {
	if counts := engine.ReadUsage(d.dialect, jsonedit.Value("").With("usage", usage)); counts == nil || counts.Cached == nil || counts.Prompt != d.prompt {
		return usage
	}
	cached, written := engine.Count(d.details.Get("cached_tokens")), engine.Count(d.details.Get("created_cache_tokens"))
	replace := func(object jsonedit.Value, name string, tokens int) jsonedit.Value {
		if !object.Get(name).IsSet() {
			return object
		}
		return object.With(name, jsonedit.Int(tokens))
	}
	switch d.dialect {
	case protocol.DialectMessages:
		usage = replace(replace(usage, "cache_read_input_tokens", cached), "cache_creation_input_tokens", written)
		return replace(usage, "input_tokens", d.prompt-cached-engine.Count(usage.Get("cache_creation_input_tokens")))
	case protocol.DialectResponses:
		const details = "input_tokens_details"
		return usage.With(details, replace(replace(usage.Get(details), "cached_tokens", cached), "cache_write_tokens", written))
	default:
		const details = "prompt_tokens_details"
		return usage.With(details, replace(replace(usage.Get(details), "cached_tokens", cached), "created_cache_tokens", written))
	}
}
