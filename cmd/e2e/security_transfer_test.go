package e2e

import (
	"fmt"
	"strings"
	"testing"
	"unicode/utf16"

	"flotilla/worker/sim"
)

func TestAClientsTransferFieldsReachNoEngine(t *testing.T) {
	t.Parallel()
	const ticket, upload = `{"do_remote_prefill":true}`, "/v1/audio/transcriptions"
	paths := []string{chatPath, completionPath, responsesPath, messagesPath, tokensPath, "/generate", "/v1/embeddings", "/batch"}
	r := startRouter(t, "--allow-route", "/batch")
	has := routes{upload: always(`{"text":""}`)}
	for _, path := range paths[2:] {
		has[path] = always(`{}`)
	}
	e := r.addEngineWith("a", has)

	for fields, name := range map[string]string{
		`"kv_transfer_params":` + ticket:                                       "kv_transfer_params",
		`"kv_transfer_params":{"prompt_token_ids":[1]}`:                        "kv_transfer_params",
		`"kv_transfer_params":` + ticket + `,"kv_transfer_params":null`:        "kv_transfer_params",
		`"kv\u005ftransfer_params":` + ticket:                                  "kv_transfer_params",
		`"vllm_xargs":{"kv_transfer_params":"x"},"vllm_xargs":{}`:              "kv_transfer_params",
		`"vllm_xargs":" {\"kv\\u005ftransfer_params\":1}"`:                     "kv_transfer_params",
		`"sampling_params":{"extra_args":{"kv_transfer_params":{"a":1}}}`:      "kv_transfer_params",
		`"sampling_params":[{},{"extra_args":{"ec_transfer_params":{"a":1}}}]`: "ec_transfer_params",
		`"bootstrap_host":["a"]`:                                               "bootstrap_host",
		`"parameters":{"bootstrap_room":0}`:                                    "bootstrap_room",
	} {
		for _, path := range paths {
			got := r.post(path, chat("unseen", fields))
			expect(t, path+" "+fields, fmt.Sprint(got.status, " ", got.get("error.param")), "400 "+name)
		}
	}
	r.post("/batch", `[{},`+chat("unseen", `"kv_transfer_params":`+ticket)+`]`).refused(t, 400, "kv_transfer_params")
	// Python would read this as JSON.
	var wide []byte
	for _, unit := range utf16.Encode([]rune(chat("unseen", `"kv_transfer_params":`+ticket))) {
		wide = append(wide, byte(unit), 0)
	}
	r.post("/batch", string(wide)).refused(t, 400, "UTF-8")

	form := func(disposition, value string) reply {
		return r.post(upload, fmt.Sprintf("--b\r\nContent-Disposition: %s\r\n\r\n%s\r\n--b--\r\n", disposition, value), "Content-Type", "multipart/form-data; boundary=b")
	}
	const options = `{"kv_transfer_params":"unseen"}`
	form(`form-data; name="vllm_xargs"`, options).refused(t, 400, "kv_transfer_params")
	form(`form-data; name="kv_transfer_params"`, "unseen").refused(t, 400, "kv_transfer_params")
	form(`attachment; name="vllm_xargs"`, options).refused(t, 400, "Content-Disposition")
	form(`form-data; name="vllm_xargs"; name*=utf-8''other`, options).refused(t, 400, "Content-Disposition")
	for _, path := range append(paths, upload) {
		expect(t, path+" reached the engine", strings.Contains(e.lastRequest(path).body, "unseen"), false)
	}
	form(`form-data; name="vllm_xargs"`, `{"other":1}`).ok(t)
}

func TestWhatOnlyLooksLikeATransferFieldIsServed(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	r.addEngine("a", sim.Config{Instant: true}).override(chatPath, answer(200, "application/json", `{"choices":[{"index":0,"finish_reason":"stop"}]}`))
	for _, body := range []string{
		chat(`{"kv_transfer_params":{}}`),
		chat("hi", `"kv_transfer_params":null,"bootstrap_room":null,"vllm_xargs":{"other":1}`),
		chat("hi", `"tools":[{"type":"function","function":{"name":"f","parameters":{"properties":{"bootstrap_host":{"type":"string"}}}}}]`),
	} {
		r.post(chatPath, body).ok(t)
	}
}
