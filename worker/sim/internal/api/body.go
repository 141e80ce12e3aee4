package api

import (
	"encoding/json"

	"flotilla/worker/sim/internal/engine"
	"flotilla/worker/sim/internal/model"
)

// gathered is the Whole of a chat or completion.
type gathered struct {
	tally
	texts  [][]byte
	tokens [][]model.Token
}

func newBody(c *Call) *gathered {
	return &gathered{tally: newTally(c), texts: make([][]byte, len(c.Requests)), tokens: make([][]model.Token, len(c.Requests))}
}

func (b *gathered) Add(out engine.Output) {
	b.count(out)
	if !b.echoOnly {
		b.texts[out.Index] = append(b.texts[out.Index], out.Text...)
	}
	if b.tokenIDs || b.candidates > 0 {
		b.tokens[out.Index] = append(b.tokens[out.Index], out.Tokens...)
	}
}

type body struct {
	ID             string                 `json:"id"`
	Object         string                 `json:"object"`
	Created        int64                  `json:"created"`
	Model          string                 `json:"model"`
	Choices        []choice               `json:"choices"`
	ServiceTier    null                   `json:"service_tier,omitzero"`
	Fingerprint    string                 `json:"system_fingerprint"`
	Usage          json.RawMessage        `json:"usage"`
	PromptLogprobs null                   `json:"prompt_logprobs,omitzero"`
	PromptTokenIDs *[]model.Token         `json:"prompt_token_ids,omitzero"`
	PromptText     null                   `json:"prompt_text,omitzero"`
	KVTransfer     *Ticket                `json:"kv_transfer_params"`
	ECTransfer     null                   `json:"ec_transfer_params"`
	Metrics        figure[requestMetrics] `json:"metrics,omitzero"`
}

type choice struct {
	Index          int            `json:"index"`
	Message        *answer        `json:"message,omitzero"`
	Text           *string        `json:"text,omitzero"`
	Logprobs       *logprobs      `json:"logprobs"`
	FinishReason   engine.Finish  `json:"finish_reason"`
	StopReason     *string        `json:"stop_reason"`
	TokenIDs       []model.Token  `json:"token_ids"`
	PromptLogprobs null           `json:"prompt_logprobs,omitzero"`
	PromptTokenIDs *[]model.Token `json:"prompt_token_ids,omitzero"`
	RoutedExperts  null           `json:"routed_experts,omitzero"`
}

type answer struct {
	Role         string      `json:"role"`
	Content      *string     `json:"content"`
	Refusal      null        `json:"refusal,omitzero"`
	Annotations  null        `json:"annotations,omitzero"`
	Audio        null        `json:"audio,omitzero"`
	FunctionCall null        `json:"function_call,omitzero"`
	Calls        []callDelta `json:"tool_calls,omitempty"`
	Reasoning    *string     `json:"reasoning"`
}

// show puts parsed output in place of the message's text.
func (a *answer) show(parts []*part) {
	a.Content = nil
	for _, p := range parts {
		switch text := p.text.String(); p.kind {
		case inReasoning:
			a.Reasoning = &text
		case inText:
			a.Content = &text
		default:
			a.Calls = append(a.Calls, callDelta{ID: p.id, Type: "function", Function: functionDelta{p.name, text}})
		}
	}
}

func (b *gathered) Bytes() []byte {
	python := null(!b.frontend.Rust)
	reply := body{
		ID: b.id, Object: "text_completion", Created: b.created, Model: b.frontend.Names[0],
		ServiceTier: python, Fingerprint: fingerprint, Usage: b.usage(), KVTransfer: b.issued(), Metrics: b.metrics(),
	}
	for i, result := range b.results {
		c := choice{Index: i, FinishReason: result.Finish, StopReason: orNull(result.Stop), RoutedExperts: python}
		text := b.opening(i) + string(b.texts[i])
		var prompt []model.Token
		if b.tokenIDs {
			prompt, c.TokenIDs = b.Requests[i].Prompt, b.tokens[i]
		}
		if b.candidates > 0 {
			c.Logprobs = logprobsOf(b.Requests[i], b.tokens[i], b.candidates)
		}
		if b.chat {
			c.Message = &answer{Role: "assistant", Content: &text, Refusal: python, Annotations: python, Audio: python, FunctionCall: python}
			if b.parsers != nil {
				c.Message.show(b.parsers[i].whole())
				c.FinishReason = b.finish(i)
			}
			reply.Object, reply.PromptLogprobs, reply.PromptTokenIDs, reply.PromptText = "chat.completion", true, &prompt, python
		} else {
			c.Text, c.PromptLogprobs, c.PromptTokenIDs = &text, true, &prompt
		}
		reply.Choices = append(reply.Choices, c)
	}
	return marshal(reply)
}
