package vllm

import (
	"strings"
	"testing"

	"flotilla/internal/protocol"
	"flotilla/internal/worker/engine/enginetest"
)

func TestTheEngineIsAskedWhetherAChatTakesIDs(t *testing.T) {
	onEveryCapture(t, func(t *testing.T, r *replay) {
		const ids = "[100,101,102]"
		request := object(t, question+`,"max_tokens":1,"return_token_ids":true`)
		err := r.adapter.SetPromptIDs(protocol.DialectChat, request.Clone(), ids)
		setChatIDs(request, ids)
		took := last(r.send(chatPath, string(request.Bytes())), "prompt_token_ids").Raw == ids
		enginetest.WantEqual(t, "the engine took them", took, r.name == "0.32-python" || r.name == "0.36-python-tuned")
		if took && err != nil || !took && (err == nil || !strings.Contains(err.Error(), "--enable-prompt-token-ids")) {
			t.Errorf("the adapter says %v", err)
		}

		picture := object(t, `"messages":[{"role":"user","content":[{"type":"text","text":"What is it?"},{"type":"image_url","image_url":{"url":"data:,"}}]}]`)
		if r.adapter.SetPromptIDs(protocol.DialectChat, picture, ids) == nil || picture.Edited() {
			t.Errorf("ids beside media: %s", picture.Bytes())
		}
	})
}

func TestAPenaltyOfTheGenerationConfigIsNoticed(t *testing.T) {
	onEveryCapture(t, func(t *testing.T, r *replay) {
		// The first token wins by less than the penalty, so it is followed by the second only under one.
		const trial = `"prompt":"x","temperature":0,"max_tokens":2,"allowed_token_ids":[5,6],"return_token_ids":true`
		applies := false
		if !r.speculates { // which refuses a logit_bias
			applies = last(r.send(completionPath, `{"logit_bias":{"5":0.2},`+trial+`}`), "choices.0.token_ids").Raw == "[5,6]"
		}
		enginetest.WantEqual(t, "the engine applies it", applies, r.tuned)
		enginetest.WantEqual(t, "noticed", r.adapter.Stateful(protocol.DialectCompletion, object(t, trial), "") == "presence_penalty", applies)
		enginetest.WantEqual(t, "switched off by the request", r.adapter.Stateful(protocol.DialectChat, object(t, `"presence_penalty":0`), ""), "")
	})
}

func TestSettingsThatLookAtTheOutputAreNamed(t *testing.T) {
	const output = "It was a go"
	for members, want := range map[string]string{
		`"presence_penalty":-0.5`:                                     "presence_penalty",
		`"frequency_penalty":"1"`:                                     "frequency_penalty",
		`"bad_words":["good day"]`:                                    "bad_words",
		`"bad_words":[" a goose"]`:                                    "bad_words",
		`"repetition_detection":{"max_pattern_size":2,"min_count":3}`: "repetition_detection",
		`"vllm_xargs":{"ngram_size":30}`:                              "vllm_xargs",
		`"include_reasoning":false`:                                   "include_reasoning",
		`"thinking_token_budget":0`:                                   "thinking_token_budget",
		`"structured_outputs":{"regex":"a+"}`:                         "structured_outputs",

		`"presence_penalty":0.0,"frequency_penalty":null,"repetition_penalty":1.2,"min_tokens":9`: "",
		`"bad_words":["bad day","go"],"vllm_xargs":{},"use_beam_search":false`:                    "",
	} {
		enginetest.WantEqual(t, members, new(adapter).Stateful(protocol.DialectChat, object(t, members), output), want)
	}
}
