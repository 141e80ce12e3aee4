package sim

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
)

func TestItSaysThatItIsSimulated(t *testing.T) {
	for _, frontend := range []string{python, rust} {
		c := start(t, Config{Instant: true, Frontend: frontend})
		r := c.ok(completionPath, whole)
		if r.header.Get("X-Flotilla-Simulated") != "true" || !strings.Contains(r.get("system_fingerprint").Str, "simulated") ||
			!c.ok("/version", "").get("simulated").Bool() || c.metric("flotilla_simulated") != 1 {
			t.Errorf("%s: a label is missing", frontend)
		}
	}
}

func TestKeyGuardsOnlyV1(t *testing.T) {
	c := start(t, Config{APIKey: "key"})
	for _, test := range []struct {
		path, authorization string
		status              int
	}{{"/v1/models", "", 401}, {"/v1/models", "Bearer other", 401}, {"/v1/models", "Bearer key", 200}, {"/metrics", "", 200}} {
		if r := c.do(test.path, "", "Authorization", test.authorization); r.status != test.status {
			t.Errorf("%+v: status %d", test, r.status)
		}
	}
}

func TestServedNamesReplaceTheModel(t *testing.T) {
	c := start(t, Config{Instant: true, Model: "weights", ServedModelNames: []string{"a", "b"}})
	if got := c.ok("/v1/models", "").get("[data.#.id,data.#.root]").Raw; got != `[["a","b"],["weights","weights"]]` {
		t.Errorf("models: %s", got)
	}
	if got := c.ok(chatPath, `{%s,"model":"b"}`, hello).get("model").Str; got != "a" {
		t.Errorf("the reply names %q, want a", got)
	}
	if r := c.do(chatPath, `{`+hello+`,"model":"weights"}`); r.status != http.StatusNotFound {
		t.Errorf("status %d, want 404", r.status)
	}
}

func TestRanksAreChosenAndCountedApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := start(t, Config{Instant: true, DataParallelSize: 2})
		c.setFaults(`{"hold":true}`)
		for _, rank := range []string{"1", "1", "1", ""} {
			c.open(completionPath, streamed, "X-data-parallel-rank", rank)
		}
		c.wantStats("running=4")
		for rank, want := range []float64{1, 3} {
			if got := c.metric(fmt.Sprintf(`vllm:num_requests_running{engine="%d"`, rank)); got != want {
				t.Errorf("rank %d runs %v, want %v", rank, got, want)
			}
		}
		if r := c.do(completionPath, whole, "X-data-parallel-rank", "2"); r.status != http.StatusBadRequest {
			t.Errorf("rank 2: status %d, want 400", r.status)
		}
	})
}

func TestStatisticsSwitchSeparately(t *testing.T) {
	for _, test := range []struct {
		config Config
		want   string // the figures that are not null
	}{
		{Config{}, "timing summary steps"},
		{Config{SpecMetrics: specSummary}, "timing summary"},
		{Config{SpecMetrics: specNone}, "timing"},
		{Config{DisableTimingMetrics: true}, "summary steps"},
		{Config{DisableLogStats: true}, ""},
	} {
		test.config.Instant, test.config.NumSpeculativeTokens = true, 2
		c := start(t, test.config)
		metrics := c.ok(completionPath, whole).get("metrics")
		for name, path := range map[string]string{
			"timing": "queue_time_ms", "summary": "speculative_decoding.num_spec_steps", "steps": "speculative_decoding.per_step_drafted",
		} {
			if (metrics.Get(path).Value() != nil) != strings.Contains(test.want, name) {
				t.Errorf("want %q, got %s", test.want, metrics.Raw)
			}
		}
		if strings.Contains(c.ok("/metrics", "").body, "vllm:") == test.config.DisableLogStats {
			t.Errorf("vllm: series with DisableLogStats %v", test.config.DisableLogStats)
		}
	}
}

func TestCloseLooksLikeADeadEngineCore(t *testing.T) {
	c := start(t, Config{})
	c.setFaults(`{"hold":true}`)
	stream := c.open(completionPath, streamed)
	c.server.Close()
	if r := read(stream); !strings.Contains(r.body, "EngineCore") || !strings.HasSuffix(r.body, "data: [DONE]\n\n") {
		t.Errorf("the stream is %q", r.body)
	}
	if health, call := c.do("/health", "").status, c.do(completionPath, whole).status; health != 503 || call != 500 {
		t.Errorf("/health gives %d and a call %d, want 503 and 500", health, call)
	}
}

func TestImpossibleConfigIsRefused(t *testing.T) {
	for _, config := range []Config{
		{Frontend: "go"}, {SpecMetrics: "all"}, {MaxNumSeqs: -1}, {Speed: -1}, {RequestTime: -1}, {Drift: 6}, {KVCacheTokens: 4095}, {ServedModelNames: []string{""}},
	} {
		if server, err := New(config); err == nil {
			server.Close()
			t.Errorf("%+v was accepted", config)
		}
	}
}
