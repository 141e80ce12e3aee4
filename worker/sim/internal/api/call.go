package api

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"

	"flotilla/worker/sim/internal/engine"
	"flotilla/worker/sim/internal/model"
	"flotilla/worker/sim/internal/nixl"
)

// Route is a generation route.
type Route int

// The generation routes.
const (
	Chat Route = iota
	Completions
	Messages
	Responses
)

// Call is an accepted generation request.
type Call struct {
	// Requests has one entry for each choice: n for each prompt.
	Requests []engine.Request
	Stream   bool

	frontend *Frontend
	route    Route
	chat     bool // on all routes but Completions
	body     []byte
	id       string
	created  int64
	n        int

	openings []string // by prompt, the text that precedes what is generated
	echo     bool
	echoOnly bool // nothing follows the echo

	parsesCalls, namesTool bool

	ticket Ticket      // of the request
	source nixl.Source // for that of the reply

	tokenIDs, finalUsage, continuousUsage bool
	// candidates is how many tokens have their log probability at each place of a whole completion.
	candidates int
}

// Parse reads and judges a request that arrived at a Unix time. The id is its
// X-Request-Id, if it has one.
func (f *Frontend) Parse(route Route, body []byte, id string, now int64) (*Call, *Error) {
	r, err := f.read(route, body)
	if err != nil {
		return nil, err
	}
	c := &Call{
		Stream: r.Stream, frontend: f, route: route, chat: route != Completions, body: body, created: now,
		parsesCalls: len(r.Tools) > 0 && r.ToolChoice.mode != "none", namesTool: r.ToolChoice.name != "",
		id: cmp.Or(id, r.RequestID, f.randomID()), n: max(valueOr(r.N, 1), 1), echo: r.Echo, tokenIDs: r.ReturnTokenIDs,
	}
	if o := r.StreamOptions; o != nil {
		c.finalUsage, c.continuousUsage = o.IncludeUsage, o.IncludeUsage && o.ContinuousUsage
	}
	check := f.checkPython
	if f.Rust {
		check = f.checkRust
	}
	task, err := f.task(r, c.chat)
	if err := cmp.Or(f.checkModel(r.Model), check(r, c.chat), err); err != nil {
		return nil, err
	}

	maxTokens, _ := r.maxTokens(c.chat)
	prompts := r.Prompt.all
	if c.chat {
		p, err := f.chatPrompt(r)
		if err != nil {
			return nil, err
		}
		prompts, c.id = []prompt{p}, "chatcmpl-"+c.id
		if route == Responses {
			c.id = cmp.Or(r.RequestID, "resp_"+f.randomID())
		}
		maxTokens = cmp.Or(maxTokens, orNull(f.DefaultMaxTokens), &f.MaxModelLen)
	} else {
		c.id = "cmpl-" + c.id
		if count, err := strconv.Atoi(string(r.Logprobs)); err == nil {
			c.candidates = min(max(count, 1), maxCandidates)
		}
		if c.echoOnly = r.Echo && *maxTokens == 0; c.echoOnly {
			maxTokens = new(1)
		}
	}
	for _, p := range prompts {
		if p.isText && f.Uncased {
			p.tokens = f.encode(model.Decode(p.tokens))
		}
		tokens, room, err := f.fit(r, c.chat, p, *maxTokens)
		if err != nil {
			return nil, err
		}
		c.add(r, task, tokens, room)
	}
	return c, nil
}

// read returns a request of any route as one of chat or completions.
func (f *Frontend) read(route Route, body []byte) (*request, *Error) {
	switch route {
	case Messages:
		r, err := f.messagesAsChat(body)
		if err == nil && r.MaxTokens == nil {
			err = f.malformed("max_tokens", "Field required")
		}
		return r, err
	case Responses:
		return f.responsesAsChat(body)
	}
	var r request
	err := f.decode(body, &r)
	if !f.Plugin {
		r.KVTransfer.OutputIDs = nil
	}
	if i := slices.IndexFunc(r.KVTransfer.OutputIDs, func(t model.Token) bool { return !t.Valid() }); i >= 0 {
		err = f.invalid("Token id %d is out of vocabulary", r.KVTransfer.OutputIDs[i])
	}
	return &r, err
}

// add appends the n choices of one prompt.
func (c *Call) add(r *request, task model.Task, tokens []model.Token, maxTokens int) {
	for i := range c.n {
		req := engine.Request{
			Prompt: tokens, CacheSalt: r.CacheSalt, MaxTokens: maxTokens, MinTokens: r.MinTokens,
			IgnoreEOS: r.IgnoreEOS, Stops: r.Stop, KeepStop: r.IncludeStop,
			Task: task, Carried: r.KVTransfer.OutputIDs[:min(len(r.KVTransfer.OutputIDs), maxTokens)],
		}
		req.Penalty = r.PresencePenalty != 0 || r.FrequencyPenalty != 0
		switch {
		case r.Seed != nil && !r.greedy():
			req.Seed = model.Seed(*r.Seed + int64(i))
		case valueOr(r.Temperature, 0) > 0 && (req.Penalty || !task.IsProse()):
			// These are the answers that a longer prompt cannot continue, so running them again must not seem to.
			req.Seed = model.Seed(rand.Int64())
		}
		c.Requests = append(c.Requests, req)
	}
	var opening string
	switch {
	case r.Echo && !c.chat:
		opening = model.Decode(tokens)
	case r.Echo && !valueOr(r.AddGenerationPrompt, !r.ContinueFinalMessage):
		opening = r.Messages[len(r.Messages)-1].Content.text
	}
	c.openings = append(c.openings, opening)
}

// LeakSplitPrompts imitates a defect of both real frontends: when a prompt's
// ids end inside a character, the answer's text starts with the whole prompt.
func (c *Call) LeakSplitPrompts() {
	for i := 0; i < len(c.Requests); i += c.n {
		tokens := c.Requests[i].Prompt
		context := model.NewContext(tokens, model.Sampling{})
		if split := len(context.Unfinished()); split > 0 {
			c.openings[i/c.n] += model.Decode(tokens[:len(tokens)-split])
		}
	}
}

func (c *Call) opening(index int) string { return c.openings[index/c.n] }

// maxTokens returns the limit that the request sets, and the field it is in.
// Only a chat can leave it unset.
func (r *request) maxTokens(chat bool) (*int, string) {
	switch {
	case !chat:
		return cmp.Or(r.MaxTokens, new(16)), "max_tokens"
	case r.MaxCompletionTokens != nil:
		return r.MaxCompletionTokens, "max_completion_tokens"
	}
	return r.MaxTokens, "max_tokens"
}

func (r *request) greedy() bool { return valueOr(r.Temperature, 1) == 0 }

func (f *Frontend) chatPrompt(r *request) (prompt, *Error) {
	ids := r.KVTransfer.PromptTokenIDs
	media := slices.ContainsFunc(r.Messages, func(m message) bool { return m.Content.media })
	if ids != nil && !f.Rust && !r.Echo && !media {
		return prompt{tokens: ids}, nil
	}
	tokens, err := f.render(&r.conversation)
	return prompt{tokens: tokens, isText: true}, err
}

func (f *Frontend) render(c *conversation) ([]model.Token, *Error) {
	// Only Rust lets continue_final_message switch the generation prompt off.
	opens := valueOr(c.AddGenerationPrompt, !f.Rust || !c.ContinueFinalMessage)
	ending := model.Closed
	switch {
	case c.Messages == nil:
		return nil, f.malformed("messages", "missing field `messages`")
	case len(c.Messages) == 0 && f.Rust:
		return nil, f.invalid("messages: Validation error: messages cannot be empty")
	case len(c.Messages) == 0:
		return nil, f.invalid("Cannot apply chat template to an empty conversation. Provide at least one message.")
	case opens && c.ContinueFinalMessage:
		return nil, f.invalid("Cannot set both `continue_final_message` and `add_generation_prompt` to True.")
	case opens:
		ending = model.NewAnswer
	case c.ContinueFinalMessage:
		ending = model.Continued
	}
	return f.encode(model.Render(c.turns(f.SystemPrompt), ending)), nil
}

// randomID returns an id of the length that the frontend's have.
func (f *Frontend) randomID() string {
	if f.Rust {
		return fmt.Sprintf("%08x", rand.Uint32())
	}
	return fmt.Sprintf("%016x", rand.Uint64())
}
