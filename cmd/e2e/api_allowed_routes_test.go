package e2e

import (
	"fmt"
	"io"
	"net/http"
	"testing"

	"flotilla/worker/sim"
)

func TestWhateverIsAllowedIsRelayed(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--allow-route", "/echo", "--allow-route", "GET:/echo", "--allow-route", "GET:/generate",
		"--allow-route", "/v1/responses/input_tokens", "--allow-route", "/v1/embeddings")
	e := r.addEngine("a", sim.Config{Instant: true})
	for _, path := range []string{"/echo", "/generate", "/v1/responses/input_tokens"} {
		e.override(path, func(w http.ResponseWriter, request *http.Request) {
			body, _ := io.ReadAll(request.Body)
			answer(200, "text/plain", fmt.Sprintf("%s %s", request.Method, body))(w, request)
		})
	}
	expect(t, "one path's GET", get(t, r.api+"/echo").ok(t).body, "GET ")
	expect(t, "a standard path's other method", get(t, r.api+"/generate").ok(t).body, "GET ")
	expect(t, "a path like a stored response's", r.post("/v1/responses/input_tokens", "{}").ok(t).body, "POST {}")
	e.override("/v1/embeddings", answer(200, "application/json", `{"data":[],"usage":{"prompt_tokens":1}}`))
	expect(t, "a standard route that the worker did not find", r.post("/v1/embeddings", `{"input":"hi"}`).status, 200)

	for _, c := range []struct{ contentType, body string }{
		{"application/json", `{"a":1}`}, {"application/json", `[1,2]`}, {"application/json", ""},
		{"text/plain; charset=utf-8", "{ some words"}, {"audio/wav", "RIFF\x00\xff"}, {"application/x-ndjson", "{}\n{}\n"},
		{"application/x-www-form-urlencoded", "a=1&b=2"}, {"multipart/mixed; boundary=b", "--b\r\n\r\nx\r\n--b--\r\n"},
	} {
		expect(t, c.contentType, r.post("/echo", c.body, "Content-Type", c.contentType).ok(t).body, "POST "+c.body)
		expect(t, "its type", e.lastRequest("/echo").header.Get("Content-Type"), c.contentType)
	}
	r.post("/echo", `{"a":`).refused(t, 400, "not a JSON object")
}
