package arena

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"flotilla/cmd/internal/bench/workload"
)

func TestDynamoDoesNotStartOutsideANamespace(t *testing.T) {
	suite := mustReadSuite(t, "../../../../deploy/bench/dynamo.yaml")
	for _, router := range suite.Routers() {
		trial := suite.At(suite.Entrant(suite.Scenarios[0], router, 1), Load{Steady: 1})
		trial.Scenario.Source = "chat"
		// Nothing is installed there, so a guard that fails starts nothing either.
		_, err := Arena{Programs: Programs{PeersDir: t.TempDir()}, LogDir: t.TempDir()}.Run(t.Context(), trial, nil)
		if !errors.Is(err, errNotIsolated) {
			t.Errorf("%s: got %v", router, err)
		}
	}
}

func TestDynamosRouterRunsOnlyOnItsOwnEngines(t *testing.T) {
	if err := (Suite{}).Admit(Dynamo); err == nil {
		t.Error("it was admitted to the simulator")
	}
	if err := (Suite{Mockers: Mockers{Speed: 1}}).Admit(Dynamo); err != nil {
		t.Error(err)
	}
}

func TestTheShimSetsTheLengthBehindTheRouterAndReportsAsVLLM(t *testing.T) {
	mocker := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/metrics" {
			_, _ = io.WriteString(w, "vllm:num_requests_waiting 3\n")
			return
		}
		body, _ := io.ReadAll(r.Body)
		_, _ = io.WriteString(w, "data: "+string(body)+"\n\ndata: [DONE]\n\n")
	}))
	defer mocker.Close()
	shim := newShim(Fleet{KVCacheTokens: 4096}, mocker.URL, mocker.URL+"/metrics")
	ask := func(method, path, body string) *httptest.ResponseRecorder {
		reply := httptest.NewRecorder()
		shim.ServeHTTP(reply, httptest.NewRequest(method, path, strings.NewReader(body)))
		return reply
	}

	prompt := `{"prompt":"a` + workload.Cue(77) + `",`
	got := ask(http.MethodPost, "/v1/completions", prompt+`"max_tokens":999,"return_token_ids":true}`).Body.String()
	if want := "data: " + prompt + `"max_tokens":77,"ignore_eos":true}` + "\n\ndata: [DONE]\n\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if status := ask(http.MethodPost, "/v1/completions", `{"prompt":"a"}`).Code; status != http.StatusBadRequest {
		t.Errorf("a prompt without a cue got %d", status)
	}
	metrics := ask(http.MethodGet, "/metrics", "").Body.String()
	for _, want := range []string{"vllm:num_requests_waiting 3\n", "vllm:generation_tokens_total 1\n", `kv_cache_size_tokens="4096"`} {
		if !strings.Contains(metrics, want) {
			t.Errorf("the metrics lack %q:\n%s", want, metrics)
		}
	}
}
