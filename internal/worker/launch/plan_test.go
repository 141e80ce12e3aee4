package launch

import (
	"os"
	"slices"
	"strings"
	"testing"
)

func TestWhatIsAddedToACommand(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{
		"config.yaml": "port: 9000\napi_key: [k1, k2]\ndisable-log-stats: true\n",
		"keys":        "k3\nk4\n",
		"forward.sh":  "# was: vllm serve old --port 1\nexec vllm serve \"$M\" \\\n  --host 0.0.0.0 \"$@\"\n",
		"closed.sh":   "command -v llama-server >/dev/null || exit\nP=${P:-9001}\nllama-server -m m --port $P | tee log\n",
		"default.sh":  "python -m sglang.launch_server --model m\n",
	} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	const (
		address = "--host 127.0.0.1 --port {port} "
		free    = "127.0.0.1:{port}"
		timing  = promptDetails + " --enable-per-request-metrics"
	)
	// A ~ stands for a space inside a word.
	for _, c := range []struct{ command, added, listens, key string }{
		{"vllm serve m", address + timing, free, ""},
		{"uv run --with vllm /opt/bin/vllm serve m --port=9000", timing, "127.0.0.1:9000", ""},
		{"python -m vllm.entrypoints.openai.api_server --host ::", "--port {port} " + timing, "[::1]:{port}", ""},
		{"vllm serve m --speculative_config.method ngram", address + timing + " --per-request-spec-decode-metrics=detailed", free, ""},
		{"vllm serve m -sc {} --per-request-spec-decode-metrics none", address + timing, free, ""},
		{"vllm serve m --no-enable-per-request-metrics --no-enable_prompt_tokens_details", address, free, ""},
		{"vllm serve m --disable-log-stats --api-key k1 k2", address + promptDetails, free, "k1"},
		{"env VLLM_USE_RUST_FRONTEND=1 VLLM_API_KEY=k vllm serve m", address + promptDetails, free, "k"},
		{"vllm serve m --config config.yaml", promptDetails, "127.0.0.1:9000", "k1"},
		{"python3 -m sglang.launch_server --enable-metrics", address + "--enable-cache-report", free, ""},
		{"llama-server -m m --api-key a,b", address + "--metrics", free, "a"},
		{"env LLAMA_ARG_PORT=9000 llama-server --api-key-file keys", "--metrics", "127.0.0.1:9000", "k3"},
		{"bash -lc .~env~&&~llama-server~--api-key~'k~k'", address + "--metrics", free, "k k"},
		{"sh -c llama-server~--port~$PORT~|~tee", "", free, ""},
		{"bash forward.sh --disable-log-stats", "--port {port} " + promptDetails, free, ""},
		{"bash closed.sh", "", "127.0.0.1:9001", ""},
		{"bash default.sh", "", "127.0.0.1:30000", ""},
		{"wrap -p {port}:8080 llama-server --port 8080", "--metrics", free, ""},
		{"env PORT=9000 other", "", "127.0.0.1:9000", ""},
		{"other --listen :{port}", "", free, ""},
		{"other --port 9000 --api-key k", "", "127.0.0.1:9000", "k"},
	} {
		args := strings.Fields(c.command)
		for i := range args {
			args[i] = strings.ReplaceAll(args[i], "~", " ")
		}
		plan, err := newPlan(args, nil, nil)
		if err != nil {
			t.Errorf("%s: %v", c.command, err)
			continue
		}
		run, _ := plan.command(plan.statistics)
		want := strings.TrimSpace(strings.Join(args, " ") + " " + c.added)
		if got := strings.Join(run, " "); got != want || plan.hostPort() != c.listens || plan.APIKey() != c.key {
			t.Errorf("%s:\n got %s on %s with key %q\nwant %s on %s with key %q", c.command, got, plan.hostPort(), plan.APIKey(), want, c.listens, c.key)
		}
	}
}

func TestSGLangsAdminKeyIsFound(t *testing.T) {
	for _, command := range []string{"sglang serve --api-key k --admin-api-key a", "env SGLANG_ADMIN_API_KEY=a sglang serve --api-key k"} {
		if plan, err := newPlan(strings.Fields(command), nil, nil); err != nil || plan.APIKey() != "k" || plan.AdminKey() != "a" {
			t.Errorf("%s gives %+v, %v", command, plan, err)
		}
	}
}

func TestTheWorkersSettingsDoNotReachTheEngine(t *testing.T) {
	plans, err := NewPlans([]string{"true"}, []string{"FLOTILLA_CLUSTER_SECRET=s", "HF_HOME=/hf"}, nil)
	if err != nil {
		t.Fatal(err)
	}
	if _, env := plans[0].command(nil); !slices.Contains(env, "HF_HOME=/hf") || slices.Contains(env, "FLOTILLA_CLUSTER_SECRET=s") {
		t.Errorf("the environment is %q", env)
	}
}

func TestOnlyAComplaintRejectsAFlag(t *testing.T) {
	for log, want := range map[string]bool{
		"vllm: error: unrecognized arguments: --enable-per-request-metrics":                               true,
		"The following arguments are not implemented in Rust frontend yet:\n- enable_per_request_metrics": true,
		"ValueError: Error: --enable-per-request-metrics requires engine statistics logging":              true,
		"unknown device\nnon-default args: {'enable_per_request_metrics': True}\nerror: out of memory":    false,
		"error: unrecognized arguments: --enable-per-request-metrics-v2":                                  false,
		"usage: vllm [--enable-per-request-metrics]\nvllm: error: unrecognized arguments: --typo":         false,
	} {
		if got := isRejected("--enable-per-request-metrics", strings.Split(log, "\n")); got != want {
			t.Errorf("%q gives %v", log, got)
		}
	}
}
