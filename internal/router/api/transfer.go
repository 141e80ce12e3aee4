package api

import (
	"iter"
	"net/http"
	"slices"
	"strings"

	"flotilla/internal/protocol/apierror"
	"flotilla/internal/protocol/jsonedit"
)

// transferFields are those with which a router tells engines to hand a cache to each other.
// Engines trust them. From a client they can crash an engine, poison its cache, make it call
// any host, or get round its chat template. They are refused here, whatever the engine, since a
// worker may not know what it stands in front of.
var transferFields = []string{
	"kv_transfer_params", "ec_transfer_params", // vLLM
	"bootstrap_host", "bootstrap_port", "bootstrap_room", "bootstrap_pair_key", "decode_tp_size", "disagg_prefill_dp_rank", "kv_hints", // SGLang
	"need_wait_for_mm_inputs", "num_items_assigned", "encoder_urls", "encoder_handoff", // SGLang with separate encoders
	"disaggregated_params", // TensorRT-LLM
}

// optionFields hold further options of a request: as an object, a list of them, or the JSON
// text of one. Only these are searched, so a tool's schema may have any property.
var optionFields = []string{"sampling_params", "extra_args", "vllm_xargs", "parameters"}

// maxOptionDepth is deeper than any engine nests its options. Each level reads the body again.
const maxOptionDepth = 4

// refuseTransferFields looks at all of several equal keys, since engines differ in which they take.
func refuseTransferFields(members iter.Seq2[string, jsonedit.Value], depth int) *apierror.Error {
	for name, value := range members {
		if value.IsSet() && slices.Contains(transferFields, name) {
			return apierror.New(http.StatusBadRequest,
				"`%s` steers cache transfers between engines, so a client may not set it. Leave it out.", name).About(name)
		}
		if depth < maxOptionDepth && slices.Contains(optionFields, name) {
			if refusal := refuseTransferOptions(name, value, depth+1); refusal != nil {
				return refusal
			}
		}
	}
	return nil
}

// refuseTransferOptions searches the value of one of optionFields.
func refuseTransferOptions(name string, value jsonedit.Value, depth int) *apierror.Error {
	if text := strings.TrimSpace(value.Text()); strings.HasPrefix(text, "{") {
		options, err := jsonedit.Parse([]byte(text))
		if err != nil {
			return apierror.New(http.StatusBadRequest, "`%s` is not a JSON object: %v.", name, err).About(name)
		}
		return refuseTransferFields(options.Members(), depth)
	}
	for options := range value.Elements() {
		if refusal := refuseTransferFields(options.Members(), depth); refusal != nil {
			return refusal
		}
	}
	return refuseTransferFields(value.Members(), depth)
}
