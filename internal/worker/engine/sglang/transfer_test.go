package sglang

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/engine/enginetest"
)

// replayWithRole is a server of a pair, with these further changes to its settings.
func replayWithRole(t *testing.T, role protocol.Role, changes ...string) *replay {
	t.Helper()
	r := replaySGLang(t)
	r.choose("server_info", append([]string{
		"disaggregation_mode", `"` + string(role) + `"`, "disaggregation_transfer_backend", `"nixl"`, "disaggregation_bootstrap_port", "8998",
		"host", `"127.0.0.1"`, "num_reserved_decode_tokens", "100", "dtype", `"float32"`, "kv_cache_dtype", `"auto"`,
	}, changes...)...)
	return r
}

func TestSGLangTellsItsRole(t *testing.T) {
	whole := replaySGLang(t).detect().Traits()
	enginetest.WantEqual(t, "without a role", whole.Transfer == nil && strings.Contains(whole.TransferRemedy, "--disaggregation-mode"), true)

	for role, limit := range map[protocol.Role]int{protocol.RolePrefill: 251, protocol.RoleDecode: 153} {
		adapter := replayWithRole(t, role).detect()
		traits, catalog := adapter.Traits(), enginetest.Catalog(t, adapter)
		enginetest.WantEqual(t, "role", traits.Transfer.Role, role)
		enginetest.WantEqual(t, "alone", traits.Transfer.Alone, false)
		enginetest.WantEqual(t, "kind", traits.Transfer.Kind, "SGLang 1.0.1, nixl, page size 1, dtype float32, cache dtype auto")
		enginetest.WantEqual(t, "limit", catalog.MaxModelLen, limit)
		enginetest.WantEqual(t, "blind", catalog.Weights.Blind, role == protocol.RoleDecode)
		enginetest.WantEqual(t, "routes", traits.Routes,
			[]string{"/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages", "/v1/messages/count_tokens", "/generate", "/tokenize", "/detokenize"})
		for _, route := range traits.OwnRoutes {
			enginetest.WantEqual(t, route.Path+" runs the model", route.RunsModel(), false)
		}
	}
}

func TestServersThatComputeDifferentlyAreOfDifferentKinds(t *testing.T) {
	kind := func(changes ...string) string {
		return replayWithRole(t, protocol.RoleDecode, changes...).detect().Traits().Transfer.Kind
	}
	usual := kind()
	for setting, value := range map[string]string{
		"version": `"1.0.2"`, "disaggregation_transfer_backend": `"mooncake"`, "page_size": "2", "dtype": `"bfloat16"`, "kv_cache_dtype": `"fp8_e4m3"`,
		"quantization": `"fp8"`, "load_format": `"dummy"`, "json_model_override_args": `"{\"rope_theta\":1}"`, "speculative_algorithm": `"DFLASH"`,
		"disaggregation_decode_allocation_policy": `"prefill_complete"`, "disaggregation_max_top_logprobs_num": "20",
	} {
		enginetest.WantEqual(t, setting+" counts", kind(setting, value) != usual, true)
	}
	enginetest.WantEqual(t, "what may differ", kind("speculative_algorithm", `"EAGLE"`, "tp_size", "4", "dp_size", "2", "max_total_num_tokens", "999"), usual)
}

func TestAServerThatCanAnswerNothingIsRefused(t *testing.T) {
	for says, change := range map[string][]string{
		"makes its answers up":         {"disaggregation_transfer_backend", `"fake"`},
		"--num-reserved-decode-tokens": {"num_reserved_decode_tokens", "512"},
	} {
		_, err := engine.Detect(t.Context(), replayWithRole(t, protocol.RoleDecode, change...).client, 0, Kind)
		if err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%s: %v", change, err)
		}
	}
}

func TestAPrefillServersAddressIsOneForOtherMachines(t *testing.T) {
	port := enginetest.ClientOf(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"rank_ip": "192.0.2.7", "rank_port": 40689}`)
	})).URL().Port()
	here, _ := os.Hostname()
	for host, want := range map[string]string{
		"0.0.0.0":   `{"host":"192.0.2.7","port":` + port + `,"rank":1}`,
		"127.0.0.1": fmt.Sprintf(`{"host":"127.0.0.1","port":%s,"rank":1,"machine":%q}`, port, here),
	} {
		r := replayWithRole(t, protocol.RolePrefill, "host", string(jsonedit.String(host)), "disaggregation_bootstrap_port", port, "dp_size", "2")
		r.client = r.client.ForRank(1)
		address := r.detect().Traits().Transfer.Address
		enginetest.WantEqual(t, "address on "+host, address, want)
		_, err := readBootstrap(address)
		enginetest.WantEqual(t, "error", err, nil)
	}
	for _, address := range []string{"", `{"host":"127.0.0.1","port":8998,"machine":"not ` + here + `"}`} {
		if _, err := readBootstrap(address); !errors.Is(err, engine.ErrUnpaired) {
			t.Errorf("%s: %v", address, err)
		}
	}
}

func TestWaitingForTheOtherEngineIsNoStall(t *testing.T) {
	for role, moves := range map[protocol.Role]bool{protocol.RolePrefill: true, protocol.RoleDecode: true, "null": false} {
		r := replayWithRole(t, role)
		adapter := r.detect()
		progress := func(at string) float64 {
			r.answer(recording{Path: "/v1/loads?include=core", Status: http.StatusOK, Reply: `{"loads":[{"num_waiting_reqs":1,"timestamp":` + at + `}]}`})
			load, err := adapter.Load(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			return load.Progress
		}
		first := progress("1798763482.8")
		enginetest.WantEqual(t, "a frozen scheduler's progress", progress("1798763482.8"), first)
		enginetest.WantEqual(t, string(role)+" moves", progress("1798763483.4") != first, moves)
	}
}
