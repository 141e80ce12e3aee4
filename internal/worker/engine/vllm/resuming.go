package vllm

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

// statefulFields give the engine a grammar's position or a count of its own, or a prompt that nothing can be added to.
var statefulFields = []string{
	"structured_outputs", "guided_json", "guided_regex", "guided_choice", "guided_grammar", "structural_tag", "logits_processors",
	"vllm_xargs", "repetition_detection", "prompt_embeds", "use_beam_search",
}

func (v *adapter) Stateful(_ protocol.Dialect, request *jsonedit.Object, output string) string {
	for _, penalty := range outputPenalties {
		byDefault, _ := v.penalties.get(penalty)
		if value := request.Get(penalty); engine.IsOn(value) || !value.IsSet() && byDefault {
			return penalty
		}
	}
	for word := range request.Get("bad_words").Elements() {
		if endsInside(output, strings.TrimSpace(word.Text())) {
			return "bad_words" // the engine looks for their first tokens in its output alone
		}
	}
	if shown := request.Get("include_reasoning"); shown.IsSet() && !shown.Bool() {
		return "include_reasoning" // the engine then hides both the reasoning and the ids
	}
	for _, count := range []string{"prompt_logprobs", "thinking_token_budget"} {
		if request.Get(count).IsSet() { // 0 is a setting too
			return count
		}
	}
	return engine.FirstOn(request, statefulFields...)
}

// endsInside reports whether text ends with a start of the word, which may be the space before it.
func endsInside(text, word string) bool {
	for length := 1; length < len(word) && length <= len(text); length++ {
		if strings.HasSuffix(text, word[:length]) {
			return true
		}
	}
	return strings.HasSuffix(text, " ")
}

func (v *adapter) SetPromptIDs(dialect protocol.Dialect, request *jsonedit.Object, ids jsonedit.Value) error {
	switch {
	case dialect == protocol.DialectCompletion:
		request.Set("prompt", ids)
	case !v.takesChatIDs:
		return errors.New("the engine takes no token ids in a chat (vLLM's Python frontend does on 0.32, and on 0.36 with --enable-prompt-token-ids)")
	case engine.HasMedia(request) || request.Get("return_prompt_text").Bool():
		return errors.New("the engine takes no token ids beside media or `return_prompt_text`")
	default:
		setChatIDs(request, ids)
	}
	return nil
}

func setChatIDs(request *jsonedit.Object, ids jsonedit.Value) {
	request.Set("kv_transfer_params", jsonedit.Value("").With("prompt_token_ids", ids))
}

// learnChatIDs finds whether the engine reads the ids in a chat, which depends on its release, its
// frontend and its flags. It is sent a request that it has refused, with an id that cannot exist
// added. An engine that reads ids then has another complaint.
func (v *adapter) learnChatIDs(ctx context.Context, refused *jsonedit.Object, complaint *engine.StatusError) error {
	probe := refused.Clone()
	setChatIDs(probe, "[2000000000]")
	_, err := v.client.Fetch(ctx, "/v1/chat/completions", probe.Bytes())
	refusal, answered := errors.AsType[*engine.StatusError](err)
	if !answered {
		return err
	}
	v.takesChatIDs = engine.IsRefusal(refusal) && !bytes.Equal(refusal.Body, complaint.Body)
	return nil
}

// learnCarriers sets how the engine goes on inside a call or a grammar, and what it cannot resume.
func (v *adapter) learnCarriers(ctx context.Context) {
	if !slices.Contains(v.traits.Routes, "/v1/completions") {
		return
	}
	v.traits.Carriers, v.traits.Constraint = []engine.Carrier{v.forceLiteral}, readConstraint
	trial := v.tryPlugin(ctx)
	if trial.works || !trial.told { // without the plugin the request just runs again
		v.traits.TakesOutput = takeOutput
	}
	if !trial.works {
		v.traits.ResumeGaps = append(v.traits.ResumeGaps, v.pluginGap(trial))
	}
	if trial.hidesCached && v.traits.AsChat[protocol.DialectResponses] != nil {
		v.traits.BeginsOnOwnRoute = map[protocol.Dialect]bool{protocol.DialectResponses: true}
		v.traits.ResumeGaps = append(v.traits.ResumeGaps, protocol.ResumeGap{
			Streams: "Responses that begin on it, since its chat would not count their cached tokens",
			Remedy:  "Start vLLM with " + promptDetailsFlag + ".",
		})
	}
}

func (v *adapter) pluginGap(trial pluginTrial) protocol.ResumeGap {
	gap := protocol.ResumeGap{
		Streams: "sampled streams under a grammar, or with reasoning and a penalty",
		Remedy:  "Let the worker launch vLLM 0.32 to 0.36, or start that with PYTHONPATH=$(flotilla plugin DIR). The plugin does not work beside a KV connector or --scheduler-cls.",
	}
	if !v.takesChatIDs {
		gap.Streams = "sampled streams under a grammar, or with reasoning and then a tool call or a penalty"
		if v.traits.Name != rustName && !releasedBefore(v.traits.Version, "0.33") {
			gap.Remedy += " " + chatIDsFlag + " mends the tool calls alone."
		}
	}
	if !trial.told {
		gap.Streams += ", unless it has the plugin: it did not answer the worker's trial"
	}
	return gap
}

func readConstraint(request *jsonedit.Object) (constraint engine.Constraint) {
	outputs := request.Get("structured_outputs")
	switch schema := outputs.Get("json"); {
	case schema.IsString():
		constraint.Schema = jsonedit.Value(schema.Text())
	case schema.IsSet():
		constraint.Schema = schema
	case outputs.Get("json_object").Bool():
		constraint.Schema = "true"
	}
	var choices []string
	for choice := range outputs.Get("choice").Elements() {
		choices = append(choices, regexp.QuoteMeta(choice.Text()))
	}
	constraint.Pattern = cmp.Or(outputs.Get("regex").Text(), strings.Join(choices, "|"))
	return constraint
}
