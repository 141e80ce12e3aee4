package vllm

import (
	"context"
	"embed"
	"io/fs"
	"slices"
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

//go:embed plugin/flotilla_resume.py plugin/flotilla_resume-1.dist-info
var embedded embed.FS

// Plugin returns the Python package with which vLLM takes a cut answer's tokens as its own output.
// vLLM loads it from any folder on PYTHONPATH.
func Plugin() fs.FS {
	files, _ := fs.Sub(embedded, "plugin") // the name is valid
	return files
}

const outputIDsField = "flotilla_output_ids"

// setOutputIDs puts them where no client can: routers refuse that field.
func setOutputIDs(request *jsonedit.Object, ids []int) {
	request.Set("kv_transfer_params", jsonedit.Value("").With(outputIDsField, jsonedit.Ints(ids)))
}

// pluginTrial is what a short completion shows of an engine.
type pluginTrial struct {
	// told is false if the engine did not answer in time, as when it is paused or has a long queue.
	told  bool
	works bool
	// hidesCached says that its usage has no count of cached tokens.
	hidesCached bool
}

// tryPlugin has two tokens carried and one generated.
func (v *adapter) tryPlugin(ctx context.Context) pluginTrial {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	carried := []int{102, 101}
	probe, _ := jsonedit.Parse([]byte(`{"prompt":[100],"max_tokens":3,"temperature":0,"ignore_eos":true,"return_token_ids":true}`))
	probe.Set("model", jsonedit.String(v.model))
	setOutputIDs(probe, carried)
	route, _, _ := protocol.FindRoute("/v1/completions")
	reply, err := engine.Ask(ctx, v, engine.Request{Route: route, Target: route.Path, Headers: engine.ProbeHeaders(), JSON: probe})
	if err != nil {
		return pluginTrial{told: engine.IsRefusal(err)}
	}
	ids := slices.Collect(reply.Get("choices").First().Get("token_ids").Elements())
	return pluginTrial{
		told:        true,
		works:       len(ids) > len(carried) && jsonedit.Array(ids[:len(carried)]...) == jsonedit.Ints(carried),
		hidesCached: !reply.Get("usage").Get("prompt_tokens_details").IsSet(),
	}
}

// takeOutput is the Carrier of an engine with the plugin. The engine has all the state of an uncut answer after
// one prefill, and its stream gives the whole answer.
func takeOutput(_ context.Context, cut engine.Cut) (*engine.Carried, error) {
	switch {
	case len(cut.OutputIDs) == 0:
		return nil, errNoIDs
	case engine.WantsLogprobs(cut.Dialect, cut.Request):
		return nil, engine.CannotCarry("its tokens would lack their log probabilities")
	}
	if field := engine.FirstOn(cut.Request, "use_beam_search", "prompt_embeds", "logits_processors", "vllm_xargs"); field != "" {
		return nil, engine.CannotCarry("`%s` would start again", field)
	}
	request := cut.Request.Clone()
	setOutputIDs(request, cut.OutputIDs)
	return &engine.Carried{Request: request, PromptIDs: cut.PromptIDs}, nil
}

var errNoIDs = engine.CannotCarry("its token ids are not known")
