package cache

import (
	"flotilla/internal/metrics"
	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/protocol/prefix"
)

// Turn is one call's use of the cache.
type Turn struct {
	answer        *prefix.Answer
	several       bool // answers, which are no one text
	cache         *Cache
	index         *prefix.Index // that of the engine which got the call
	router        prefix.Source
	chain         *prefix.Chain
	prompt        []uint64
	promptBytes   int
	tokensPerByte float64
	probe         prefix.Probe
}

// Begin reads the prompt of a call that generates.
func (c *Cache) Begin(router string, request *protocol.Request, dialect protocol.Dialect, body *jsonedit.Object) *Turn {
	chain := prefix.Read(prefix.Scope(request.Model, request.CacheSalt), dialect, body)
	t := &Turn{cache: c, router: sourceOf(router), chain: chain, prompt: chain.Blocks, promptBytes: max(chain.Bytes, 1)}
	t.tokensPerByte = float64(request.Work.ContextTokens) / float64(t.promptBytes)
	t.answer, t.several = chain.Answer(dialect), request.Work.Sequences > 1
	c.mu.Lock()
	defer c.mu.Unlock()
	t.index = c.index
	// The usage of a resumed answer, or of several, is not that of one pass through the engine.
	if !request.Resumes && request.Work.Sequences == 1 {
		t.probe = t.index.Probe(t.prompt, t.index.Match(t.prompt), t.promptBytes)
	}
	return t
}

// Answer forgets what an earlier exchange with the engine gave, and returns the writer of what this one generates.
func (t *Turn) Answer() *prefix.Answer {
	if t.answer.Restart(); t.several {
		t.answer.Stop()
	}
	return t.answer
}

// Prefilled records that the engine holds the prompt.
func (t *Turn) Prefilled() { t.record(nil) }

// Finish records the prompt and the answer. It returns the entries of the answer,
// which are all that the calling router does not know. usage may be nil.
func (t *Turn) Finish(usage *metrics.Usage) []byte {
	t.answer.End()
	tokens := int(float64(t.chain.Bytes) * t.tokensPerByte)
	if usage != nil {
		t.tokensPerByte, tokens = float64(usage.Prompt)/float64(t.promptBytes), usage.Prompt+usage.Completion
	}
	entries := t.chain.Entries(len(t.prompt), t.tokensPerByte, tokens)
	if t.record(entries); usage != nil && usage.Cached != nil {
		t.cache.mu.Lock()
		defer t.cache.mu.Unlock()
		t.index.Learn(t.probe, float64(*usage.Cached)/float64(max(usage.Prompt, 1)))
	}
	return entries
}

func (t *Turn) record(answer []byte) {
	t.cache.mu.Lock()
	defer t.cache.mu.Unlock()
	t.index.Apply(answer, t.router)
	t.index.Use(t.prompt, t.tokensPerByte, t.router)
	t.index.Trim()
	t.cache.raise(t.router)
}
