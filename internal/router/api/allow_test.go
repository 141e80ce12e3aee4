package api

import (
	"strings"
	"testing"

	"flotilla/internal/router/admin"
)

// The routes of vLLM 0.32 and 0.36, SGLang 1.0.1, llama.cpp and Ollama that are not for clients.
const enginesControlRoutes = `
/abort_requests /inference/v1/abort_requests /checkpoint/prepare /checkpoint/restore /checkpoint/status /collective_rpc
/fault_tolerance/apply /fault_tolerance/status /v1/fault_tolerance/apply /finish_weight_update /get_world_size /init_weight_transfer_engine
/is_paused /is_scaling_elastic_ep /is_sleeping /kv_event_sources /pause /release_kv_cache_memory /reset_encoder_cache /reset_mm_cache
/reset_prefix_cache /resume /scale_elastic_ep /server_info /shutdown_weight_transfer_engine /sleep /start_draft_weight_update /start_profile
/start_weight_update /stop_profile /update_weight_version /update_weights /v1/load_lora_adapter /v1/unload_lora_adapter /wake_up
/weight_checker /weight_info /adapters /adapters/mine

/abort_request /add_external_corpus /remove_external_corpus /list_external_corpora /begin_weight_update /end_weight_update /close_session
/open_session /configure_logging /continue_generation /destroy_weights_update_group /dump_expert_distribution_record /dumper/configure
/flush_cache /freeze_gc /gate/activate /get_hicache_l3_cache_layout /get_remote_instance_transfer_engine_info /get_server_info
/get_transfer_engine_info /get_weights_by_name /hicache/storage-backend /hicache/storage-backend/clear /clear_hicache_storage_backend
/init_weights_send_group_for_remote_instance /load_lora_adapter_from_tensors /pause_generation /pd_role_switch /plugin_weight_update
/register_transfer_engine_info /release_memory_occupation /resume_memory_occupation /scheduler_receive_meta_data /scheduler_receive_url /send /internal/peer
/set_internal_state /set_trace_level /slow_down /unified-cache/external-linker /update_weights_from_disk /weights_checker

/tools /cors-proxy /slots /slots/0 /props /lora-adapters /models/load /models/unload

/api/pull /api/push /api/create /api/copy /api/delete /api/blobs/sha256:0

/root-path/sleep /SLEEP`

func TestNoControlRouteCanBeAllowed(t *testing.T) {
	for path := range strings.FieldsSeq(enginesControlRoutes) {
		for _, value := range []string{path, "GET:" + path} {
			if _, err := ParseRoutes([]string{value}, admin.IsBesideAPI); err == nil || !strings.Contains(err.Error(), "control an engine") {
				t.Errorf("%s: %v", value, err)
			}
		}
	}
}

func TestARouteIsAllowedOnlyIfItCanBeRelayed(t *testing.T) {
	for value, want := range map[string]string{
		"/v1/audio/speech": "", "get:/tokenizer_info": "", "GET:/generate": "", "/v1/responses/input_tokens": "", "/v1/embeddings": "",
		"/cohere/v2/chat": "", "/v1/chat/completions/render": "", "/api/chat": "", "/parse_function_call": "", "GET:/version": "",

		"GET:/health": "answers that path itself", "/health": "answers that path itself", "GET:/metrics": "answers that path itself",
		"/v1/models/mine": "answers that path itself", "/workers/list": "answers that path itself", "GET:/get_loads": "answers that path itself",
		"GET:/v1/responses/latest": "stored response", "/v1/responses/all/cancel": "stored response",
		"PUT:/a": "exact path", "/a/": "exact path", "/a/../sleep": "exact path", "/a\n": "exact path", "a": "exact path",
	} {
		_, err := ParseRoutes([]string{value}, admin.IsBesideAPI)
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", value, err, want)
		}
	}
}
