package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"flotilla/worker/sim"
)

var onFreePorts = []string{"--port", "0", "--admin-port", "0", "--gossip-port", "0"}

// startWith runs a command as start does, with these variables.
func startWith(t *testing.T, variables []string, command string, args ...string) *process {
	t.Helper()
	return startProgram(t, "env", slices.Concat(variables, []string{binary, command, "--log-format", "json"}, args)...)
}

// awaitRefusal requires that the process ends with an error that has each of the texts.
func (p *process) awaitRefusal(texts ...string) {
	p.t.Helper()
	await(p.t, func() error {
		if len(p.logLines("listening")) > 0 {
			p.t.Fatalf("it started, and should have said %q", texts)
		}
		return differs("running", p.running(), false)
	})
	expect(p.t, "it failed", p.awaitExit() != 0, true)
	for _, text := range texts {
		expectIn(p.t, p.log(), text)
	}
}

func TestAnEmptyKeyOrSecretStopsTheStart(t *testing.T) {
	t.Parallel()
	nowhere := "127.0.0.1:" + freePort(t)
	for command, c := range map[string]struct{ args, settings []string }{
		"router": {onFreePorts, []string{"api-key", "api-key-file", "admin-key", "engine-api-key", "cluster-secret", "cluster-secret-file", "ssl-certfile"}},
		"worker": {[]string{"--join", nowhere, "--engine-url", nowhere}, []string{"engine-api-key", "cluster-secret", "cluster-secret-file"}},
		"status": {[]string{"--admin-url", "http://" + nowhere}, []string{"admin-key"}},
	} {
		for _, setting := range c.settings {
			variable := "FLOTILLA_" + strings.ToUpper(strings.ReplaceAll(setting, "-", "_"))
			startWith(t, []string{variable + "="}, command, c.args...).awaitRefusal(variable + ": the value is empty")
			start(t, command, slices.Concat(c.args, []string{"--" + setting, " "})...).awaitRefusal("--"+setting, "empty")
			start(t, command, slices.Concat(c.args, []string{"--" + setting})...).awaitRefusal("--" + setting)
			start(t, command, slices.Concat([]string{"--" + setting, "--log-level", "info"}, c.args)...).awaitRefusal("--" + setting)
			start(t, command, slices.Concat(c.args, []string{"--config", keyFile(t, setting+":")})...).awaitRefusal(setting + ": the value is empty")
		}
	}
	for _, flag := range []string{"--api-key-file", "--cluster-secret-file"} {
		for _, content := range []string{"", "\n", "# to be filled in by the deployment\n"} {
			start(t, "router", slices.Concat(onFreePorts, []string{flag, keyFile(t, content)})...).awaitRefusal(flag, " no ")
		}
	}
}

func TestANearMissOfAKeysVariableStopsTheStart(t *testing.T) {
	t.Parallel()
	for miss, meant := range map[string]string{
		"FLOTILLA_API_KEYS": "API_KEY", "FLOTILLA_APIKEY": "API_KEY", "FLOTILA_API_KEY": "API_KEY", "flotilla_api_key": "API_KEY",
		"FLOTILLA_ROUTER_API_KEY": "API_KEY", "FLOTILLA_API_TOKEN": "API_KEY", "FLOTILLA_KEY": "API_KEY", "FLOTILLA_API_KEYS_FILE": "API_KEY_FILE",
		"FLOTILLA_ADMIN_KEY_FILE": "ADMIN_KEY", "FLOTILLA_SECRET": "CLUSTER_SECRET", "FLOTILLA_CLUSTER_KEY": "CLUSTER_SECRET", "FLOTILLA_SECRET_FILE": "CLUSTER_SECRET_FILE",
		"FLOTILLA_ROUTER_APIKEY": "API_KEY", "FLOTILLA_KEYFILE": "API_KEY_FILE", "FLOTILLA_API_KEY_LIST": "API_KEY", "FLOTILLA_API_KEY_ALICE": "API_KEY",
		"FLOTILLA_BEARER_TOKEN": "API_KEY", "FLOTILLA_CONTROL_PLANE_API_KEYS": "ADMIN_KEY", "FLOTILLA_TLS_CERT_PATH": "SSL_CERTFILE",
		"FLOTILLA_TLS_KEY_PATH": "SSL_KEYFILE", "FLOTILLA_CONFIG_FILE": "CONFIG", "FLOTILLA_ROUTER_CONFIG": "CONFIG", "FLOTILA_CONFIG": "CONFIG",
	} {
		p := startWith(t, []string{miss + "=hush"}, "router", onFreePorts...)
		p.awaitRefusal(miss+" is not a setting", "FLOTILLA_"+meant+"\n")
		expect(t, "the value is shown", strings.Contains(p.log(), "hush"), false)
	}
}

func TestOneEnvironmentServesEveryCommandInKubernetes(t *testing.T) {
	t.Parallel()
	engine := startEngine(t, sim.Config{Instant: true})
	shared := []string{
		"FLOTILLA_API_KEY=client", "FLOTILLA_ADMIN_KEY=operator", "FLOTILLA_CLUSTER_SECRET=" + oldSecret, "FLOTILLA_ENGINE_URL=" + engine.url,
		"FLOTILLA_HF_TOKEN=theirs", "FLOTILLA_MAX_MODEL_LEN=", "FLOTILLA_PORT=tcp://127.0.0.1:80", "FLOTILLA_PORT_80_TCP_ADDR=127.0.0.1",
		"FLOTILLA_ROUTER_SERVICE_HOST=127.0.0.1", "FLOTILLA_API_PORT=tcp://127.0.0.1:80", "FLOTILLA_API_KEYS_SERVICE_PORT=80", "FLOTILLA_SERVICE_PORT_API=80",
		"FLOTILLA_CONFIG_SERVICE_HOST=127.0.0.1", "FLOTILLA_KEYS_PORT=tcp://127.0.0.1:80", "FLOTILLA_KEYS_PORT_80_TCP_PROTO=tcp", "FLOTILLA_SERVICE_PORT_TLS=443",
		"FLOTILLA_WORKER_CONFIG=worker.yaml", "FLOTILLA_MAX_TOKENS=5", "FLOTILLA_KEYCLOAK_URL=theirs", "FLOTILLA_GRAFANA_PASSWORD=theirs",
	}
	r := awaitRouter(startWith(t, shared, "router", onFreePorts...), "flotilla")
	startWith(t, shared, "worker", "--join", r.gossip)
	await(t, func() error { return differs("health", get(t, r.api+"/health").status, 200) })
	r.post(chatPath, chat("hi"), bearer("client")...).ok(t)
	expect(t, "the exit of status", startWith(t, shared, "status", "--admin-url", r.admin).awaitExit(), 0)
}

// asPowerShellSaves returns the text in UTF-16, with a byte-order mark and CRLF.
func asPowerShellSaves(text string) string {
	var saved []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"))) {
		saved = append(saved, byte(unit), byte(unit>>8))
	}
	return string(saved)
}

func TestACommentInTheSecretFileIsNotASecret(t *testing.T) {
	t.Parallel()
	const comment = "#the-secret-of-the-production-fleet"
	r := startRouter(t, "--cluster-secret-file", keyFile(t, comment+"\n"+oldSecret+"\n"),
		"--api-key-file", keyFile(t, asPowerShellSaves("# who may call\nalice: 'hush'\n")))
	stranger := r.startWorker("stranger", "--engine-url", startEngine(t, sim.Config{Instant: true}).url, "--cluster-secret", `"`+comment+`"`)
	stranger.awaitOneLine("has another cluster secret")
	r.addEngine("a", sim.Config{Instant: true}, "--cluster-secret", oldSecret)
	r.addEngine("b", sim.Config{Instant: true}, "--cluster-secret-file", keyFile(t, asPowerShellSaves(`FLOTILLA_CLUSTER_SECRET="`+oldSecret+"\"\n")))
	r.awaitOnlyReady(2)
	r.post(chatPath, chat("hi"), bearer("hush")...).ok(t)
}

func TestAnotherUsersProcessesDoNotJoin(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--api-key", "hush")
	r.addEngine("own", sim.Config{Instant: true})
	other, joining := []string{"XDG_STATE_HOME=" + t.TempDir()}, []string{"--join", r.gossip, "--cluster-name", r.cluster}

	worker := startWith(t, other, "worker", append(joining, "--engine-url", startEngine(t, sim.Config{Instant: true}).url)...)
	second := awaitRouter(startWith(t, other, "router", slices.Concat(onFreePorts, joining, []string{"--no-worker-timeout", "1ms"})...), r.cluster)
	worker.awaitOneLine("may be another user's")
	second.awaitOneLine("may be another user's")
	r.startWorker("bare", "--engine-url", startEngine(t, sim.Config{Instant: true}).url, "--insecure").awaitOneLine("requires a cluster secret")
	expect(t, "a request round the keys", second.post(chatPath, chat("hi")).status, 503)
	r.awaitOnlyReady(1)
}

func TestWithNowhereToKeepASecretARouterStillServesItsOwnEngines(t *testing.T) {
	t.Parallel()
	nowhere := filepath.Join(os.DevNull, "folder")
	readOnly := []string{"XDG_STATE_HOME=" + nowhere, "TMPDIR=" + nowhere}
	engine := startEngine(t, sim.Config{Instant: true})
	r := awaitRouter(startWith(t, readOnly, "router", slices.Concat(onFreePorts, []string{"--worker-urls", engine.url})...), "flotilla")
	r.awaitOneLine("no other process can join")
	r.post(chatPath, chat("hi")).ok(t)
	startWith(t, readOnly, "worker", "--join", r.gossip, "--engine-url", engine.url).awaitRefusal("no folder", "--cluster-secret-file")
}
