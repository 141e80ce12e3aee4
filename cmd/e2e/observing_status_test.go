package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"flotilla/worker/sim"
)

// inStatus returns the JSON at a gjson path of /status.
func (r *router) inStatus(path string) string {
	r.t.Helper()
	return get(r.t, r.admin+"/status").ok(r.t).get(path).Raw
}

func (r *router) awaitInStatus(path, want string) {
	r.t.Helper()
	await(r.t, func() error { return differs(path, r.inStatus(path), want) })
}

// resumeOn has a stream begin on the only worker, kills that, and lets a new one finish it.
func (r *router) resumeOn(survivor string, doomed *engine, config sim.Config) *engine {
	r.t.Helper()
	doomed.inject(`{"hold_after_tokens":3}`)
	stream := openStream(r.t, r.api+completionPath, completion("hi", withUsage, `"max_tokens":20,"ignore_eos":true`), "X-Request-Id", "cut")
	stream.until(`"text":" `)
	e := r.addEngine(survivor, config)
	doomed.worker.kill()
	expect(r.t, "the resumed stream's tokens", stream.rest().get("usage.completion_tokens").Int(), 20)
	return e
}

func TestStatusShowsTheFleetAndItsRequestsWithoutTheirText(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	expect(t, "an empty fleet", r.inStatus("[models,workers,events,requests]"), `[[],[],[],[]]`)
	r.addEngine("small", sim.Config{Instant: true, MaxModelLen: 1000, NumSpeculativeTokens: 3})
	expect(t, "a new worker", r.inStatus("workers.0.[name,state,served,cache_hit_rate,draft_acceptance_rate]"), `["small","ready",0,null,null]`)

	question := chat("confidential"+words(200), `"max_tokens":40,"ignore_eos":true`)
	r.post(chatPath, question).ok(t)
	served := r.post(chatPath, question, "X-Request-Id", "second").ok(t)
	r.post(chatPath, chat("hi", `"model":"confidential"`)).refused(t, 404, "does not exist")
	r.addEngine("large", sim.Config{Instant: true, MaxModelLen: 2000})

	status := get(t, r.admin+"/status").ok(t)
	expect(t, "a client's text is there", strings.Contains(status.body, "confidential") || strings.Contains(status.body, served.text()), false)
	expect(t, "models", status.get("models.#.[id,max_model_len,limited_by,workers,ready_workers]").Raw, `[["flotilla-sim",1000,"small",2,2]]`)
	expect(t, "small", status.get(`workers.#(cache_hit_rate>0.3)#|#(draft_acceptance_rate>0).[name,served]`).Raw, `["small",2]`)
	expect(t, "the refusal", status.get("requests.0.[outcome,status,reason,prompt_tokens,first_token_ms,calls]").Raw, `["refused",404,"unknown_model",null,null,[]]`)
	request := status.get("requests.1")
	expect(t, "the request", request.Get("[id,route,outcome,completion_tokens,attempts,calls.#.worker]").Raw, `["second","/v1/chat/completions","served",40,1,["small"]]`)
	reached := 0.0
	for _, point := range []string{"calls.0.start_ms", "calls.0.scheduled_ms", "calls.0.first_token_ms", "calls.0.end_ms", "duration_ms"} {
		at := request.Get(point)
		expect(t, point+" is known and in order in "+request.Raw, at.Type == gjson.Number && at.Num >= reached, true)
		reached = at.Num
	}
	await(t, func() error {
		return differs("a sample has them", r.inStatus("samples.#(tokens_per_second>0)#|#(first_token_p95_ms>0)") != "", true)
	})

	expect(t, "drain", r.flotilla("drain", "small").awaitExit(), 0)
	r.awaitInStatus(`events.#(kind!="state")#|#(worker=="small")#.kind`, `["left","joined"]`)
	expect(t, "the limit's change", r.inStatus(`events.#(kind=="limit")#.[worker,max_model_len]`), `[["large",2000]]`)
}

func TestStatusShowsAResumeAndTheQueue(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--max-model-len", "500", "--max-concurrent-requests", "1")
	survivor := r.resumeOn("survivor", r.addEngine("doomed", sim.Config{Instant: true}), sim.Config{Instant: true})
	expect(t, "the request", r.inStatus("requests.0.[id,resumed,attempts,calls.#.[worker,finished]]"), `["cut",true,2,[["doomed",false],["survivor",true]]]`)
	expect(t, "the event", r.inStatus(`events.#(kind=="resumed")#.[worker,streams]`), `[["doomed",1]]`)
	expect(t, "who sets the limit", r.inStatus("models.0.[max_model_len,limited_by]"), `[500,null]`)

	survivor.inject(`{"hold":true}`)
	for range 3 {
		go func() { _, _ = call(t.Context(), "POST", r.api+chatPath, chat("hi")) }() // they end with the test
	}
	r.awaitInStatus("samples.@reverse.0.[in_flight,waiting]", "[1,2]")
}

func TestTheStatusPageIsGuardedAndKeepsTheSecret(t *testing.T) {
	t.Parallel()
	secret := strings.Repeat("5ec2e7", 11)
	r := startRouterOf(t, "Anne's fleet", "--admin-key", "hush", "--cluster-secret", secret)
	for _, path := range []string{"/", "/page/status.js", "/status"} {
		get(t, r.admin+path).refused(t, 401, "--admin-key")
		expect(t, "the secret is in "+path, strings.Contains(get(t, r.admin+path, bearer("hush")...).ok(t).body, secret), false)
	}
	expect(t, "how to join", get(t, r.admin+"/status", bearer("hush")...).get("join.command").Str,
		"flotilla worker --join "+r.gossip+` --cluster-name 'Anne'\''s fleet' --cluster-secret-file SECRET_FILE`)
	expectIn(t, get(t, r.admin+"/", bearer("hush")...).header.Get("Content-Security-Policy"), "default-src 'none'; script-src 'self';")
	expect(t, "a file that it lacks", get(t, r.admin+"/page/missing.js", bearer("hush")...).status, 404)

	without := r.flotilla("status")
	expect(t, "the command without the key", without.awaitExit(), 1)
	expectIn(t, without.log(), "--admin-key")
	with := r.flotilla("status", "--admin-key", "hush")
	expect(t, "the command with it", with.awaitExit(), 0)
	expectIn(t, with.log(), "--cluster-secret-file SECRET_FILE -- vllm serve")
}

func TestTheStatusCommandPrintsTablesOrJSONAndWatches(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	r.addEngine("gpu-1", sim.Config{Instant: true, Model: "org/model", MaxModelLen: 1000})
	r.post(chatPath, chat("hi", `"max_tokens":7,"ignore_eos":true`), "X-Request-Id", "mine").ok(t)

	tables, document := r.flotilla("status"), r.flotilla("status", "--json")
	expect(t, "exit codes", tables.awaitExit()+document.awaitExit(), 0)
	for _, want := range []string{"org/model 1000 gpu-1 1/1", "gpu-1 ready vllm", "gpu-1 joined", "mine served 200"} {
		expectIn(t, strings.Join(strings.Fields(tables.log()), " "), want)
	}
	expect(t, "--json", gjson.Valid(document.log()) && gjson.Get(document.log(), "requests.0.completion_tokens").Int() == 7, true)

	watch, lines := r.flotilla("status", "--watch"), r.flotilla("status", "--watch", "--json")
	awaitShown(watch, "gpu-1 is ready")
	expect(t, "cordon", r.flotilla("cordon", "gpu-1").awaitExit(), 0)
	awaitShown(watch, "gpu-1 is excluded")
	awaitShown(lines, `"state":"excluded"`)
	first, _, _ := strings.Cut(lines.log(), "\n")
	expect(t, "a line is a document", gjson.Get(first, "workers.0.name").Str, "gpu-1")
	r.kill()
	awaitShown(watch, "Lost the router")
	expect(t, "a pipe gets escapes", strings.Contains(watch.log(), "\x1b"), false)
	watch.stop()
}

// awaitShown waits until a running process has printed the text.
func awaitShown(p *process, text string) {
	p.t.Helper()
	await(p.t, func() error {
		running := p.running()
		if strings.Contains(p.log(), text) {
			return nil
		}
		if !running {
			p.t.Fatalf("exited without showing %q", text)
		}
		return fmt.Errorf("%q has not been shown", text)
	})
}
