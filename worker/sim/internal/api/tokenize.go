package api

import (
	"slices"

	"flotilla/worker/sim/internal/model"
)

// Tokenize answers /tokenize. Like vLLM it does not stop at the model's limit.
func (f *Frontend) Tokenize(body []byte) ([]byte, *Error) {
	var r struct {
		conversation
		Model   string  `json:"model"`
		Prompt  *string `json:"prompt"`
		Strings bool    `json:"return_token_strs"`
	}
	if err := f.decode(body, &r); err != nil {
		return nil, err
	}
	if err := f.checkModel(r.Model); err != nil {
		return nil, err
	}
	var tokens []model.Token
	var err *Error
	if r.Prompt != nil {
		tokens = f.encode(*r.Prompt)
	} else if tokens, err = f.render(&r.conversation); err != nil {
		return nil, err
	}
	var texts []string
	if r.Strings {
		texts = make([]string, len(tokens))
		for i := range tokens {
			texts[i] = model.Decode(tokens[i : i+1])
		}
	}
	return marshal(struct {
		Count       int           `json:"count"`
		MaxModelLen int           `json:"max_model_len"`
		Tokens      []model.Token `json:"tokens"`
		Strings     []string      `json:"token_strs"`
	}{len(tokens), f.MaxModelLen, tokens, texts}), nil
}

// Detokenize answers /detokenize. Like vLLM it skips unknown ids.
func (f *Frontend) Detokenize(body []byte) ([]byte, *Error) {
	var r struct {
		Model  string        `json:"model"`
		Tokens []model.Token `json:"tokens"`
	}
	if err := f.decode(body, &r); err != nil {
		return nil, err
	}
	if r.Tokens == nil {
		return nil, f.malformed("tokens", "missing field `tokens`")
	}
	if err := f.checkModel(r.Model); err != nil {
		return nil, err
	}
	known := slices.DeleteFunc(r.Tokens, func(t model.Token) bool { return !t.Valid() })
	return marshal(struct {
		Prompt string `json:"prompt"`
	}{model.Decode(known)}), nil
}
