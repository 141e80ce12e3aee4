package sim_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"flotilla/worker/sim"
)

// The manual has promised this package since the first release. The test is written as
// another program would be, with a field for each flag that the manual lists.
func TestAProgramThatFollowsTheManualKeepsWorking(t *testing.T) {
	simulator, err := sim.New(sim.Config{
		Model: "weights", ServedModelNames: []string{"chat", "alias"}, Frontend: "python", APIKey: "key",
		MaxModelLen: 512, DefaultMaxTokens: 7,
		DataParallelSize: 2, MaxNumSeqs: 4, MaxNumBatchedTokens: 64, KVCacheTokens: 1024, NumSpeculativeTokens: 3,
		DisableLogStats: false, DisableTimingMetrics: false, SpecMetrics: "summary",
		StepTime: time.Millisecond, PrefillRate: 20_000, ContextTokenTime: time.Nanosecond, Speed: 2, Instant: true,
	})
	if err != nil {
		t.Fatal(err)
	}
	defer simulator.Close()

	const chat = `{"model": "alias", "messages": [{"role": "user", "content": "Hello"}]}`
	for _, step := range []struct {
		method, path, body string
		status             int
		field, want        string
	}{
		{"GET", "/v1/models", "", 200, "data.0.max_model_len", "512"},
		{"GET", "/version", "", 200, "simulated", "true"},
		{"POST", "/v1/chat/completions", chat, 200, "[model,usage.completion_tokens,metrics.speculative_decoding.num_spec_tokens]", `["chat",7,3]`},
		{"POST", "/sim/faults", `{"status": 503, "count": 1}`, 200, "@this", "{}"},
		{"POST", "/v1/chat/completions", chat, 503, "error.code", "503"},
		{"GET", "/sim/stats", "", 200, "[received,finished,failed]", "[2,1,1]"},
	} {
		status, reply := call(simulator, step.method, step.path, strings.NewReader(step.body))
		if got := gjson.Get(reply, step.field).Raw; status != step.status || got != step.want {
			t.Errorf("%s gave %d with %s = %s, want %d with %s:\n%s", step.path, status, step.field, got, step.status, step.want, reply)
		}
	}
}

func TestAnEmptyConfigGivesTheManualsDefaults(t *testing.T) {
	simulator, err := sim.New(sim.Config{})
	if err != nil {
		t.Fatal(err)
	}
	defer simulator.Close()
	_, models := call(simulator, "GET", "/v1/models", nil)
	if got := gjson.Get(models, "data.0.[id,max_model_len]").Raw; got != `["flotilla-sim",4096]` {
		t.Errorf("the model is %s", got)
	}
}

func call(handler http.Handler, method, path string, body io.Reader) (status int, reply string) {
	request, recorder := httptest.NewRequest(method, path, body), httptest.NewRecorder()
	request.Header.Set("Authorization", "Bearer key")
	handler.ServeHTTP(recorder, request)
	return recorder.Code, recorder.Body.String()
}
