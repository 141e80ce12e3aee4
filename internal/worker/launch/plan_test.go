package launch

import (
	"os"
	"slices"
	"strings"
	"testing"

	"flotilla/internal/worker/engine/known"
)

// words splits a command. A ~ stands for a space inside a word.
func words(command string) []string {
	args := strings.Fields(command)
	for i := range args {
		args[i] = strings.ReplaceAll(args[i], "~", " ")
	}
	return args
}

// planOf returns a plan that gets port 7000 if the command names none.
func planOf(t *testing.T, command string, env ...string) *Plan {
	t.Helper()
	plan, err := Order{Programs: known.Programs(), Command: words(command)}.plan(append(env, "PATH="+os.Getenv("PATH")), nil)
	if err == nil {
		if plan.port = 7000; plan.setup.Port != "{port}" {
			err = plan.choosePort(nil)
		}
	}
	if err != nil {
		t.Fatalf("%s: %v", command, err)
	}
	return plan
}

func writeFiles(t *testing.T, files map[string]string) {
	t.Helper()
	t.Chdir(t.TempDir())
	for name, text := range files {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

const (
	host    = "--host 127.0.0.1 "
	address = host + "--port 7000 "
	free    = "127.0.0.1:7000"
	details = "--enable-prompt-tokens-details"
	oneSlot = "--metrics --parallel 1"
)

type planCase struct{ command, added, listens string }

func checkPlans(t *testing.T, cases []planCase) {
	t.Helper()
	for _, c := range cases {
		plan := planOf(t, c.command)
		run, _ := plan.command(plan.setup.Flags)
		want := strings.TrimSpace(strings.ReplaceAll(strings.Join(words(c.command), " "), "{port}", "7000") + " " + c.added)
		if got, listens := strings.Join(run, " "), strings.Join(plan.Addresses(), " "); got != want || listens != c.listens {
			t.Errorf("%s:\n got %s on %s\nwant %s on %s", c.command, got, listens, want, c.listens)
		}
	}
}

func TestWhatIsAddedToACommand(t *testing.T) {
	writeFiles(t, map[string]string{
		"config.yaml": "port: 9000\nenable_prompt_tokens_details: false\n",
		"ranks.yaml":  "data-parallel-multi-port-external-lb: true\ndata-parallel-size-local: 2\nport: 9000\n",
	})
	checkPlans(t, []planCase{
		{"vllm serve m", address + details, free},
		{"uv run --with vllm /opt/bin/vllm serve m --port=9000", host + details, "127.0.0.1:9000"},
		{"vllm serve m --port 9000 --host 0.0.0.0", details, "127.0.0.1:9000"},
		{"python -m vllm.entrypoints.openai.api_server --host ::", "--port 7000 " + details, "[::1]:7000"},
		{"vllm serve m --no-enable_prompt_tokens_details", address, free},
		{"vllm serve m --disable-prompt-tokens-details", address, free},
		{"vllm serve m --config config.yaml", host, "127.0.0.1:9000"},
		{"vllm serve m -dp 6 -dpl 3 -dpm", address + "--data-parallel-supervisor-port 7003 " + details, free + " 127.0.0.1:7001 127.0.0.1:7002"},
		{"vllm serve m -dp 2 --config ranks.yaml", host + details, "127.0.0.1:9000 127.0.0.1:9001"},
		{"vllm serve m -dp 4 -dpl 2", address + details, free},
		{"python3 -m sglang.launch_server --enable-metrics", address + "--enable-cache-report", free},
		{"llama-server -m m", address + oneSlot, free},
		{"llama-server -m m --no-kv-unified", address + oneSlot, free},
		{"llama-server -m m -np 4", address + "--metrics", free},
		{"llama-server -m m --parallel 4", address + "--metrics", free},
		{"llama-server -m m -kvu", address + "--metrics", free},
		{"env LLAMA_ARG_PORT=9000 LLAMA_ARG_N_PARALLEL=2 llama-server", host + "--metrics", "127.0.0.1:9000"},
		{"wrap -p {port}:8080 llama-server --port 8080", oneSlot, free},
		{"ollama serve", "", free},
		{"env OLLAMA_HOST=0.0.0.0 ollama serve", "", "127.0.0.1:11434"},
		{"env OLLAMA_HOST=http://[::1]:9000/ ollama start", "", "[::1]:9000"},
		{"env OLLAMA_HOST=:{port} ollama serve", "", free},
		{"env PORT=9000 other", "", "127.0.0.1:9000"},
		{"other --listen :{port}", "", free},
		{"other --port 9000", "", "127.0.0.1:9000"},
	})
}

func TestWhichKeysAnEngineHas(t *testing.T) {
	writeFiles(t, map[string]string{"config.yaml": "api_key: [k1, k2]\n", "keys": "k3\nk4\n", "env": "VLLM_API_KEY=k5\n"})
	for command, want := range map[string][2]string{
		"vllm serve m --api-key k1 k2":                        {"k1", ""},
		"env VLLM_API_KEY=k vllm serve m":                     {"k", ""},
		"vllm serve m --config config.yaml":                   {"k1", ""},
		"sh -c set~-a;~.~./env;~vllm~serve~m":                 {"k5", ""},
		"sh -c vllm~serve~m~--api-key~$(cat~keys)":            {"", ""},
		"llama-server -m m --api-key a,b":                     {"a", ""},
		"llama-server --api-key-file keys":                    {"k3", ""},
		"bash -lc llama-server~--api-key~'k~k'":               {"k k", ""},
		"sglang serve --api-key k --admin-api-key a":          {"k", "a"},
		"env SGLANG_ADMIN_API_KEY=a sglang serve --api-key k": {"k", "a"},
		"other --port 9000 --api-key k":                       {"k", ""},
		"vllm serve m --port 9000":                            {"", ""},
	} {
		plan := planOf(t, command)
		if got := [2]string{plan.APIKey(), plan.AdminKey()}; got != want || len(plan.env) != 1 {
			t.Errorf("%s has the keys %q and the environment %q, want %q and nothing added", command, got, plan.env, want)
		}
	}
}

func TestAnEngineOnAPortThatWeChoseGetsAKey(t *testing.T) {
	for command, variable := range map[string]string{"vllm serve m": "VLLM_API_KEY", "llama-server": "LLAMA_API_KEY"} {
		plan := planOf(t, command)
		if _, env := plan.command(nil); len(plan.APIKey()) < 20 || !slices.Contains(env, variable+"="+plan.APIKey()) {
			t.Errorf("%s has the key %q in %q", command, plan.APIKey(), env)
		}
		if plan.APIKey() == planOf(t, command).APIKey() {
			t.Errorf("%s gets the same key twice", command)
		}
		if plan, err := (Order{Programs: known.Programs(), Command: words(command), Key: "given"}).plan(nil, nil); err != nil || !slices.Contains(plan.env, variable+"=given") {
			t.Errorf("%s with --engine-api-key: %+v, %v", command, plan, err)
		}
	}
}

func TestAnEngineWithoutAVariableGetsItsKeyInAFileThatItCanRead(t *testing.T) {
	writeFiles(t, map[string]string{"own.yaml": "tp: 1\n", "run.sh": "exec python -m sglang.launch_server \"$@\"\n"})
	for command, want := range map[string]bool{
		"sglang serve": true, "env A=b python3 -m sglang.launch_server": true, "sh run.sh": true, "sh -c sglang~serve": true,
		"sglang serve --port 9000": false, "sglang serve --config own.yaml": false, "sh -c sglang~serve~|~tee": false,
		"docker run --network host image sglang serve": false, "apptainer exec image sh run.sh": false,
	} {
		plan := planOf(t, command)
		flags, remove, err := plan.writeKeyFile()
		if err != nil || (flags != nil) != want || (plan.APIKey() != "") != want {
			t.Fatalf("%s has the key %q and gets %q, %v", command, plan.APIKey(), flags, err)
		}
		if !want {
			continue
		}
		args, _ := plan.command(nil, flags...)
		text, _ := os.ReadFile(flags[1])
		if info, err := os.Stat(flags[1]); err != nil || info.Mode() != 0o600 || !strings.Contains(string(text), plan.APIKey()) {
			t.Errorf("%s: the file holds %q: %v, %v", command, text, info, err)
		}
		if line := strings.Join(args, " "); strings.Contains(line, plan.APIKey()) || !strings.HasSuffix(line, "--config "+flags[1]) {
			t.Errorf("%s is run as %s", command, line)
		}
		remove()
		if _, err := os.Stat(flags[1]); err == nil {
			t.Errorf("%s: the file is left", command)
		}
	}
}

func TestVariablesReachAnEngineThatFlagsDoNot(t *testing.T) {
	for command, want := range map[string]string{
		"sh -c llama-server~-m~m~|~tee":  "LLAMA_ARG_ENDPOINT_METRICS=1 LLAMA_ARG_N_PARALLEL=1",
		"sh -c llama-server~-np~2~|~tee": "LLAMA_ARG_ENDPOINT_METRICS=1",
		"llama-server -m m":              "",
	} {
		_, env := planOf(t, command).command(nil)
		env = slices.DeleteFunc(env, func(entry string) bool { return !strings.HasPrefix(entry, "LLAMA_ARG_") })
		if got := strings.Join(env, " "); got != want {
			t.Errorf("%s gets %q, want %q", command, got, want)
		}
	}
}

func TestTheWorkersSettingsDoNotReachTheEngine(t *testing.T) {
	plans, err := Order{Command: []string{"true"}, Env: []string{"FLOTILLA_CLUSTER_SECRET=s", "HF_HOME=/hf"}}.Plans()
	if err != nil {
		t.Fatal(err)
	}
	if _, env := plans[0].command(nil); !slices.Contains(env, "HF_HOME=/hf") || slices.Contains(env, "FLOTILLA_CLUSTER_SECRET=s") {
		t.Errorf("the environment is %q", env)
	}
}
