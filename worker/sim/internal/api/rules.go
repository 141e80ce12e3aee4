package api

import (
	"slices"
	"strconv"
	"strings"

	"flotilla/worker/sim/internal/model"
)

// maxChoices bounds n, as VLLM_MAX_N_SEQUENCES does.
const maxChoices = 16384

// checkPython applies the Python frontend's rules that need no prompt length.
func (f *Frontend) checkPython(r *request, chat bool) *Error {
	n, temperature := valueOr(r.N, 1), valueOr(r.Temperature, 1)
	maxTokens, maxTokensField := r.maxTokens(chat)
	switch {
	case r.StreamOptions != nil && !r.Stream:
		return f.invalid("Stream options can only be defined when `stream=True`. (parameter=stream_options)").about("stream_options")
	case !chat && (len(r.Prompt.all) == 0 || !r.Prompt.isList && len(r.Prompt.all[0].tokens) == 0):
		return f.invalid("Either prompt or prompt_embeds must be provided and non-empty. (parameter=prompt)").about("prompt")
	case valueOr(r.Truncate, 0) < -1:
		return f.malformed("truncate_prompt_tokens", "Input should be greater than or equal to -1")
	case valueOr(maxTokens, 0) > f.MaxModelLen:
		return f.invalid("%s=%d cannot be greater than max_model_len=%d. Please request fewer output tokens.",
			maxTokensField, *maxTokens, f.MaxModelLen).citing(maxTokensField, *maxTokens)
	case valueOr(r.Truncate, 0) > f.MaxModelLen:
		return f.invalid("truncate_prompt_tokens=%d cannot be greater than max_model_len = %d. Please request a smaller truncation size.",
			*r.Truncate, f.MaxModelLen).citing("truncate_prompt_tokens", *r.Truncate)
	case n < 1:
		return f.invalid("n must be at least 1, got %d.", n)
	case n > maxChoices:
		return f.invalid("n must be at most %d, got %d.", maxChoices, n)
	case temperature < 0:
		value := pythonFloat(temperature)
		return f.invalid("temperature must be non-negative, got %s.", value).citing("temperature", value)
	case r.MinTokens < 0:
		return f.invalid("min_tokens must be greater than or equal to 0, got %d.", r.MinTokens)
	case slices.Contains(r.Stop, ""):
		return f.invalid("stop cannot contain an empty string.")
	case n > 1 && r.greedy():
		return f.invalid("n must be 1 when using greedy sampling, got %d.", n)
	}
	return nil
}

// checkRust applies the Rust frontend's rules that need no prompt length.
func (f *Frontend) checkRust(r *request, chat bool) *Error {
	n, temperature := valueOr(r.N, 1), valueOr(r.Temperature, 1)
	maxTokens, _ := r.maxTokens(chat)
	room := f.MaxModelLen - valueOr(maxTokens, 0)
	switch {
	case !chat && r.Prompt.all == nil:
		return f.malformed("prompt", "missing field `prompt`")
	case !chat && r.Prompt.isList:
		return f.malformed("prompt", "prompt: data did not match any variant of untagged enum Prompt")
	case min(n, r.MinTokens, valueOr(maxTokens, 0), valueOr(r.Truncate, 0)+1) < 0:
		return f.malformed("", "invalid value: negative integer, expected u32")
	case n > 1:
		return f.invalid("Only n=1 is supported.").about("n")
	case chat && n == 0:
		return f.invalid("n: Validation error: range")
	case chat && r.StreamOptions != nil && !r.Stream:
		return f.invalid("__all__: stream_options can only be used when stream is true")
	case r.StreamOptions != nil && !r.Stream:
		return f.invalid("stream_options are only supported when stream=true.").about("stream_options")
	case chat && valueOr(maxTokens, 1) == 0:
		return f.invalid("max_completion_tokens: Validation error: range")
	case valueOr(maxTokens, 1) == 0 && !r.Echo:
		return f.invalid("max_tokens=0 is only supported when echo=true.").about("max_tokens")
	case chat && maxTokens != nil && r.MinTokens > *maxTokens:
		return f.invalid("__all__: min_tokens cannot be greater than max_completion_tokens")
	case temperature < 0 || temperature > 2:
		return f.invalid("temperature must be in [0, 2], got %v", temperature)
	case slices.Contains(r.Stop, ""):
		return f.invalid("stop: Validation error: stop strings cannot be empty")
	case r.Truncate != nil && *r.Truncate > max(room, 0):
		return f.invalid("truncate_prompt_tokens=%d cannot be greater than max_model_len - max_tokens = %d. Please request a smaller truncation size.",
			*r.Truncate, max(room, 0))
	}
	return nil
}

// fit truncates a prompt as the request asks, and lowers maxTokens to the room
// that the prompt leaves.
func (f *Frontend) fit(r *request, chat bool, p prompt, maxTokens int) ([]model.Token, int, *Error) {
	tokens := f.truncate(r, chat, p.tokens)
	maxTokens = min(maxTokens, f.MaxModelLen-len(tokens))
	unknown := slices.IndexFunc(tokens, func(t model.Token) bool { return !t.Valid() })
	var err *Error
	switch {
	case f.Rust && len(tokens) >= f.MaxModelLen:
		err = f.invalid("this model's maximum context length is %d tokens, but the prompt contains %d input tokens", f.MaxModelLen, len(tokens))
	case len(tokens) > f.MaxModelLen:
		err = f.tooLongForPython(len(tokens), p.isText)
	case maxTokens < 1:
		err = f.invalid("max_tokens must be at least 1, got %d.", maxTokens).citing("max_tokens", maxTokens)
	case r.MinTokens > maxTokens && f.Rust:
		err = f.invalid("`min_tokens` must be less than or equal to `max_tokens`, got min_tokens=%d, max_tokens=%d", r.MinTokens, maxTokens)
	case r.MinTokens > maxTokens:
		err = f.invalid("min_tokens must be less than or equal to max_tokens=%d, got %d.", maxTokens, r.MinTokens)
	case len(tokens) == 0:
		err = f.invalid("The decoder prompt cannot be empty")
	case unknown >= 0 && f.Rust:
		err = f.invalid("token_id(s) [%d] in prompt are out of vocabulary. Vocabulary size: %d", tokens[unknown], model.VocabSize)
	case unknown >= 0:
		err = f.invalid("Token id %d is out of vocabulary", tokens[unknown])
	}
	return tokens, maxTokens, err
}

func (f *Frontend) truncate(r *request, chat bool, tokens []model.Token) []model.Token {
	if r.Truncate == nil {
		return tokens
	}
	keep := *r.Truncate
	if keep == -1 {
		// Rust leaves room for the output asked for. Python leaves room for one
		// token, or none if no limit was set.
		maxTokens, _ := r.maxTokens(chat)
		room := valueOr(maxTokens, 0)
		if !f.Rust {
			room = min(room, 1)
		}
		keep = max(f.MaxModelLen-room, 0)
	}
	keep = min(keep, len(tokens))
	if r.TruncationSide == "right" {
		return tokens[:keep]
	}
	return tokens[len(tokens)-keep:]
}

func (f *Frontend) tooLongForPython(count int, isText bool) *Error {
	qualifier := ""
	if isText || count == f.MaxModelLen+1 { // it stops tokenizing one past the limit
		qualifier, count = "at least ", f.MaxModelLen+1
	}
	return f.invalid("This model's maximum context length is %d tokens. However, your prompt contains %s%d input tokens, "+
		"which exceeds this limit even without any output tokens. Please reduce the length of the input prompt.",
		f.MaxModelLen, qualifier, count).citing("input_tokens", count)
}

func pythonFloat(v float64) string {
	text := strconv.FormatFloat(v, 'f', -1, 64)
	if !strings.Contains(text, ".") {
		text += ".0"
	}
	return text
}
