package api

import (
	"bytes"
	"encoding/json"
	"fmt"

	"github.com/cespare/xxhash/v2"

	"flotilla/worker/sim/internal/model"
)

// request holds the fields that the simulator acts on. Others are ignored.
type request struct {
	conversation
	sampling
	wishes
	Model  string  `json:"model"`
	Prompt prompts `json:"prompt"`

	N                   *int   `json:"n"`
	MaxTokens           *int   `json:"max_tokens"`
	MaxCompletionTokens *int   `json:"max_completion_tokens"`
	MinTokens           int    `json:"min_tokens"`
	Truncate            *int   `json:"truncate_prompt_tokens"`
	TruncationSide      string `json:"truncation_side"`
	KVTransfer          struct {
		PromptTokenIDs []model.Token `json:"prompt_token_ids"`
		OutputIDs      []model.Token `json:"flotilla_output_ids"`
	} `json:"kv_transfer_params"`

	RequestID      string          `json:"request_id"`
	Echo           bool            `json:"echo"`
	Logprobs       json.RawMessage `json:"logprobs"` // a count for a completion, and a boolean for a chat
	ReturnTokenIDs bool            `json:"return_token_ids"`
	Stream         bool            `json:"stream"`
	StreamOptions  *struct {
		IncludeUsage    bool `json:"include_usage"`
		ContinuousUsage bool `json:"continuous_usage_stats"`
	} `json:"stream_options"`
}

// sampling is the part of a request that Responses has under the same names.
type sampling struct {
	Temperature      *float64 `json:"temperature"`
	Seed             *int64   `json:"seed"`
	PresencePenalty  float64  `json:"presence_penalty"`
	FrequencyPenalty float64  `json:"frequency_penalty"`
	IgnoreEOS        bool     `json:"ignore_eos"`
	Stop             stops    `json:"stop"`
	IncludeStop      bool     `json:"include_stop_str_in_output"`
	CacheSalt        string   `json:"cache_salt"`
}

// conversation is the part of a request that goes into the chat template.
type conversation struct {
	Messages             []message `json:"messages"`
	Tools                []tool    `json:"tools"`
	AddGenerationPrompt  *bool     `json:"add_generation_prompt"`
	ContinueFinalMessage bool      `json:"continue_final_message"`
}

type message struct {
	Role    string  `json:"role"`
	Content content `json:"content"`
	Calls   []tool  `json:"tool_calls"`
}

// content is a message's text, from a string or a list of parts. Any part that
// is not text stands as a few tokens that depend on its bytes.
type content struct {
	text  string
	media bool
}

func (c *content) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		return json.Unmarshal(data, &c.text)
	}
	var parts []json.RawMessage
	if err := json.Unmarshal(data, &parts); err != nil {
		return err
	}
	var text []byte
	for i, raw := range parts {
		if i > 0 {
			text = append(text, '\n')
		}
		var part struct {
			Text *string `json:"text"`
		}
		if json.Unmarshal(raw, &part) == nil && part.Text != nil {
			text = append(text, *part.Text...)
		} else {
			text, c.media = fmt.Appendf(text, "<%08x>", uint32(xxhash.Sum64(raw))), true
		}
	}
	c.text = string(text)
	return nil
}

// stops is one string or a list of them.
type stops []string

func (s *stops) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		*s = stops{""}
		return json.Unmarshal(data, &(*s)[0])
	}
	return json.Unmarshal(data, (*[]string)(s))
}

// prompt is text or token ids.
type prompt struct {
	tokens []model.Token
	isText bool
}

func (p *prompt) UnmarshalJSON(data []byte) error {
	if data[0] != '"' {
		return json.Unmarshal(data, &p.tokens)
	}
	var text string
	err := json.Unmarshal(data, &text)
	p.tokens, p.isText = model.Encode(text), true
	return err
}

// prompts is one prompt or a list of them.
type prompts struct {
	all    []prompt
	isList bool
}

func (p *prompts) UnmarshalJSON(data []byte) error {
	if data[0] == '[' {
		first := bytes.TrimSpace(data[1:])[0]
		p.isList = first == '"' || first == '['
	}
	if p.isList || string(data) == "null" {
		return json.Unmarshal(data, &p.all)
	}
	p.all = make([]prompt, 1)
	return p.all[0].UnmarshalJSON(data)
}
